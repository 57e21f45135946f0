"""The GPU path, beyond each kind's defaults, and the choice between the devices."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fitserve.estimators.gpu import gpu_objection
from fitserve.estimators.run import Run
from fitserve.training.blending import trials
from fitserve.training.placing import gains_from_gpu
from fitserve.training.spec import FitSpec
from fitting import fit, labelled, measured, reversals, reviews, stripes, table_of
from serving import PENGUINS
from simulated_gpu import needs_gpu, simulated_gpu

on_each_gpu = pytest.mark.parametrize(
    "gpu", [simulated_gpu, pytest.param(nullcontext, marks=needs_gpu)], ids=["simulated", "real"]
)


def test_the_simulation_refuses_what_cuda_does():
    with simulated_gpu():
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert (there[1:] * 2).is_cuda and not there.cpu().is_cuda and (there * here.sum()).device.type == "cuda"
        for fault in (lambda: there + here, there.numpy, lambda: here[there.long()], lambda: np.asarray(there)):
            with pytest.raises((RuntimeError, TypeError)):
                fault()


@on_each_gpu
@pytest.mark.parametrize(
    ("columns", "kind", "options"),
    [
        (measured(80), "linear", {"l1": 0.01}),
        (measured(80), "linear", {"l2": "auto", "interactions": [["a", "group"]]}),
        (measured(80), "linear", {"solver": "sgd", "l2": 0.1, "tol": 1e-3}),
        (measured(80) | {"twin": measured(80)["a"] * 2}, "glm", {"family": "gamma"}),
        (labelled(3, 80), "softmax", {"solver": "lbfgs", "l2": 0.01}),
        (reviews(60), "logistic", {"l2": 0.01}),
        (reviews(60), "naive_bayes", {}),
    ],
)
def test_a_classical_fit_is_the_same_on_both_devices(gpu, columns, kind, options):
    with gpu():
        model = fit(columns, kind, on="cuda", **options)
    assert_allclose(model.predict(columns), fit(columns, kind, **options).predict(columns), rtol=1e-4)


@on_each_gpu
@pytest.mark.parametrize(
    ("columns", "kind", "options"),
    [
        (measured(80), "mlp", {"hidden": [8]}),
        (reviews(60), "mlp", {"hidden": [8]}),
        (reviews(60), "rnn", {"hidden": 8, "embedding": 8}),
        (stripes(16), "cnn", {}),
        (reversals(40), "seq2seq", {"architecture": "lstm", "hidden": 16}),
    ],
)
def test_a_network_trains_on_a_gpu_with_held_out_rows(gpu, columns, kind, options):
    with gpu():
        model = fit(columns, kind, on="cuda", epochs=2, validation=0.25, **options)
    assert model.version.metrics.validation and len(model.predict(columns)) == len(columns["y"])


@pytest.mark.parametrize(
    ("data", "request_", "gains"),
    [
        (PENGUINS, {"target": "species"}, False),
        (PENGUINS, {"target": "species", "estimator": "mlp"}, False),
        (stripes(600), {"target": "y"}, True),
        (reviews(600), {"target": "y"}, False),
        (reviews(600), {"target": "y", "estimator": "rnn"}, True),
    ],
    ids=range(5),
)
def test_auto_means_a_gpu_for_heavy_arithmetic_alone(data, request_, gains):
    assert gains_from_gpu(table_of(data), FitSpec(**request_), Run(torch.device("cpu"))) == gains


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_card_counts_only_if_a_kernel_runs_on_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert "cannot be used" in gpu_objection()
    with simulated_gpu():
        assert gpu_objection() is None and not torch.backends.cuda.cudnn_sdp_enabled()


def test_a_blend_does_not_hide_a_full_gpu_as_a_failed_member(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(trials, "fit_bagged", full)
    with pytest.raises(torch.OutOfMemoryError):
        fit(labelled(), "auto", kinds=["linear", "mlp"])
