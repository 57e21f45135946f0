"""Fits: the HTTP call on a stored dataset, against peers that read the same Parquet file in-process."""

import statistics
import time
from functools import partial

import numpy as np
import skglm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import fit_peers as peers
import tables
from harness import Result, best_of, peak_growth, service

SAME = 2e-3  # The largest difference in a prediction, as a share of the predictions' spread.


def same_predictions(ours, theirs, _):
    ours = ours[:, -1] if ours.ndim > theirs.ndim else ours
    return np.abs(ours - theirs).max() <= SAME * (1 if ours.ndim == 2 else ours.std())


def same_log_loss(ours, theirs, y):
    """For fits that each choose a penalty, and so do not give the very same model."""
    return abs(log_loss(y, ours) - log_loss(y, theirs)) < 2e-3


def compare(make_table, request, candidates, same=same_predictions, probe_rows=2000):
    table = make_table()
    probe = table.slice(0, probe_rows)
    with service() as running:
        dataset, path = running.upload(table)
        fit = partial(running.fit, "timed", dataset=dataset, target="y", **request)
        growth = peak_growth(running.worker(), fit)
        seconds, version = best_of(fit)
        assert version["fit"]["converged"]
        reply = running.predict("timed", probe)
        ours = np.array(reply.get("probabilities") or reply["predictions"])
        times = {}
        for name, peer in candidates.items():
            if name == "skglm":  # Its first call compiles it.
                peer(path, 1e-3)
            # A peer gets the loosest tolerance that reaches the same answer.
            for tol in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
                taken, predict = best_of(partial(peer, path, tol), runs=1)
                if same(ours, predict(probe), probe["y"].to_numpy()):
                    contends = taken < min([8, *(1.5 * other for other in times.values())])
                    times[name] = min(taken, best_of(partial(peer, path, tol), runs=2)[0]) if contends else taken
                    break
                if taken > min(times.values(), default=np.inf):
                    break
    assert times, "no peer gave the same answer"
    fastest = min(times, key=times.get)
    memory = f"+{growth / 1e6:.0f} MB"
    if all(name[0] in "xy" for name in table.column_names):
        memory += f" ({growth / (8 * table.num_rows * (table.num_columns - 1)):.1f}x the matrix)"
    return Result(f"{seconds:.2f} s", f"{times[fastest]:.2f} s, {fastest}", times[fastest] / seconds, memory)


def small_fit(estimator):
    body = {"columns": tables.mixed(300, "binomial", sizes=(5, 3)).to_pydict(), "target": "y", "estimator": estimator}
    times = []
    with service() as running:
        for _ in range(30):
            started = time.perf_counter()
            running.fit("small", **body)
            times.append(time.perf_counter() - started)
    return Result(
        f"{statistics.median(times) * 1e3:.0f} ms", "", None, f"median of 30; slowest {max(times) * 1e3:.0f} ms"
    )


def many_levels():
    with service() as running:
        dataset, _ = running.upload(tables.mixed(1_000_000, "binomial", sizes=(100_000, 10)))
        fit = partial(running.fit, "levels", dataset=dataset, target="y", estimator={"kind": "logistic"})
        growth = peak_growth(running.worker(), fit)
        return Result(
            f"{best_of(fit, 1)[0]:.2f} s", "", None, f"+{growth / 1e6:.0f} MB, with the penalty cross-validated"
        )


def case(make_table, estimator, candidates, request=None, **options):
    return partial(compare, make_table, {"estimator": estimator} | (request or {}), candidates, **options)


def lasso(rows, columns, l1):
    candidates = {
        "scikit-learn": peers.on_matrix(
            lambda tol: Lasso(l1, tol=tol, precompute=rows > columns, copy_X=False, max_iter=10**4)
        ),
        "skglm": peers.on_matrix(lambda tol: skglm.Lasso(l1, tol=tol)),
    }
    if rows > columns:
        candidates["glum"] = peers.glum_dense("normal", alpha=l1, l1_ratio=1, scale_predictors=True)
    return case(partial(tables.dense, rows, columns, used=30), {"kind": "linear", "l1": l1}, candidates)


def glm(family, power):
    return case(partial(tables.mixed, 600_000, family), {"kind": "glm", "family": family}, peers.tweedie(power))


def classes(kind, candidates):
    fits = {name: peers.on_matrix(lambda _, make=make: make(), False) for name, make in candidates.items()}
    return case(partial(tables.dense, 500_000, 50, 5), {"kind": kind}, fits)


LOGISTIC = {f"scikit-learn {solver}": peers.logistic(solver) for solver in ("newton-cg", "newton-cholesky", "lbfgs")}
WORDS = {"types": {"text": {"type": "text", "ngrams": 1, "char_ngrams": False}}}
CASES = {
    "fit logistic, 500,000 × 100": case(
        partial(tables.dense, 500_000, 100, 2), {"kind": "logistic"}, LOGISTIC | {"glum": peers.glum_dense("binomial")}
    ),
    "fit softmax, 100,000 × 100 × 10": case(partial(tables.dense, 100_000, 100, 10), {"kind": "softmax"}, LOGISTIC),
    "fit linear, 1,000,000 × 50": case(
        partial(tables.dense, 1_000_000, 50),
        {"kind": "linear"},
        {
            "scikit-learn Ridge cholesky": peers.on_matrix(lambda _: Ridge(0, solver="cholesky", copy_X=False), False),
            "scikit-learn LinearRegression": peers.on_matrix(lambda _: LinearRegression(copy_X=False)),
            "glum": peers.glum_dense("normal"),
        },
    ),
    "fit logistic, 300 rows": partial(small_fit, {"kind": "logistic"}),
    "fit auto, 300 rows": partial(small_fit, {"kind": "auto"}),
    "fit poisson, 600,000 rows, 700 levels": glm("poisson", 1),
    "fit gamma, 600,000 rows, 700 levels": glm("gamma", 2),
    "fit tweedie, 600,000 rows, 700 levels": glm("tweedie", 1.5),
    "fit lasso, 500,000 × 100": lasso(500_000, 100, 0.01),
    "fit lasso, 2,000 × 10,000": lasso(2000, 10_000, 0.03),
    "fit text logistic, 200,000 documents": case(
        partial(tables.documents, 200_000),
        {"kind": "logistic", "l2": 1 / 200_000},
        {
            f"tf-idf + liblinear {'dual' if dual else 'primal'}": peers.on_text(
                lambda tol, dual=dual: LogisticRegression(solver="liblinear", dual=dual, tol=tol * 10)
            )
            for dual in (True, False)
        },
        WORDS,
    ),
    "fit text naive_bayes, 200,000 documents": case(
        partial(tables.documents, 200_000),
        {"kind": "naive_bayes"},
        {"scikit-learn": peers.on_text(lambda _: MultinomialNB(), CountVectorizer)},
    ),
    "fit naive_bayes, 500,000 × 50 × 5": classes("naive_bayes", {"scikit-learn": partial(GaussianNB, var_smoothing=0)}),
    "fit lda, 500,000 × 50 × 5": classes(
        "lda",
        {
            f"scikit-learn {solver}": partial(LinearDiscriminantAnalysis, solver=solver)
            for solver in ("eigen", "lsqr", "svd")
        },
    ),
    "fit qda, 500,000 × 50 × 5": classes(
        "qda",
        {
            f"scikit-learn {solver}": partial(QuadraticDiscriminantAnalysis, solver=solver, tol=0)
            for solver in ("eigen", "svd")
        },
    ),
    "fit logistic, l2 auto, 100,000 × 100": case(
        partial(tables.dense, 100_000, 100, 2),
        {"kind": "logistic", "l2": "auto"},
        {
            f"LogisticRegressionCV {solver}": peers.on_matrix(
                lambda tol, solver=solver: LogisticRegressionCV(solver=solver, tol=tol, scoring="neg_log_loss")
            )
            for solver in ("lbfgs", "newton-cholesky")
        },
        same=same_log_loss,
        probe_rows=20_000,
    ),
    "fit logistic, 1,000,000 rows, 100,000 levels": many_levels,
}
