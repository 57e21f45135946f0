import base64
import io
from zipfile import ZipFile

import msgspec
import numpy as np
import pytest
import sacrebleu
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fitserve.data.splits import Splitter
from fitserve.errors import InvalidRequest, InvalidValue, TooLarge
from fitserve.estimators.neural import loop
from fitserve.estimators.run import Checkpoints, Run
from fitserve.training.spec import FitSpec
from fitserve.training.train import train
from fitting import Fit, fit, measured, png, reversals, reviews, stripes, subset, table_of


def wave(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, side = rng.uniform(-3, 3, rows), rng.choice(["up", "down"], rows)
    return {"x": x, "side": side, "y": 1e6 + 100 * np.sin(2 * x) * np.where(side == "up", 1, -1)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "residual": True},
        {"activation": "tanh", "optimizer": "sgd"},
        {"activation": "sigmoid", "hidden": [64]},
    ],
    ids=str,
)
def test_an_mlp_learns_what_a_line_cannot(options):
    assert (
        fit(wave(1200), "mlp", **{"epochs": 40, "members": 2, "hidden": [32, 32]} | options).score(wave(200, 1))["r2"]
        > 0.8
    )


def test_the_seed_decides_the_model():
    first, again, other = (fit(measured(), "mlp", epochs=2, seed=seed).predict(measured()) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-3


def test_early_stopping_keeps_the_best_weights():
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.normal(size=200) for index in range(20)} | {"y": rng.integers(2, size=200)}
    model = fit(noise, "mlp", epochs=100, patience=3, validation=0.3)
    losses = [epoch.validation_loss for epoch in model.summary["epochs"]]
    assert len(losses) == model.summary["best_epoch"] + 3
    held = Splitter(200, 0, noise["y"]).hold_out(0.3).test
    assert model.score(subset(noise, held))["log_loss"] == pytest.approx(min(losses), abs=0.01)


def test_a_time_budget_ends_training_and_a_diverging_loss_is_recovered_from():
    assert fit(wave(500), "mlp", epochs=100_000, max_seconds=0.5).version.fit.iterations < 1000
    model = fit(measured(), "mlp", optimizer="sgd", learning_rate=300, epochs=10)
    assert "diverged" in model.warnings and model.score(measured())["r2"] > 0.1


def test_a_retried_fit_resumes_and_ends_with_the_same_model(monkeypatch):
    class Kept(Checkpoints):
        arrays = {}

        def save(self, arrays):
            self.arrays = {name: array.copy() for name, array in arrays.items()}

        def load(self):
            return dict(self.arrays)

    def run(checkpoints, last_epoch=None):
        epochs = []

        def progress(shown):
            epochs.append(shown["epoch"])
            if shown["epoch"] == last_epoch:
                raise KeyboardInterrupt

        spec = FitSpec(target="y", estimator={"kind": "mlp", "epochs": 6})
        return Fit(
            *train(table_of(measured()), spec, Run(torch.device("cpu"), 0, progress, [], checkpoints))[:2]
        ), epochs

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(kept := Kept(), last_epoch=4)
    (resumed, epochs), (whole, _) = run(kept), run(Checkpoints())
    assert epochs[0] == 4 and resumed.version.fit.resumed
    assert_array_equal(resumed.predict(measured()), whole.predict(measured()))
    assert resumed.version.metrics == whole.version.metrics


def test_what_is_too_large_is_refused_first():
    with pytest.raises(TooLarge, match="weights"):
        fit(measured(20), "mlp", hidden=[8192] * 8)
    with pytest.raises(TooLarge, match="Row 1"):
        fit({"s": ["a b", "a " * 6000], "y": [0, 1]}, "rnn", types={"s": "sequence"})
    with pytest.raises(TooLarge, match="pixels"):
        fit({"image": [png(Image.new("1", (9000, 9000)))] * 2, "y": [0, 1]}, "cnn")


@pytest.mark.parametrize("architecture", ["lenet", "resnet"])
def test_a_cnn_reads_any_size_mode_and_rotation(architecture):
    model = fit(stripes(), "cnn", architecture=architecture, epochs=8, augment=architecture == "lenet")
    upright = Image.open(io.BytesIO(base64.b64decode(stripes()["image"][1])))
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(turned, "JPEG", exif=exif)
    forms = [
        upright.convert("RGBA"),
        upright.convert("P"),
        upright.resize((200, 170)),
        Image.fromarray(np.asarray(upright, np.uint16) * 257),
    ]
    cells = [
        *map(png, forms),
        f"data:image/jpeg;base64,{base64.b64encode(turned.getvalue()).decode()}",
        np.asarray(upright).tolist(),
    ]
    assert model.score(stripes(seed=1))["accuracy"] == 1
    assert model.predict({"image": cells}).argmax(1).tolist() == [1] * 6
    with pytest.raises(InvalidValue, match="Row 1") as caught:
        model.predict({"image": [cells[0], cells[0][:60]]})
    assert caught.value.column == "image"


def test_filters_are_convolutions():
    def pixels(filters):
        columns = stripes(4)
        model = fit(columns, "cnn", epochs=1, types={"image": {"type": "image", "filters": filters}}).model
        return model.lead.preparation.images[0].pixels([np.pad([[16]], ((7, 8), (7, 8))).tolist()])[0, 0, 6:9, 6:9]

    assert_allclose(pixels("blur"), [[1, 2, 1], [2, 4, 2], [1, 2, 1]])
    assert_allclose(pixels([[0, 0, 0], [0, 0, 1], [0, 0, 0]]), [[0, 0, 0], [0, 0, 16], [0, 0, 0]])


def test_a_zip_of_class_folders_is_a_table():
    with ZipFile(packed := io.BytesIO(), "w") as archive:
        for index, (image, label) in enumerate(zip(*stripes(24).values(), strict=True)):
            archive.writestr(f"photos/{label}/{index}.png", base64.b64decode(image))
        archive.writestr("__MACOSX/photos/._0.png", b"")
    model = fit(table_of(packed.getvalue(), "zip"), "auto", target="label")
    assert (model.inputs, model.version.classes) == ({"image": "image"}, ["flat", "upright"])
    assert model.version.estimator["kind"] == "cnn" and model.version.metrics.validation


@pytest.mark.parametrize(("cell", "layers", "both"), [("lstm", 2, True), ("gru", 1, False), ("rnn", 1, True)])
def test_an_rnn_sees_order_and_never_padding(cell, layers, both):
    rng = np.random.default_rng(0)
    steps = [rng.normal(size=(length, 2)) for length in rng.integers(2, 9, 400)]
    columns = {"steps": [each.tolist() for each in steps], "y": [each[-1, 0] > 0 for each in steps]}
    model = fit(columns, "rnn", cell=cell, layers=layers, bidirectional=both, hidden=16, epochs=15)
    assert model.version.metrics.validation["accuracy"] > 0.8
    assert_allclose(
        [model.predict(subset(columns, [row]))[0] for row in range(5)], model.predict(columns)[:5], atol=1e-5
    )


@pytest.mark.parametrize("header", ["", "8 3\n"])
def test_pretrained_vectors_carry_over_to_words_that_training_never_saw(header):
    lines = [
        f"{word} {sign} {sign * 0.5} 0.1 "
        for sign, words in ((1, "lovely clean kind Superb"), (-1, "awful dirty rude vile"))
        for word in words.split()
    ]
    run = Run(torch.device("cpu"), side_table=table_of(header + "\n".join(lines) + "\n"))
    spec = FitSpec(
        target="y", estimator={"kind": "rnn", "vectors": "id", "freeze_vectors": True, "hidden": 16, "epochs": 20}
    )
    model = Fit(*train(table_of(reviews()), spec, run)[:2])
    found = model.predict({"text": ["the room was superb", "the room was vile", "the room was lovely"]})
    assert found.argmax(1).tolist() == [1, 0, 1]
    assert_allclose(found[0], found[2], atol=1e-6)


@pytest.mark.parametrize(("architecture", "form"), [("transformer", " ".join), ("lstm", list), ("gru", "".join)])
def test_seq2seq_learns_to_reverse_and_answers_in_the_form_of_its_targets(architecture, form):
    types = {"s": "sequence"} if form is list else {}
    sizes = {"architecture": architecture, "hidden": 48, "layers": 1, "dropout": 0, "learning_rate": 0.006}
    model, new = (
        fit(reversals(900, form), "seq2seq", types=types, epochs=35, batch_size=64, **sizes),
        reversals(40, form, seed=1),
    )
    found = model.predict(new).tolist()
    assert (
        model.score(new)["exact_match"]
        == np.mean([one == other for one, other in zip(found, new["y"], strict=True)])
        > 0.8
    )
    assert [model.predict(subset(new, [row]))[0] for row in range(5)] == found[:5]
    msgspec.structs.force_setattr(model.model.lead.predictor, "beam", 1)
    assert model.score(new)["exact_match"] > 0.8


def test_bleu_is_sacrebleus_with_several_references_and_a_tokeniser_for_the_language():
    columns = {"s": ["good morning to you", "thank you very much"] * 20, "y": ["早上好，朋友", "非常感谢你们"] * 20}
    model = fit(columns, "seq2seq", hidden=32, layers=1, epochs=30, learning_rate=0.02)
    assert model.predict(subset(columns, [0, 1])).tolist() == columns["y"][:2]
    metrics = model.score({"s": columns["s"][:2], "y": [{"references": ["早安", "早上好，朋友"]}, "非常感谢你"]})
    expected = sacrebleu.corpus_bleu(columns["y"][:2], [["早安", "非常感谢你"], ["早上好，朋友", None]], tokenize="zh")
    assert (metrics["bleu"], metrics["exact_match"]) == (pytest.approx(expected.score), 0.5)
    assert "tok:zh" in metrics["bleu_signature"]


@pytest.mark.parametrize(
    ("columns", "kind", "mentions"),
    [(measured(), "cnn", "image column"), (measured(), "rnn", "sequence column"), (stripes(), "logistic", "cnn")],
)
def test_a_kind_says_which_columns_it_needs(columns, kind, mentions):
    with pytest.raises(InvalidRequest, match=mentions):
        fit(columns, kind)
