"""Relativities, actual against expected, and the deviance explained."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from fitserve import Client, FitserveError
from fitserve.estimators.convex import uncertainty
from fitting import fit, labelled, measured, number, penguins, policies, subset

POISSON = {"family": "poisson", "exposure": "years"}


def tables(found):
    return {each["column"]: {row["level"]: row for row in each["levels"]} for each in found.summary["relativities"]}


def test_every_level_has_its_volume_and_the_interval_of_its_term():
    columns = policies(2000, 5)[0]
    types = {"age": number(bins=[30, 60], reference=40)}
    found, frame = fit(columns, "glm", types=types, covariance="HC0", **POISSON), pd.DataFrame(columns)
    fuel, petrol = tables(found)["fuel"], next(each for each in found.summary["terms"] if each["term"] == "fuel=petrol")
    assert {name: row["rows"] for name, row in fuel.items()} == frame.fuel.value_counts().to_dict()
    assert [row["exposure"] for row in fuel.values()] == pytest.approx(frame.groupby("fuel").years.sum().tolist())
    assert all(fuel["petrol"][key] == pytest.approx(petrol[key]) for key in petrol.keys() & fuel["petrol"].keys())
    assert (fuel["diesel"]["base"], fuel["diesel"]["relativity"], fuel["diesel"]["relativity_low"]) == (True, 1, None)
    assert [row["base"] for row in tables(found)["age"].values()] == [False, True, False]


def test_the_tables_multiply_to_every_prediction():
    columns = policies(3000, 30)[0]
    columns["age"] = np.where(np.arange(3000) % 40, columns["age"], None)
    types = {"age": number(spline=3), "postcode": {"type": "category", "shrink": True}}
    found = fit(columns, "glm", types=types, interactions=[["age", "fuel"]], **POISSON)
    rating, rows = tables(found), pd.DataFrame(columns).head(200)
    by_hand = [
        rating["intercept"][None]["relativity"]
        * rating["age"][age := row.age or "(missing)"]["relativity"]
        * rating["fuel"][row.fuel]["relativity"]
        * rating["postcode"][row.postcode]["relativity"]
        * rating["age:fuel"][f"{age}:{row.fuel}"]["relativity"]
        * row.years
        for row in rows.itertuples()
    ]
    assert_allclose(by_hand, found.predict(columns)[:200])


def test_a_curve_has_the_band_of_r():
    """From predict(ns(bill, 3), c(50, 44.5)) and vcov, for glm(sex ~ ns(bill, 3), binomial) in R 4.5."""
    found = fit(penguins(), "logistic", target="sex", features=["bill"], types={"bill": number(spline=3)})
    curve = tables(found)["bill"]
    assert curve[44.5]["base"] and (min(curve), max(curve)) == (32.1, 59.6)
    assert [curve[50][f"odds_ratio{end}"] for end in ("", "_low", "_high")] == pytest.approx(
        [5.197872, 2.524479, 10.70236], rel=1e-5
    )


def test_an_infinite_level_has_no_interval_and_costs_the_others_nothing():
    columns = policies(1500, 8)[0]
    columns["y"][columns["postcode"] == "P3"] = 0
    rating = tables(fit(columns, "glm", types={"age": number(spline=2)}, **POISSON))
    assert [name for name, row in rating["postcode"].items() if row["ci_low"] is None] == ["P0", "P3"]
    assert rating["age"][18]["relativity_low"] > 1


def test_without_covariances_single_terms_keep_their_intervals(monkeypatch):
    whole = tables(fit(measured(), "linear", types={"a": number(spline=2)}))
    monkeypatch.setattr(uncertainty, "_MOST_SPREAD_ENTRIES", 0)
    bare = tables(fit(measured(), "linear", types={"a": number(spline=2)}))
    assert bare["group"]["west"] == pytest.approx(whole["group"]["west"])
    assert {row["ci_low"] for name in ("a", "intercept") for row in bare[name].values()} == {None}


def test_ordinals_dates_and_tags_have_tables_too():
    rng = np.random.default_rng(0)
    days = (np.datetime64("2020-01-01") + rng.integers(900, size=300)).astype(str)
    columns = {"size": rng.choice(["S", "M", "L"], 300), "day": days, "tags": rng.choice(["a;b", "a", "b;c"], 300)}
    types = {"size": {"type": "ordinal", "levels": ["S", "M", "L"]}, "tags": "tags"}
    found = fit(columns | {"y": rng.normal(size=300)}, "linear", types=types)
    assert tables(found)["size"]["L"]["estimate"] == pytest.approx(found.terms()["size"])
    assert set(np.diff(np.array(list(tables(found)["day"]), "M8[D]")).astype(int)) == {14}
    assert len(tables(found)["tags"]) == 4
    bands = {each["column"]: each["levels"] for each in found.summary["experience"]["actual_vs_expected"]}
    assert [row["level"] for row in bands["size"]] == ["S", "M", "L"] and len(bands["day"]) == 10


def test_score_sets_actual_against_expected_by_exposure():
    found, fresh = fit(policies(3000, 60)[0], "glm", l2=0.01, **POISSON), policies(3000, 70)[0]
    metrics, frame = found.score(fresh), pd.DataFrame(fresh).assign(expected=found.predict(fresh))
    by_column = {
        each["column"]: pd.DataFrame(each["levels"]).set_index("level") for each in metrics["actual_vs_expected"]
    }
    sums = frame.groupby("fuel")[["years", "y", "expected"]].sum()
    assert_allclose(by_column["fuel"][["exposure", "actual", "expected"]], sums)
    assert len(by_column["postcode"]) == 50 and {each.rows.sum() for each in by_column.values()} == {3000}
    tenths = pd.DataFrame(metrics["tenths"])
    assert_allclose(tenths.exposure, frame.years.sum() / 10, rtol=0.03)
    assert (tenths.expected / tenths.exposure).is_monotonic_increasing
    assert metrics["lift"] == pytest.approx(tenths.actual[9] / tenths.exposure[9] / (frame.y.sum() / frame.years.sum()))
    rates = (frame.expected / frame.years).to_numpy().round(9)
    by_pairs = frame.y.to_numpy() @ np.sign(rates[:, None] - rates) @ frame.years.to_numpy()
    assert metrics["gini"] == pytest.approx(by_pairs / frame.y.sum() / frame.years.sum(), abs=1e-6)


def test_ties_do_not_depend_on_the_order_of_the_rows():
    found = fit(columns := policies(2000)[0], "glm", features=["fuel"], **POISSON)
    scores = [found.score(subset(columns, order)) for order in (range(2000), np.argsort(columns["y"]))]
    assert len(scores[0]["tenths"]) == 3 and scores[0]["gini"] == pytest.approx(scores[1]["gini"])


def test_the_gini_of_two_classes_follows_from_the_auc():
    found = fit(columns := labelled(), "lda")
    auc = roc_auc_score(columns["y"], found.predict(columns)[:, 1])
    assert found.score(columns)["gini"] == pytest.approx((2 * auc - 1) * (1 - columns["y"].mean()))
    assert "gini" not in fit(labelled(3), "lda").score(labelled(3))


@pytest.mark.parametrize(
    "options",
    [
        POISSON,
        {"family": "tweedie", "exposure": "years"},
        {"family": "negative_binomial", "theta": 2, "weight": "years"},
        {"family": "poisson", "link": "sqrt", "offset": "years"},
    ],
)
def test_the_deviance_explained_is_against_the_null_deviance_of_r(options):
    found = fit(policies(1000)[0], "glm", features=["fuel"], **options)
    first, value = next(iter(found.version.metrics.train.items()))
    assert first == "deviance_explained"
    assert value == pytest.approx(1 - found.summary["deviance"] / found.summary["null_deviance"], abs=1e-6)


def test_the_tables_reach_the_csv_the_printed_summary_and_the_pages(server, name):
    columns, client = policies(1500, 4)[0], Client(server.url)
    columns["fuel"] = np.where(columns["fuel"] == "petrol", "=1+1<b>", columns["fuel"])
    client.fit(name, columns, formula="y ~ ns(age, 3) + fuel + offset(log(years))", kind="glm", family="poisson")
    rows = list(csv.DictReader(io.StringIO(client.relativities(name))))
    assert next((row["level"], row["base"]) for row in rows if row["column"] == "fuel") == ("'=1+1<b>", "true")
    assert sum(row["column"] == "age" for row in rows) == 72
    assert all(text in str(client.summary(name)) for text in ("fuel==1+1<b> (base)", "tenth 10", "Gini: 0."))
    page = client.report(name)
    assert all(text in page for text in ('class="band"', "=1+1&lt;b&gt;", "Gini index", "Deviance explained", "ns(age"))
    client.fit(other := f"{name[:50]}-lda", labelled(), target="y", kind="lda")
    with pytest.raises(FitserveError, match="has no relativities"):
        client.relativities(other)


def test_zeros_have_a_bin_and_a_band_of_their_own():
    columns = {"gain": np.r_[np.zeros(460), 1:41], "y": np.arange(500) % 13}
    assert list(fit(columns, "linear", types={"gain": number(bins=10)}).terms()) == ["intercept", "gain=[1, inf)"]
    (table,) = fit(columns, "linear").score(columns)["actual_vs_expected"]
    assert {row["level"]: row["rows"] for row in table["levels"]} == {"(-inf, 0]": 460, "(0, inf)": 40}


def test_vast_interactions_are_paged_or_named_as_left_out(server, name):
    client, columns = (
        Client(server.url),
        dict(zip("abcy", np.random.default_rng(0).uniform(1, 99, (4, 300)), strict=True)),
    )
    client.fit(name, columns, formula="y ~ log(a) * log(b) * log(c)", kind="linear")
    summary = client.summary(name)
    assert [each["form"] for each in summary["relativities"][4:]] == ["interaction"] * 3 + ["left_out"]
    assert summary["next"] == "200" and '"a:b:c","(too many to list)"' in client.relativities(name)
    assert "a:b:c: too many" in str(summary) and "a:b:c also count" in client.report(name)
