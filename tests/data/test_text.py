import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from fitserve.data.features import Cells
from fitserve.data.inference import infer
from fitserve.data.tally import Tally
from fitserve.data.types import ColumnType
from fitserve.data.words import tokenise, words_of
from fitserve.preparation.text import learn_text
from fitting import fit, reversals, reviews, table_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Straße, ＳＴＲＡＳＳＥ!", ["strasse", "strasse"]),
        ("cafe\u0301 CAFÉ", ["café", "café"]),
        ("मेला माला", ["मेला", "माला"]),
        ("吃米饭ok", ["吃", "吃米", "米", "米饭", "饭", "ok"]),
        ("กินข", ["กิ", "กิน", "น", "นข", "ข"]),
        ("£5 👍", ["£", "5", "👍"]),
    ],
)
def test_words_in_any_script(text, words):
    assert words_of(text) == words


@given(st.lists(st.none() | st.text("ab.É \t米", max_size=12), min_size=1, max_size=6))
def test_tokenising_a_column_is_tokenising_each_row(texts):
    tokens = tokenise(pa.array(texts, pa.large_string()))
    found = [
        [tokens.words[index] for index in tokens.ids[start:end]]
        for start, end in zip(tokens.starts, tokens.starts[1:], strict=False)
    ]
    assert found == [words_of(text or "") for text in texts]


@pytest.mark.parametrize(("weighting", "oracle"), [("tfidf", TfidfVectorizer), ("count", CountVectorizer)])
def test_terms_are_weighed_as_in_scikit_learn(weighting, oracle):
    texts, new = [*reviews()["text"], "", "kind"], ["kind", "lovely new room was the room", ""]
    options = ColumnType(type="text", ngrams=3, char_ngrams=False, weighting=weighting)
    encoder, learned = learn_text(Cells(table_of({"text": texts}).columns["text"]), options, None, [])
    theirs = oracle(token_pattern=r"\w+", ngram_range=(1, 3), vocabulary=encoder.term_names)
    assert "room was" in encoder.term_names
    assert_allclose(learned.toarray(), theirs.fit_transform(texts).toarray())
    assert_allclose(
        encoder.apply(Cells(table_of({"text": new}).columns["text"]), Tally()).toarray(),
        theirs.transform(new).toarray(),
    )


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (reviews()["text"], "text"),
        (["今天天气很好啊", "我想吃一碗米饭", "明天会不会下雨", "这家饭馆真不错", "外面的风太大了"], "text"),
        (["北京", "上海", "广州市", "深圳", "乌鲁木齐"] * 4, "category"),
        (["Married with children", "Never been married", "Living apart now", "No answer given"] * 9, "category"),
        ([f"3f2a-{row:04x}-bb17-{row * 7:06x}" for row in range(50)], "category"),
    ],
)
def test_free_text_is_told_from_categories_and_keys(values, kind):
    assert infer(table_of({"column": values}).columns["column"]).type == kind


@pytest.mark.parametrize("kind", ["auto", "logistic", "softmax", "maxent", "naive_bayes", "lda", "qda"])
def test_every_classifier_reads_text_with_no_options(kind):
    model, notices = fit(reviews(), kind), []
    assert model.score(reviews(seed=1))["accuracy"] > 0.95
    telling = {entry["class"]: entry["words"][0]["word"] for entry in model.summary["telling_words"]}
    assert telling["good"] in ("lovely", "clean", "kind") and telling["bad"] in ("awful", "dirty", "rude")
    assert np.isfinite(model.predict({"text": ["zzz", None, "lovely"]}, notices)).all()
    assert [(notice.code, notice.detail[:6]) for notice in notices] == [("no_known_words", "2 rows")]


def test_character_runs_see_through_a_misspelling():
    assert fit(reviews(), "logistic").predict({"text": ["lovley and cleen", "awfull"]}).argmax(1).tolist() == [1, 0]


def test_a_cut_vocabulary_is_pointed_out(monkeypatch):
    def cuts(columns, kind, **fields):
        return [each.column for each in fit(columns, kind, **fields).version.warnings if each.code == "vocabulary_cut"]

    assert cuts(reviews(), "logistic") == []
    assert cuts(reviews(), "logistic", types={"text": {"type": "text", "max_terms": 5}}) == ["text"]
    monkeypatch.setattr("fitserve.data.tokens.MAX_VOCABULARY", 5)
    assert cuts(reviews(), "rnn", epochs=1) == ["text"]
    assert cuts(reversals(30), "seq2seq", epochs=1, hidden=8) == ["y", "s"]
