"""The peers of a fit. Each reads the Parquet file, fits to a tolerance, and returns a function that predicts."""

import numpy as np
import pyarrow.parquet as pq
from glum import GeneralizedLinearRegressor, TweedieDistribution
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def outputs(model, x):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def matrix(table):
    """Column-major, which is one copy from Arrow."""
    return np.stack([column.to_numpy() for column in table.drop_columns("y").columns]).T


def on_matrix(make, standardise=True):
    """`make` takes the tolerance. Standardising is by hand and in place, which beats StandardScaler."""

    def fit(path, tol):
        table = pq.read_table(path)
        x, mean, spread = matrix(table), 0, 1
        if standardise:
            x -= (mean := x.mean(0))
            x /= (spread := np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)))
        model = make(tol).fit(x, table["y"].to_numpy())
        return lambda rows: outputs(model, (matrix(rows) - mean) / spread)

    return fit


def on_frame(make):
    """`make` takes the tolerance and the names of the category and the number columns."""

    def fit(path, tol):
        names = pq.read_schema(path).names
        categories, numbers = ([name for name in names if name[0] == letter] for letter in "cx")
        frame = pq.read_table(path, read_dictionary=categories).to_pandas()
        y = frame.pop("y")
        model = make(tol, categories, numbers).fit(frame, y)
        return lambda rows: outputs(model, rows.drop_columns("y").to_pandas().astype(frame.dtypes.to_dict()))

    return fit


def one_hot(categories, numbers, drop="first", **options):
    return make_column_transformer((OneHotEncoder(drop=drop), categories), (StandardScaler(), numbers), **options)


def logistic(solver):
    return on_matrix(lambda tol: LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=2000))


def glum_dense(family, **options):
    return on_matrix(
        lambda tol: GeneralizedLinearRegressor(family=family, gradient_tol=tol, **{"alpha": 0} | options), False
    )


def tweedie(power):
    def scikit(solver):
        return on_frame(
            lambda tol, *names: make_pipeline(
                one_hot(*names),
                TweedieRegressor(power=power, link="log", alpha=0, solver=solver, tol=tol, max_iter=2000),
            )
        )

    family = {1: "poisson", 2: "gamma"}.get(power) or TweedieDistribution(power)
    glum = on_frame(
        lambda tol, *_: GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True, gradient_tol=tol)
    )
    return {
        "glum": glum,
        "scikit-learn newton-cholesky": scikit("newton-cholesky"),
        "scikit-learn lbfgs": scikit("lbfgs"),
    }


def on_text(make, vectoriser=TfidfVectorizer):
    def fit(path, tol):
        table = pq.read_table(path)
        model = make_pipeline(vectoriser(token_pattern=r"\w+"), make(tol))
        model.fit(table["text"].to_pylist(), table["y"].to_numpy())
        return lambda rows: outputs(model, rows["text"].to_pylist())

    return fit
