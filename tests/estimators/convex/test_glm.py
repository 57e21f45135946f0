from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from fitserve.data.tally import Tally
from fitserve.errors import InvalidRequest, InvalidTarget, InvalidValue, MissingColumn
from fitserve.model.answers import PredictOptions, answers_of
from fitting import fit, labelled, matrix, measured, sample, table_of

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
LINKS = {
    "identity": links.Identity(),
    "log": links.Log(),
    "logit": links.Logit(),
    "probit": links.Probit(),
    "cloglog": links.CLogLog(),
    "inverse": links.InversePower(),
    "sqrt": links.Sqrt(),
}
FAMILIES = {
    "gaussian": (families.Gaussian, lambda rng, mu: rng.normal(mu, 0.5)),
    "binomial": (families.Binomial, lambda rng, mu: rng.binomial(1, mu / 20)),
    "poisson": (families.Poisson, lambda rng, mu: rng.poisson(mu)),
    "gamma": (families.Gamma, lambda rng, mu: rng.gamma(5, mu / 5)),
    "inverse_gaussian": (families.InverseGaussian, lambda rng, mu: rng.wald(mu, 60)),
    "tweedie": (partial(families.Tweedie, var_power=1.5), lambda rng, mu: rng.gamma(rng.poisson(2, len(mu)), mu / 2)),
}


def drawn(family, rows=400):
    columns, eta, rng = sample(rows)
    return columns | {"y": FAMILIES[family][1](rng, 6 * np.exp(eta / 4))}


@pytest.mark.parametrize(
    ("family", "link"),
    [("binomial", link) for link in ("logit", "probit", "cloglog", "log")]
    + [
        (family, link) for family in FAMILIES if family != "binomial" for link in ("log", "identity", "inverse", "sqrt")
    ],
)
def test_every_family_and_link_gives_statsmodels_numbers(family, link):
    columns = drawn(family)
    ours, x = fit(columns, "glm", family=family, link=link), sm.add_constant(matrix(columns))
    free = family not in ("binomial", "poisson")
    start = [LINKS[link](np.array([columns["y"].mean()]))[0], 0, 0, 0, 0]
    theirs = sm.GLM(columns["y"], x, FAMILIES[family][0](LINKS[link], check_link=False)).fit(
        start, tol=1e-13, use_t=free, maxiter=500
    )
    assert ours.version.fit.converged
    assert_allclose(ours.values() / theirs.bse, theirs.params / theirs.bse, atol=1e-5)
    assert_allclose(ours.values("std_error"), theirs.bse, rtol=1e-5)
    assert_allclose(ours.values("p_value"), theirs.pvalues, rtol=1e-3)
    assert_allclose((ours.values("ci_high") - ours.values()), theirs.conf_int()[:, 1] - theirs.params, rtol=1e-5)
    figures = [ours.summary[name] for name in ("deviance", "null_deviance", "dispersion")]
    assert_allclose(figures, [theirs.deviance, theirs.null_deviance, theirs.scale], rtol=1e-6)
    assert_allclose(ours.predict(columns).reshape(400, -1)[:, -1], theirs.fittedvalues, rtol=1e-5)
    if family == "tweedie":  # It has no closed likelihood, and R gives NA.
        assert ours.summary["aic"] is None
    else:  # R takes the dispersion as the mean deviance, and counts it as a parameter.
        likelihood = theirs.family.loglike(
            columns["y"], theirs.fittedvalues, scale=theirs.deviance / 400 if free else 1
        )
        assert ours.summary["aic"] == pytest.approx(2 * (5 + free) - 2 * likelihood)


@pytest.mark.parametrize(
    ("kind", "family"), [("linear", "gaussian"), ("logistic", "binomial"), ("glm", "poisson"), ("glm", "gamma")]
)
def test_an_offset_gives_statsmodels_numbers(kind, family):
    columns, link = drawn(family), LINKS[{"linear": "identity", "logistic": "logit", "glm": "log"}[kind]]
    shift, x = np.sin(np.arange(400)) / 2, sm.add_constant(matrix(columns))
    ours = fit(columns | {"shift": shift}, kind, offset="shift", **{"family": family} if kind == "glm" else {})
    theirs, null = (
        sm.GLM(columns["y"], terms, FAMILIES[family][0](link), offset=shift).fit(tol=1e-13) for terms in (x, x[:, :1])
    )
    assert_allclose([ours.values(), ours.values("std_error")], [theirs.params, theirs.bse], rtol=1e-5)
    assert_allclose([ours.summary["deviance"], ours.summary["null_deviance"]], [theirs.deviance, null.deviance])
    later = ours.predict(columns | {"shift": shift + 1}).reshape(400, -1)[:, -1]
    assert_allclose(later, theirs.predict(x, offset=shift + 1), rtol=1e-5)
    with pytest.raises(MissingColumn, match="shift"):
        ours.predict(columns)


def test_a_large_table_takes_the_sampled_path_to_the_same_numbers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_001, 20)) + rng.normal(size=(60_001, 1))
    x[:, 3] = np.arange(len(x)) < 30  # Too rare for a sample to see.
    y = rng.binomial(1, 1 / (1 + np.exp(-x[:, :5].sum(1) / 4)))
    ours = fit({f"x{index}": values for index, values in enumerate(x.T)} | {"y": y}, "logistic")
    theirs = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
    assert ours.version.fit.solver == "lbfgs"
    assert_allclose(ours.values() / theirs.bse, theirs.tvalues, atol=1e-4)
    assert_allclose(ours.values("std_error"), theirs.bse, rtol=1e-5)


def test_weights_exposure_interactions_and_quasi_poisson():
    columns, eta, rng = sample(400)
    columns |= {"years": rng.uniform(0.5, 3, 400), "w": rng.uniform(1, 2, 400), "sex": rng.choice(["f", "m"], 400)}
    columns["y"] = rng.negative_binomial(3, 3 / (3 + columns["years"] * np.exp(1 + eta)))
    pairs = [["b", "group"], ["group", "sex"], ["a", "b"]]
    ours = fit(
        columns, "glm", family="poisson", dispersion="estimated", exposure="years", weight="w", interactions=pairs
    )
    frame = pd.DataFrame(columns)
    theirs = smf.glm(
        "y ~ b * group + group * sex + a * b",
        frame,
        family=families.Poisson(),
        exposure=frame.years,
        var_weights=frame.w,
    )
    theirs = theirs.fit(scale="X2", tol=1e-13, use_t=True)
    for term, same in {
        "b:group=west": "b:group[T.west]",
        "group=south:sex=m": "group[T.south]:sex[T.m]",
        "a:b": "a:b",
    }.items():
        assert ours.terms()[term] == pytest.approx(theirs.params[same], rel=1e-5)
        assert ours.terms("p_value")[term] == pytest.approx(theirs.pvalues[same], rel=1e-4)
    assert ours.terms("relativity")["sex=m"] == pytest.approx(np.exp(theirs.params["sex[T.m]"]))
    assert_allclose(ours.predict(columns), theirs.fittedvalues, rtol=1e-6)


def test_theta_is_the_maximum_likelihood_estimate():
    columns, eta, rng = sample(500)
    columns["y"] = rng.negative_binomial(2, 2 / (2 + np.exp(1.5 + eta)))
    ours, x = fit(columns, "glm", family="negative_binomial"), matrix(columns)
    theirs = sm.NegativeBinomial(columns["y"], sm.add_constant((x - x.mean(0)) / x.std(0))).fit(method="newton", disp=0)
    assert ours.summary["theta"] == pytest.approx(1 / theirs.params[-1], rel=1e-5)
    assert ours.summary["aic"] == pytest.approx(theirs.aic)
    assert (
        "theta_unbounded" in fit(columns | {"y": rng.binomial(6, 0.5, 500)}, "glm", family="negative_binomial").warnings
    )


def test_softmax_gives_the_multinomial_logit():
    columns = labelled(4)
    ours, theirs = fit(columns, "softmax"), sm.MNLogit(columns["y"], sm.add_constant(matrix(columns))).fit(disp=0)
    assert_allclose(ours.values(), theirs.params.T.ravel(), rtol=1e-5)
    assert_allclose(ours.values("std_error"), theirs.bse.T.ravel(), rtol=1e-5)
    assert ours.summary["aic"] == pytest.approx(theirs.aic)


def test_with_no_intercept_the_first_category_keeps_every_level():
    columns = measured()
    ours, theirs = (
        fit(columns, "linear", intercept=False),
        sm.OLS(columns["y"], matrix(columns, drop_first=False)).fit(),
    )
    assert_allclose([ours.values(), ours.values("std_error")], [theirs.params, theirs.bse], rtol=1e-8)
    assert_allclose(ours.predict(columns), theirs.fittedvalues)


def test_a_polynomial_too_ill_conditioned_for_the_normal_equations_is_recovered():
    x = np.arange(100.0, 400)
    ours = fit({f"p{k}": x**k for k in range(1, 7)} | {"y": sum((x / 256) ** k for k in range(7))}, "linear")
    assert_allclose(ours.values(), 256.0 ** -np.arange(7), rtol=1e-7)


@pytest.mark.parametrize("kind", ["linear", "logistic", "softmax"])
def test_the_later_of_collinear_terms_has_no_estimate(kind):
    columns = labelled()
    doubled = fit(columns | {"sum": columns["a"] + 1e5 * columns["b"], "again": columns["group"]}, kind)
    kept = {term: value for term, value in doubled.terms().items() if value is not None}
    assert "collinear" in doubled.warnings
    assert kept == pytest.approx(fit(columns, kind).terms())


@pytest.mark.parametrize(
    ("kind", "options"), [("logistic", {"l2": 0}), ("glm", {"family": "binomial", "link": "probit"})]
)
def test_separation_withholds_only_the_terms_concerned(kind, options):
    columns = labelled()
    marker = np.where((columns["y"] == 1) & (np.arange(300) < 30), np.arange(300) + 1.0, 0)
    ours = fit(columns | {"marker": marker}, kind, **options)
    rest = fit({name: values[marker == 0] for name, values in columns.items()}, kind, **options)
    assert "'marker'" in next(notice.detail for notice in ours.version.warnings if notice.code == "separation")
    assert_allclose(ours.values("std_error"), [*rest.values("std_error"), np.nan], rtol=1e-4)
    assert_allclose(ours.values()[:-1], rest.values(), rtol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_by_default_separation_brings_in_a_penalty(classes):
    columns = labelled(classes)
    for extra in (columns["y"] + np.linspace(0, 0.5, 300), np.where(columns["y"] == 1, "only", ["p", "q"] * 150)):
        ours = fit(columns | {"extra": extra}, "logistic" if classes == 2 else "softmax")
        assert "separation" in ours.warnings and ours.version.estimator["l2"] > 0


def test_a_far_outlier_is_not_separation():
    columns = labelled()
    columns["a"][np.argmax(columns["y"])] = 1e7
    assert not fit(columns, "logistic").warnings


def test_more_terms_than_rows_bring_in_a_penalty():
    rng = np.random.default_rng(0)
    ours = fit({f"x{index}": rng.normal(size=20) for index in range(30)} | {"y": rng.normal(size=20)}, "linear")
    assert "penalty_chosen" in ours.warnings and set(ours.terms("p_value").values()) == {None}


def test_cross_validation_chooses_a_penalty_near_the_best():
    rng = np.random.default_rng(1)
    x, effects = rng.normal(size=(3200, 60)), rng.normal(size=60) * 0.15
    columns = {f"x{index}": values for index, values in enumerate(x.T)} | {"y": x @ effects + rng.normal(size=3200)}
    train, test = ({name: values[part] for name, values in columns.items()} for part in (slice(200), slice(200, None)))
    best = min(fit(train, "linear", l2=l2).score(test)["rmse"] for l2 in 10.0 ** np.arange(-3, 2, 0.5))
    assert fit(train, "linear", l2="auto").score(test)["rmse"] < 1.01 * best < fit(train, "linear").score(test)["rmse"]


@pytest.mark.parametrize("classes", [2, 4])
def test_l2_is_scikit_learns_c(classes):
    columns = labelled(classes)
    columns |= {"a": columns["a"] / 500 - 10, "b": columns["b"] * 300}
    ours = fit(columns, "logistic" if classes == 2 else "softmax", l2=1 / (0.1 * 300), standardize=False)
    theirs = LogisticRegression(C=0.1, tol=1e-12, solver="newton-cg").fit(matrix(columns, False), columns["y"])
    assert_allclose(ours.predict(columns), theirs.predict_proba(matrix(columns, False)), atol=1e-7)


@pytest.mark.parametrize(("rows", "width", "l2"), [(200, 30, 0), (60, 500, 0), (60, 500, 0.05)])
def test_the_elastic_net_has_scikit_learns_exact_zeros(rows, width, l2):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))
    y = x[:, :4].sum(1) + rng.normal(size=rows)
    ours = fit(
        {f"x{index}": values for index, values in enumerate(x.T)} | {"y": y}, "linear", l1=0.1, l2=l2, standardize=False
    )
    theirs = ElasticNet(0.1 + l2, l1_ratio=0.1 / (0.1 + l2), tol=1e-13, max_iter=10**6).fit(x, y)
    assert_allclose(ours.values()[1:], theirs.coef_, atol=1e-6)
    assert list(ours.values()[1:] == 0) == list(theirs.coef_ == 0)
    assert ours.version.fit.duality_gap < 1e-7


def test_a_column_with_very_many_levels_is_fitted_without_standard_errors():
    rng = np.random.default_rng(0)
    codes = rng.integers(3000, size=20_000)
    y = codes % 7 + rng.normal(size=20_000)
    ours = fit({"shop": [f"s{code}" for code in codes], "y": y}, "linear")
    assert "no_standard_errors" in ours.warnings and ours.version.fit.converged
    assert ours.predict({"shop": ["s10"]}) == pytest.approx([y[codes == 10].mean()], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "error", "mentions"),
    [
        ({"y": [1, 0, 2]}, {"family": "gamma"}, InvalidTarget, "Row 1"),
        ({"y": [1, -1, 2]}, {"family": "poisson"}, InvalidTarget, "from 0 up"),
        ({"y": [0, 0, 0]}, {"family": "poisson"}, InvalidTarget, "every row"),
        ({"y": [1, 5, 2]}, {"family": "binomial"}, InvalidTarget, "trials"),
        ({"e": [1, 0, 1]}, {"family": "poisson", "exposure": "e"}, InvalidValue, "exposure"),
        ({"e": [1, 2, 1]}, {"exposure": "e"}, InvalidRequest, "log link"),
        ({"w": [1, None, 1]}, {"weight": "w"}, InvalidValue, "every row"),
        ({}, {"family": "poisson", "link": "probit"}, InvalidRequest, "binomial"),
        ({}, {"family": "tweedie", "power": 0.5}, InvalidRequest, "power"),
        ({}, {"family": "gamma", "solver": "analytic"}, InvalidRequest, "least squares"),
        ({}, {"solver": "iis"}, InvalidRequest, "log-linear"),
    ],
)
def test_what_a_family_cannot_take_is_named(change, options, error, mentions):
    with pytest.raises(error, match=mentions):
        fit({"x": [1, 2, 4], "y": [1, 3, 2]} | change, "glm", **options)


def test_softmax_standard_errors_do_not_depend_on_the_table_being_small():
    """Twenty copies of each row have the errors of weights of twenty, over a million cells."""
    rng = np.random.default_rng(0)
    columns = {f"x{index}": rng.normal(size=3000) for index in range(20)} | {"y": rng.choice(["a", "b", "c"], 3000)}
    copies = fit({name: np.tile(values, 20) for name, values in columns.items()}, "softmax")
    weighted = fit(columns | {"w": np.full(3000, 20)}, "softmax", weight="w")
    assert np.isfinite(copies.values("std_error")).all()
    assert_allclose(copies.values("std_error"), weighted.values("std_error"), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"l2": 0.01}, {"l1": 0.002}])
def test_columns_of_mostly_zeros_fit_like_any_others(options):
    """Side by side they are kept sparse; between dense ones they are not."""
    rng = np.random.default_rng(0)
    rare, usual = (rng.random((40, 4000)) < 0.03) * rng.normal(3, 1, (40, 4000)), rng.normal(5, 1, (2, 4000))
    columns = {"a": usual[0], "b": usual[1]} | {f"r{index}": values for index, values in enumerate(rare)}
    columns["y"] = rng.poisson(np.exp(rare[:5].sum(0) / 5 + usual[0] / 10))
    names = list(columns)[:-1]
    together, apart = (
        fit(columns, "glm", family="poisson", features=order, **options)
        for order in (names, [*names[2:22], *names[:2], *names[22:]])
    )
    for field in ("estimate",) if options.keys() & {"l1", "l2"} else ("estimate", "std_error"):
        assert together.terms(field) == pytest.approx(apart.terms(field), rel=1e-5, abs=1e-7)
    assert_allclose(together.predict(columns), apart.predict(columns), rtol=1e-6)


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e8])
def test_least_squares_keeps_its_digits_on_a_large_ill_conditioned_table(condition):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 10)) * np.geomspace(1, 1 / condition, 10) @ np.linalg.qr(rng.normal(size=(10, 10))).Q
    y = x @ rng.normal(size=10) + rng.normal(size=20_000) / condition
    found = fit({f"x{index}": values for index, values in enumerate(x.T)} | {"y": y}, "linear")
    expected = sm.OLS(y, sm.add_constant(x)).fit(method="qr")
    assert (np.abs(found.values() - expected.params) < 1e-3 * expected.bse).all()
    assert_allclose(found.values()[1:], expected.params[1:], atol=1e-13 * condition)


@pytest.mark.parametrize("l2", [10, 0.1, 1e-5])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_fit_of_more_columns_than_rows_is_the_closed_form(l2, standardize):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 2500)) + rng.normal(size=(200, 2500))
    y = x[:, :50].sum(1) + rng.normal(size=200)
    columns = {f"x{index}": values for index, values in enumerate(x.T)} | {"y": y}
    found, units = fit(columns, "linear", l2=l2, standardize=standardize), x.std(0) if standardize else 1
    seen = (x - x.mean(0)) / units
    expected = seen.T @ np.linalg.solve(seen @ seen.T + 200 * l2 * np.eye(200), y - y.mean()) / units
    assert_allclose(found.values()[1:], expected, atol=3e-4 * np.abs(expected).max())
    assert found.version.fit.converged and found.version.fit.iterations < 40


def intervals(model, columns, kind):
    prepared = model.model.prepared(features := model.model.encode(table_of(columns), Tally()), Tally())
    return answers_of(
        model.model, features, prepared, model.model.outputs(prepared), PredictOptions(interval=kind, level=0.9)
    ).intervals


def test_intervals_are_statsmodels():
    columns, counts = measured(), labelled(6)
    theirs = sm.OLS(columns["y"], sm.add_constant(matrix(columns))).fit().get_prediction()
    for kind in ("confidence", "prediction"):
        assert_allclose(
            intervals(fit(columns, "linear"), columns, kind), theirs.conf_int(kind == "prediction", alpha=0.1)
        )
    poisson = fit(counts, "glm", family="poisson")
    theirs = sm.GLM(counts["y"], sm.add_constant(matrix(counts)), sm.families.Poisson()).fit(tol=1e-12).get_prediction()
    assert_allclose(intervals(poisson, counts, "confidence"), theirs.conf_int(alpha=0.1), rtol=1e-6)
    low, high = intervals(poisson, counts, "prediction").T
    assert np.mean((low <= counts["y"]) & (counts["y"] <= high)) > 0.88 and high.max() < 12
    with pytest.raises(InvalidRequest, match="no penalty"):
        intervals(fit(columns), columns, "confidence")
