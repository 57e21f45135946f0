"""Pretrained encoders, with the real default ones for English and for pictures. They are downloaded once."""

import io
import zipfile

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from fitserve.errors import EncoderUnavailable, InvalidRequest
from fitserve.estimators.convex import strategy
from fitserve.pretrained import transformer
from fitserve.pretrained.catalogue import Catalogue
from fitserve.pretrained.encoder import Encoder
from fitserve.settings import Settings
from fitting import ENCODERS, fit, reviews, stripes, table_of
from serving import problem
from simulated_gpu import simulated_gpu

TOPICS = {
    "animal": "dog cat horse rabbit wolf tiger sheep goat bear lion",
    "drink": "coffee tea beer wine juice lemonade cola whisky cider milk",
    "vehicle": "car bus truck train bicycle van tram scooter taxi lorry",
}
FEW = {
    "text": [f"there was a {word}" for words in TOPICS.values() for word in words.split()],
    "y": [topic for topic in TOPICS for _ in range(10)],
}
NEW = {"text": ["there was a leopard", "there was a cappuccino", "there was a motorcycle"]}
TEXT = {"text": "text"}
OF_SENTENCE_TRANSFORMERS = [-0.008341, 0.022403, -0.038022]  # The start of the embedding of "Where is my card?".


@pytest.fixture(scope="module")
def english():
    return ENCODERS.open("english")


@pytest.fixture(autouse=True)
def opened_once(english, monkeypatch):
    """Packing an encoder takes longer than these fits do."""
    usual = Catalogue.open
    monkeypatch.setattr(Catalogue, "open", lambda self, name: english if name == "english" else usual(self, name))


def column(texts):
    return table_of({"text": texts}).columns["text"]


def test_an_embedding_is_that_of_its_makers_in_any_batch(english, monkeypatch):
    texts = ["Where is my card?", "word " * 900, None, "Where is my card?", *FEW["text"]]
    found = english.embed(column(texts))
    assert np.isnan(found[2]).all()
    assert_array_equal(found[:2], [english.embed(column([text]))[0] for text in texts[:2]])
    monkeypatch.setattr(
        transformer, "linear", lambda weight, bias: lambda x: torch.nn.functional.linear(x, weight, bias)
    )
    monkeypatch.setattr(english, "_on_cpu", None)
    in_floats = english.embed(column(texts))
    assert_allclose(in_floats[0, :3], OF_SENTENCE_TRANSFORMERS, atol=1e-5)
    assert np.nanmin(np.vecdot(found, in_floats)) > 0.99


@pytest.mark.parametrize(("kind", "options"), [("auto", {}), ("lda", {}), ("boosting", {"trees": 3})])
def test_words_that_training_never_saw_are_understood(kind, options, monkeypatch):
    calls, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda *arguments: calls.append(1) or embed(*arguments))
    found = fit(FEW, kind, pretrained=True, types=TEXT, validation=0.2, **options)
    assert len(calls) == 1
    assert found.predict(NEW).argmax(1).tolist() == [0, 1, 2]
    assert found.explain(NEW)[0].contributions["text"] > 0.5 and found.summary["importance"][0].column == "text"
    assert np.isfinite(found.predict({"text": [None, ""]})).all()


def test_a_network_takes_the_embedding_and_its_explanation_credits_the_column():
    found = fit(FEW, "mlp", pretrained=True, types=TEXT, hidden=[32], epochs=60, validation=0)
    assert found.model.encoders and found.predict(NEW).argmax(1).tolist() == [0, 1, 2]
    scores, (explained, *_) = np.log(found.predict(NEW)[0]), found.explain(NEW)
    assert explained.baseline + explained.contributions["text"] == pytest.approx(scores[0] - scores.mean(), rel=0.05)


@pytest.mark.parametrize(("kind", "options"), [("linear", {}), ("naive_bayes", {"variant": "multinomial"})])
def test_an_embedding_that_does_not_help_is_left_out(kind, options):
    x = np.random.default_rng(0).uniform(size=120)
    columns = {"text": reviews()["text"], "x": x, "y": x if kind == "linear" else x > 0.5}
    found = fit(columns, kind, pretrained=True, **options)
    assert "encoder_unused" in found.warnings and not found.version.encoders
    assert_allclose(found.predict(columns), fit(columns, kind, **options).predict(columns), atol=1e-6)


def test_pictures_get_a_linear_model_from_a_few():
    found = fit(stripes(8), "logistic", pretrained=True)
    assert found.score(stripes(4, seed=1))["accuracy"] == 1 and found.version.encoders[0]["name"] == "image"


def test_few_rows_a_class_suggest_it():
    assert "few_rows_a_class" in fit(FEW, "softmax", types=TEXT).warnings
    assert "few_rows_a_class" not in fit(FEW, "softmax", types=TEXT, pretrained=False).warnings
    assert "few_rows_a_class" not in fit(reviews(200), "logistic").warnings


def test_other_scripts_ask_for_the_multilingual_encoder(english, monkeypatch):
    asked = []
    monkeypatch.setattr(Catalogue, "open", lambda _, name: asked.append(name) or english)
    fit(FEW | {"text": [f"это был {text}" for text in FEW["text"]]}, "softmax", pretrained=True, types=TEXT)
    assert asked == ["multilingual"]


def test_the_search_in_row_space_finds_the_same_model(monkeypatch):
    found = [fit(FEW, "softmax", types=TEXT)]
    monkeypatch.setattr(strategy, "MAX_ROW_SPACE_ROWS_AN_OUTPUT", 0)
    found.append(fit(FEW, "softmax", types=TEXT))
    assert_allclose(*(each.predict(FEW) for each in found), atol=2e-3)


def test_a_request_picks_only_among_the_operators_encoders(tmp_path):
    catalogue = Catalogue(Settings(encoders=f"mine={tmp_path}, org/model").encoder_sources)
    assert [catalogue.name_for(each) for each in ("mine", "org/model")] == ["mine", "model"]
    for asked in (str(tmp_path), "english", "org/other"):
        with pytest.raises(InvalidRequest, match="FITSERVE_ENCODERS"):
            catalogue.name_for(asked)
    with pytest.raises(EncoderUnavailable, match="lacks a file"):
        catalogue.open("mine")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(EncoderUnavailable, match="its architecture is gpt2"):
        catalogue.open("mine")
    assert Settings(encoders="none").encoder_sources == {}
    with pytest.raises(InvalidRequest, match="is for text"):
        fit(stripes(4), "logistic", types={"image": {"type": "image", "encoder": "english"}})


def test_the_store_keeps_an_encoder_once_until_the_last_model_goes(server):
    def stored():
        return list((server.store / ".state/encoders").iterdir())

    def answers(name):
        return server.ok("POST", f"/v1/models/{name}/predict", json={"columns": NEW})

    request = {"columns": FEW, "target": "y", "types": TEXT, "pretrained": True, "estimator": "softmax"}
    versions = [server.fit(name, request) for name in ("topics-a", "topics-b")]
    assert [path.stem for path in stored()] == [versions[0]["encoders"][0]["checksum"]]
    assert (before := answers("topics-a"))["predictions"] == list(TOPICS)
    whole, bare = (server.http.get(f"/v1/models/topics-a/export?encoders={each}").content for each in ("true", "false"))
    assert [len(zipfile.ZipFile(io.BytesIO(each)).namelist()) for each in (whole, bare)] == [3, 2]
    server.ok("DELETE", "/v1/models/topics-a")
    server.ok("POST", "/v1/models/topics-b/import", content=bare)
    assert len(stored()) == 1
    server.ok("DELETE", "/v1/models/topics-b")
    assert not stored()
    refused = problem(server.http.post("/v1/models/topics-c/import", content=bare), 422, "unreadable_data")
    assert "export that carries it" in refused["detail"]
    server.ok("POST", "/v1/models/topics-c/import", content=whole)
    assert answers("topics-c")["probabilities"] == before["probabilities"] and len(stored()) == 1
    server.ok("DELETE", "/v1/models/topics-c")


def test_a_gpu_embeds_as_the_cpu_does(english):
    with simulated_gpu():
        on_gpu = english.embed(column(NEW["text"]), torch.device("cuda"))
    assert np.vecdot(on_gpu, english.embed(column(NEW["text"]))).min() > 0.99
