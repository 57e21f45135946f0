"""What is fitted: a table for each kind, and tables of hard shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Lda
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Qda
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import network_peers
import peers
from tables import curved, dense, digits, documents, ill_conditioned, mixed, mostly_zeros, sentences, spellings


def same_predictions(ours, theirs, _):
    """To 0.2%: of a probability, or of the predictions' spread."""
    ours = ours[:, -1] if ours.ndim > theirs.ndim else ours
    scale = 1 if np.ptp(ours) <= 1 and len(ours) > 1 else ours.std() or abs(ours[0]).max()
    return np.abs(ours - theirs).max() <= 2e-3 * scale


def same_log_loss(ours, theirs, y):
    """For fits that each choose a penalty, and so do not give the very same model."""
    return log_loss(y, ours) < log_loss(y, theirs) + 2e-3 and np.abs(ours - theirs).mean() < 0.05


def accuracy(outputs, y):
    return np.mean((outputs.argmax(1) if outputs.ndim == 2 else outputs) == y)


def as_accurate(ours, theirs, y):
    return accuracy(ours, y) >= accuracy(theirs, y)


@dataclass(frozen=True)
class Case:
    table: Callable  # Of a number of rows.
    rows: int
    estimator: dict
    peers: dict
    request: dict = field(default_factory=dict)
    same: Callable = same_predictions

    @property
    def is_network(self):
        return self.same is as_accurate


def numbers(columns, classes=0, **options):
    return partial(dense, columns=columns, classes=classes, **options)


def network(table, rows, estimator, peer, name="plain PyTorch", **request):
    return Case(table, rows, estimator, {name: peer}, request, as_accurate)


def glm(family, candidates, **options):
    return Case(partial(mixed, family=family), 600_000, {"kind": "glm", "family": family} | options, candidates)


def words(rows, candidates, estimator=None, **options):
    types = {"text": {"type": "text", "ngrams": 1, "char_ngrams": False}}
    estimator = estimator or {"kind": "logistic", "l2": 1 / rows}
    return Case(partial(documents, **options), rows, estimator, candidates, {"types": types})


def liblinear(dual):
    return peers.on_text(lambda tol: LogisticRegression(solver="liblinear", dual=dual, tol=tol * 10))


def every_level(make):
    return peers.on_design(make, drop_first=False)


LOGISTIC, LINEAR, SOFTMAX = {"kind": "logistic"}, {"kind": "linear"}, {"kind": "softmax"}
NEWTONS = "newton-cholesky", "newton-cg", "lbfgs"
BINOMIAL = peers.logistic(*NEWTONS) | peers.glum("binomial")
LEAST_SQUARES = (
    peers.ridge("cholesky", standardise=False)
    | {"LinearRegression": peers.on_design(lambda _: LinearRegression(copy_X=False))}
    | peers.glum("normal")
)
LIBLINEAR = {"tf-idf + liblinear dual": liblinear(True), "tf-idf + liblinear primal": liblinear(False)}
BAYES, LDA = peers.closed_form(GaussianNB, var_smoothing=0), peers.closed_form(Lda, "eigen", "lsqr", "svd")
QDA = peers.closed_form(Qda, "eigen", "svd", tol=0)
SHORT = {"sizes": (8, 5, 3), "numbers": 12}

KINDS = {
    "auto, linear": Case(numbers(20, 2), 250_000, {"kinds": ["linear"]}, peers.cross_validated(), same=same_log_loss),
    "linear": Case(partial(mixed, family="gaussian", **SHORT), 300_000, LINEAR, LEAST_SQUARES),
    "logistic": Case(numbers(20, 2), 250_000, LOGISTIC, BINOMIAL),
    "softmax": Case(numbers(20, 4), 250_000, SOFTMAX, peers.logistic(*NEWTONS)),
    "glm": Case(
        partial(mixed, family="poisson", **SHORT), 300_000, {"kind": "glm", "family": "poisson"}, peers.tweedie(1)
    ),
    "maxent": Case(
        partial(mixed, family="binomial", sizes=(4, 4, 3, 3, 3, 3, 2, 2, 2, 2), numbers=0),
        300_000,
        {"kind": "maxent"},
        BINOMIAL,
    ),
    "naive_bayes": Case(numbers(20, 4), 250_000, {"kind": "naive_bayes"}, BAYES),
    # scikit-learn's covariances are biased, which shows on few rows.
    "lda": Case(numbers(20, 4), 250_000, {"kind": "lda"}, LDA, same=same_log_loss),
    "qda": Case(numbers(20, 4), 250_000, {"kind": "qda"}, QDA, same=same_log_loss),
    "mlp": network(curved, 40_000, {"kind": "mlp"}, network_peers.scikit_mlp, "MLPClassifier"),
    "cnn": network(digits, 6400, {"kind": "cnn", "architecture": "lenet"}, network_peers.lenet),
    "rnn": network(sentences, 12_000, {"kind": "rnn"}, network_peers.lstm),
    "seq2seq": network(
        spellings, 5600, {"kind": "seq2seq"}, network_peers.transformer, types={"s": "sequence", "y": "sequence"}
    ),
}

SHAPES = {
    "dense logistic, 500,000 × 100": Case(numbers(100, 2), 500_000, LOGISTIC, BINOMIAL),
    "dense softmax, 100,000 × 100, 10 classes": Case(numbers(100, 10), 100_000, SOFTMAX, peers.logistic(*NEWTONS)),
    "dense linear, 1,000,000 × 50": Case(numbers(50), 1_000_000, LINEAR, LEAST_SQUARES),
    "dense lasso, 500,000 × 100": Case(numbers(100, used=30), 500_000, LINEAR | {"l1": 0.01}, peers.lasso(0.01, True)),
    "dense logistic, l2 auto, 100,000 × 100": Case(
        numbers(100, 2), 100_000, LOGISTIC | {"l2": "auto"}, peers.cross_validated(), same=same_log_loss
    ),
    "dense naive_bayes, 500,000 × 50": Case(numbers(50, 5), 500_000, {"kind": "naive_bayes"}, BAYES),
    "dense lda, 500,000 × 50": Case(numbers(50, 5), 500_000, {"kind": "lda"}, LDA),
    "dense qda, 500,000 × 50": Case(numbers(50, 5), 500_000, {"kind": "qda"}, QDA),
    "categories poisson, 600,000 rows, 700 levels": glm("poisson", peers.tweedie(1)),
    "categories gamma, 600,000 rows, 700 levels": glm("gamma", peers.tweedie(2)),
    "categories tweedie, 600,000 rows, 700 levels": glm("tweedie", peers.tweedie(1.5)),
    "categories negative binomial, 600,000 rows, 700 levels": glm(
        "negative_binomial", peers.glum("negative.binomial (0.5)"), theta=2
    ),
    "wide lasso, 2,000 × 10,000": Case(numbers(10_000, used=30), 2000, LINEAR | {"l1": 0.03}, peers.lasso(0.03, False)),
    "wide ridge, 1,500 × 12,000": Case(
        numbers(12_000), 1500, LINEAR | {"l2": 0.1}, peers.ridge("cholesky", "lsqr", alpha=150)
    ),
    "wide logistic, 6,000 × 4,000": Case(
        numbers(4000, 2), 6000, LOGISTIC | {"l2": 0.01}, peers.logistic("newton-cg", "lbfgs", c=1 / 60)
    ),
    "wide linear, 30,000 × 1,200": Case(numbers(1200), 30_000, LINEAR, LEAST_SQUARES),
    "tall logistic, 6,000,000 × 4": Case(numbers(4, 2), 6_000_000, LOGISTIC, BINOMIAL),
    "tall linear, 8,000,000 × 5": Case(numbers(5), 8_000_000, LINEAR, LEAST_SQUARES),
    "sparse logistic, 40,000 × 1,500, 99% zeros": Case(
        partial(mostly_zeros, columns=1500),
        40_000,
        LOGISTIC | {"l2": 1 / 40_000, "standardize": False},
        peers.logistic("newton-cg", "lbfgs", c=1, on=peers.on_nonzeros),
    ),
    "many classes softmax, 60,000 × 40, 150 classes": Case(
        numbers(40, 150), 60_000, SOFTMAX | {"l2": 1 / 60_000}, peers.logistic("newton-cg", "lbfgs", c=1)
    ),
    "many classes lda, 200,000 × 40, 300 classes": Case(numbers(40, 300), 200_000, {"kind": "lda"}, LDA),
    "many classes naive_bayes, 200,000 × 40, 300 classes": Case(
        numbers(40, 300), 200_000, {"kind": "naive_bayes"}, BAYES
    ),
    "many classes text, 40,000 documents, 30 classes": words(
        40_000,
        peers.logistic("newton-cg", "lbfgs", c=1, on=peers.on_text),
        SOFTMAX | {"l2": 1 / 40_000},
        classes=30,
        vocabulary=20_000,
    ),
    "many levels logistic, 1,000,000 rows, 100,000 levels": Case(
        partial(mixed, family="binomial", sizes=(20_000, 20_000, 20_000, 20_000, 20_000)),
        1_000_000,
        LOGISTIC | {"l2": 1e-6},
        peers.logistic("newton-cg", "lbfgs", c=1, on=every_level),
    ),
    "many levels linear, 800,000 rows, 3,000 levels": Case(
        partial(mixed, family="gaussian", sizes=(2500, 400, 100)),
        800_000,
        LINEAR,
        peers.glum("normal") | peers.ridge("sparse_cg", "lsqr"),
    ),
    "missing logistic, 400,000 × 60, 40% missing": Case(numbers(60, 2, missing=0.4), 400_000, LOGISTIC, BINOMIAL),
    "ill-conditioned linear, 400,000 × 60": Case(partial(ill_conditioned, columns=60), 400_000, LINEAR, LEAST_SQUARES),
    "ill-conditioned logistic, 400,000 × 60": Case(
        partial(ill_conditioned, columns=60, classes=2),
        400_000,
        LOGISTIC,
        peers.logistic("newton-cholesky") | peers.glum("binomial"),
    ),
    "short texts logistic, 200,000 documents": words(200_000, LIBLINEAR),
    "short texts naive_bayes, 200,000 documents": Case(
        documents,
        200_000,
        {"kind": "naive_bayes"},
        {"scikit-learn": peers.on_text(lambda _: MultinomialNB(), CountVectorizer)},
    ),
    "long texts logistic, 3,000 documents of 3,000 words": words(
        3000, peers.logistic("newton-cg", "lbfgs", c=1, on=peers.on_text), mean_words=3000
    ),
}
CASES = KINDS | SHAPES
