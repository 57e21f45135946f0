import msgspec
from numpy.testing import assert_allclose

from fitserve.store.files import StorePaths
from fitserve.store.models import ModelStore
from fitting import fit, labelled, reviews, table_of


def test_members_with_their_own_encodings_of_one_text_are_blended_and_stored(tmp_path, monkeypatch):
    from fitserve.data import features

    columns = reviews() | {"a": labelled(2, 120)["a"]}
    fits, weights = (
        [fit(columns, "logistic"), fit(columns, "naive_bayes"), fit(columns, "rnn", epochs=2)],
        [0.5, 0.3, 0.2],
    )
    members = [
        msgspec.structs.replace(each.model.lead, weight=weight) for each, weight in zip(fits, weights, strict=True)
    ]
    store = ModelStore(StorePaths(tmp_path))
    store.publish("m", msgspec.structs.replace(fits[0].model, members=members), fits[0].version, "job")
    expected = sum(weight * each.predict(columns) for each, weight in zip(fits, weights, strict=True))
    reads, tokens_of = [], features.tokens_of
    monkeypatch.setattr(features, "tokens_of", lambda column: reads.append(1) or tokens_of(column))
    assert_allclose(store.load(store.resolve("m"))[0].predict(table_of(columns), []), expected)
    assert len(reads) == 1
