import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fitserve.errors import InvalidRequest
from fitserve.training.spec import FitSpec
from fitserve.validation import validated
from fitting import fit, measured, number, policies


def translated(formula, **fields):
    found = validated(FitSpec, {"formula": formula} | fields).model_dump(mode="json", exclude_unset=True)
    assert validated(FitSpec, found).model_dump(mode="json", exclude_unset=True) == found
    return found


def test_a_formula_gives_the_request_that_says_the_same():
    formula = "claims ~ ns(age, 4) + region * fuel + log(power) + offset(log(years))"
    assert translated(formula) == {
        "formula": formula,
        "target": "claims",
        "features": ["age", "region", "fuel", "power"],
        "interactions": [["region", "fuel"]],
        "types": {"age": number(spline=4), "power": number(transform="log")},
        "exposure": "years",
    }


@pytest.mark.parametrize(
    ("right", "features", "interactions"),
    [
        ("a * b * c", "abc", ["ab", "ac", "bc", "abc"]),
        ("(a + b + c)^2 - c:a", "abc", ["ab", "bc"]),
        ("(a + b):c + c + b + a", "cba", ["ac", "bc"]),
        ("a * (b + c) - a:(b)", "abc", ["ac"]),
        ("a + a:a + b - b + 1", "a", []),
        ("1", "", []),
    ],
)
def test_terms_multiply_out_as_in_r(right, features, interactions):
    found = translated(f"y ~ {right}")
    assert (found["features"], found["interactions"]) == (list(features), list(map(list, interactions)))


@pytest.mark.parametrize(
    ("term", "options"),
    [
        ("splines::ns(df = 3, log1p(x))", number(transform="log1p", spline=3)),
        ("ns(x, knots = c(2.5, -1e3))", number(spline={"knots": [-1000, 2.5]})),
        ("sqrt(pmin(pmax(x, 0), 100))", number(clip=[0, 100], transform="sqrt")),
        ("cut(x, breaks = c(-Inf, 25, 35, Inf), right = FALSE)", number(bins=[25, 35])),
        ("as.factor(x)", {"type": "category"}),
        ("relevel(factor(x), ref = 'North (1)')", {"type": "category", "reference": "North (1)"}),
    ],
)
def test_calls_become_column_types(term, options):
    assert translated(f"y ~ {term}")["types"] == {"x": options}


def test_names_may_be_any_text():
    assert translated("`net premium` ~ Sepal.Length + größe + `a+b` + `.`")["features"] == [
        "Sepal.Length",
        "größe",
        "a+b",
        ".",
    ]


@pytest.mark.parametrize("right", ["x - 1", "0 + x", "-1 + x"])
def test_the_intercept_can_be_dropped(right):
    assert translated(f"y ~ {right}", estimator="linear")["estimator"] == {"kind": "linear", "intercept": False}


def test_a_dot_is_every_other_column():
    columns = policies(500, 5)[0] | {"policy_id": list(range(500))}
    found = fit(columns, "glm", family="poisson", formula="y ~ . - postcode - age + log(age) + offset(log(years))")
    assert list(found.terms()) == ["intercept", "log(age)", "fuel=electric", "fuel=petrol"]
    assert found.version.request["exclude"] == ["postcode"]
    assert "exclude" not in translated("y ~ -a + . - log(b)")
    assert translated("y ~ . + a:b")["interactions"] == [["a", "b"]]


def test_types_add_to_a_formula_and_the_request_fits_the_same_model_again():
    columns = measured()
    first = fit(columns, "linear", formula="y ~ ns(a, 2) * factor(group)", types={"group": {"reference": "west"}})
    assert "ns(a, 2)2:group=north" in first.terms()
    assert_array_equal(fit(columns, **first.version.request).predict(columns), first.predict(columns))


@pytest.mark.parametrize(
    ("formula", "says"),
    [
        ("y ~ poly(x, 2)", "function 'poly' is not supported; for a curve"),
        ("y ~ I(x^2)", "function 'I'"),
        ("y ~ print('hello')", "function 'print'"),
        ("cbind(a, b) ~ x", "trials as the weight"),
        ("log(y) ~ x", "plain column"),
        ("y ~ x + (1 | firm)", "operator '|' is not supported; for a random intercept"),
        ("y ~ a / b", "operator '/'"),
        ("y ~ a %in% b", "operator '%in%'"),
        ("y ~ log(x + 1)", "in place of '+'"),
        ("y ~ log(x, base = 2)", "argument 'base'"),
        ("y ~ log(x, 2)", "takes only x"),
        ("y ~ ns(x, knots = quantile(x))", "in place of 'quantile'"),
        ("y ~ log(ns(x, 3))", "log() cannot hold"),
        ("y ~ cut(x, c(0, 1, 2))", "right = FALSE"),
        ("y ~ x + log(x)", "two forms"),
        ("y ~ x^2", "for a curve"),
        ("y ~ a + a:b", "needs the term 'b'"),
        ("y ~ a * offset(b)", "offset cannot be in an interaction"),
        ("y ~ offset(a) + offset(b)", "one offset"),
        ("y ~ .^2", "dot stands only by itself"),
        ("y ~ x - 1", "which auto cannot do"),
        ("y ~ a b", "write + as %2B"),
        ("y ~ x$z", "from '$z', at character 6"),
        ("y ~", "ends too soon"),
        ("y ~ " + "*".join(f"x{index}" for index in range(99)), "too many interactions"),
        ("y ~ " + "log(" * 3000 + "x" + ")" * 3000, "nested too deeply"),
        ("y ~ " + "x + " * 9999, "may have 20,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_supported_is_refused_by_name(formula, says):
    with pytest.raises(InvalidRequest, match=re.escape(says)):
        translated(formula)


@pytest.mark.parametrize("fields", [{"target": "z"}, {"features": ["z"]}, {"types": {"x": "category"}}])
def test_a_field_may_not_contradict_the_formula(fields):
    with pytest.raises(InvalidRequest, match="already says"):
        translated("y ~ log(x)", **fields)


_WORDS = "a b . 0 1 2.5 1e999 Inf 'q' + - * : ^ | ( ) , ns( cut( c( log( pmin( offset( relevel( knots= ref= right=F"


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_WORDS.split()), max_size=8))
def test_any_formula_is_translated_or_refused(words):
    formula = "y ~ " + " ".join(words)
    try:
        assert translated(formula + ")" * (formula.count("(") - formula.count(")")))["target"] == "y"
    except InvalidRequest as error:
        assert error.detail.endswith(".")
