"""Clip, transform, bins and splines. The figures marked as R's are from R 4.5."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitserve.errors import InvalidRequest, InvalidValue, TooLarge
from fitserve.preparation.splines import natural_spline, quantile_knots
from fitting import fit, labelled, measured, number, penguins

BIRDS = {"bill": [25, 45.5, 70], "depth": [13, 17, 22], "flipper": [160, 200, 240], "sex": ["male", "female", "male"]}
SHAPES = {"a": number(clip=[4700, None], transform="log", spline=3), "b": number(bins=4)}


def test_a_spline_in_an_interaction_has_the_terms_of_r():
    """lm(y ~ ns(bill, 3) * sex + log(depth))"""
    types = {"bill": number(spline=3), "depth": number(transform="log")}
    found = fit(penguins(), "linear", features=["bill", "sex", "depth"], types=types, interactions=[["bill", "sex"]])
    spline = [f"ns(bill, 3){term}" for term in (1, 2, 3)]
    assert list(found.terms()) == ["intercept", *spline, "sex=male", "log(depth)", *(f"{x}:sex=male" for x in spline)]
    of_r = [15714.7308, 597.584259, 811.822866, 544.85717, 1273.5307, -4358.92852, -278.356884, -526.276848, 202.293661]
    assert_allclose(found.values(), of_r, rtol=1e-8)
    assert_allclose(found.predict(BIRDS), [6006.5366, 3825.74284, 4537.16833], rtol=1e-8)


def test_knots_bins_and_a_clip_give_the_answers_of_r():
    """y ~ ns(log(bill), knots = ...) + cut(flipper, ..., right = FALSE) * sex + sqrt(pmin(depth, 20))"""
    types = {
        "bill": number(transform="log", spline={"knots": [3.7, 3.9]}),
        "flipper": number(bins=[190, 200, 215]),
        "depth": number(clip=[None, 20], transform="sqrt"),
    }
    found = fit(penguins(), "glm", family="gamma", features=list(BIRDS), types=types, interactions=[["flipper", "sex"]])
    assert found.summary["deviance"] == pytest.approx(2.2479524)
    assert_allclose(found.predict(BIRDS), [3393.16518, 4382.98595, 5468.26313], rtol=1e-7)
    assert {"flipper=[215, inf):sex=male", "ns(log(bill), 3)1", "sqrt(depth)"} < found.terms().keys()


@pytest.mark.parametrize(
    ("values", "of_r"),
    [
        ([0] * 12 + [1, 2, 3, 4, 5] + [9] * 8, [0.0439649908, 0, -0.0621054609, 0.558949148, -0.496843687]),
        ([0, 1, 2] + [4] * 12 + [5, 6, 7, 8, 9], [0.000397058824, -0.0398052014, 0.0817054133, -0.041900212]),
    ],
)
def test_tied_quantiles_give_the_basis_of_r(values, of_r):
    spline = natural_spline(0, 9, quantile_knots(np.array(values, float), len(of_r), 0, 9))
    assert_allclose(spline.basis(np.array([0.3]))[:, 0], of_r, atol=1e-9)


@pytest.mark.parametrize("kind", ["softmax", "maxent", "naive_bayes", "lda", "qda", "mlp", "boosting", "auto"])
def test_every_kind_takes_raw_values_and_credits_the_raw_column(kind):
    options = {"mlp": {"epochs": 2, "hidden": [8]}, "boosting": {"trees": 20}, "auto": {"kinds": ["linear", "mlp"]}}
    found = fit(labelled(3), kind, types=SHAPES, **options.get(kind, {}))
    rows = {"a": [-5, 4700, 5200], "b": [0.003, 0.002, -0.002], "group": ["west"] * 3}
    first, second, third = found.predict(rows)
    assert_allclose(first, second, rtol=1e-5)  # One clip, and one bin.
    assert not np.allclose(first, third)
    assert found.explain(rows)[0].contributions.keys() == {"a", "b", "group"} == found.inputs.keys()
    assert {each.column for each in found.summary["importance"]} == {"a", "b", "group"}


def test_explanations_of_crossed_shapes_add_up():
    found = fit(columns := measured(), "linear", types=SHAPES, interactions=[["a", "b"]])
    totals = [each.baseline + sum(each.contributions.values()) for each in found.explain(columns)]
    assert_allclose(totals, found.predict(columns))


def test_bins_keep_their_order_for_monotone_trees():
    found = fit(measured(), "boosting", trees=30, types={"a": number(bins=8)}, monotone={"a": 1})
    curve = found.predict({"a": np.linspace(4000, 6000, 50), "b": [0] * 50, "group": ["west"] * 50})
    assert (np.diff(curve) >= 0).all() and 2 < len(set(curve)) <= 8


@pytest.mark.parametrize(("transform", "value"), [("log", 0), ("log1p", -1), ("sqrt", -0.5)])
@pytest.mark.parametrize("kind", ["linear", "boosting"])
def test_a_value_outside_the_domain_is_an_error_with_its_row(transform, value, kind):
    columns, fields = (
        measured(),
        {"types": {"a": number(transform=transform)}} | ({"trees": 2} if kind != "linear" else {}),
    )
    found = fit(columns, kind, **fields)
    columns["a"][7], columns["y"][2] = value, np.nan
    for attempt in (lambda: fit(columns, kind, **fields), lambda: found.predict(columns)):
        with pytest.raises(InvalidValue, match=f"'a' is {value}, and {transform} takes") as caught:
            attempt()
        assert (caught.value.row, caught.value.column) == (7, "a")


def test_missing_values_keep_their_meaning():
    columns = measured()
    columns["a"][:30], columns["b"][30:60] = np.nan, np.nan
    columns["y"][:60] += 5
    found = fit(columns, "linear", types=SHAPES)
    assert min(found.terms()["a=(missing)"], found.terms()["b=(missing)"]) > 3
    notices = fit(measured(), "linear", types=SHAPES).notices_for([{"a": None, "b": None, "group": "west"}])
    assert {each.column: "commonest" in each.detail for each in notices} == {"a": False, "b": True}


def test_empty_bins_and_stray_knots_are_dropped_with_a_warning():
    types = {
        "flipper": number(bins=[100, 190, 190.5, 190.7, 300], reference=195),
        "bill": number(spline={"knots": [5, 45]}),
    }
    found = fit(penguins(), "linear", features=["flipper", "bill"], types=types)
    assert list(found.terms())[1:] == ["flipper=(-inf, 190)", "flipper=[190, 190.7)", "ns(bill, 2)1", "ns(bill, 2)2"]
    assert [each.column for each in found.version.warnings if each.code == "shape_changed"] == ["flipper", "bill"]


def test_counted_bins_are_equally_filled_and_named_in_raw_units():
    found = fit(
        {"x": np.arange(1.0, 102), "y": np.arange(101) % 17}, "linear", types={"x": number(transform="log", bins=4)}
    )
    assert list(found.terms())[1:] == ["x=[26, 51)", "x=[51, 76)", "x=[76, inf)"]


@pytest.mark.parametrize("values", [[0] * 95 + [1] * 5, [0, 1e-90, 2e-90, 1] * 25, [-1e99, 0, 1, 1e99] * 25])
@pytest.mark.parametrize("shape", [{"spline": 50}, {"bins": 1000}, {"clip": [7, 8], "spline": 2}])
def test_awkward_values_still_fit(values, shape):
    columns = {"x": values, "y": np.random.default_rng(0).normal(size=100)}
    assert fit(columns, "linear", types={"x": number(**shape)}).predict(columns).mean() == pytest.approx(
        columns["y"].mean()
    )


@pytest.mark.parametrize(
    ("types", "says"),
    [
        ({"a": number(bins=3, spline=3)}, "bins or spline"),
        ({"a": number(bins=[3, 2])}, "greater than the one before"),
        ({"a": number(clip=[3, 2])}, "low below high"),
        ({"a": number(spline=True)}, "spline"),
        ({"a": number(reference=3)}, "one of its bins"),
        ({"group": {"type": "category", "spline": 3}}, "no option 'spline'"),
        ({"y": number(transform="log")}, "Only a feature can have a shape"),
    ],
)
def test_senseless_shapes_are_refused(types, says):
    with pytest.raises(InvalidRequest, match=says):
        fit(measured(), "linear", types=types)


def test_a_vast_product_of_splines_is_refused():
    with pytest.raises(TooLarge, match="products of splines"):
        fit(measured(), "linear", types={"a": number(spline=50), "b": number(spline=50)}, interactions=[["a", "b"]])
