"""The peers of a fit. Each fits an Arrow table to a tolerance, and returns a function that predicts.

Columns are encoded by hand and in place, which beats scikit-learn's transformers.
"""

import numpy as np
import pyarrow.compute as pc
import skglm
from glum import GeneralizedLinearRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, LogisticRegressionCV, Ridge, TweedieRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def outputs(model, x):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


def named(table, letter):
    return [name for name in table.column_names if name[0] == letter]


def matrix(table):
    """Column-major, which is one copy from Arrow."""
    columns = [table[name].to_numpy() for name in named(table, "x")]
    return np.stack(columns, dtype=float).T if columns else np.empty((table.num_rows, 0))


def codes(column, levels):
    column = column.combine_chunks()
    return pc.index_in(column.dictionary, levels).fill_null(0).to_numpy()[column.indices.to_numpy()]


def beside_indicators(x, table, levels, drop_first):
    """Sparse, unless there are few levels."""
    if not levels:
        return x
    starts = np.cumsum([0, x.shape[1], *map(len, levels.values())])[1:]
    cells = [codes(table[name], known) + start for (name, known), start in zip(levels.items(), starts, strict=False)]
    indices = np.column_stack([np.broadcast_to(np.arange(x.shape[1]), x.shape), *cells])
    values, ends = np.column_stack([x, np.ones((len(x), len(cells)))]), np.arange(len(x) + 1) * indices.shape[1]
    joined = sparse.csr_matrix((values.ravel(), indices.ravel(), ends), (len(x), starts[-1]))
    joined = joined.toarray() if starts[-1] < 50 else joined
    return joined[:, np.delete(np.arange(starts[-1]), starts[:-1])] if drop_first else joined


def on_design(make, standardise=True, drop_first=True):
    """`make` takes the tolerance."""

    def fit(table, tol):
        x, gaps = matrix(table), any(column.null_count for column in table.columns)
        levels = {name: table[name].unify_dictionaries().chunk(0).dictionary for name in named(table, "c")}
        mean = np.nanmean(x, 0) if gaps else x.mean(0) if standardise else None

        def centred(x):
            if mean is not None:
                x -= mean
            missing = np.isnan(x) if gaps else None  # As in fitserve, each column gains a term for its gaps.
            return np.hstack([np.nan_to_num(x, copy=False), missing]) if gaps else x

        x = centred(x)
        spread = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)) if standardise else None

        def design(x, rows):
            return beside_indicators(x if spread is None else np.divide(x, spread, out=x), rows, levels, drop_first)

        model = make(tol).fit(design(x, table), table["y"].to_numpy())
        return lambda rows: outputs(model, design(centred(matrix(rows)), rows))

    return fit


def on_nonzeros(make):
    """For columns of mostly zeros, which stay sparse and in their own units."""

    def design(table):
        columns = [table[name].to_numpy() for name in named(table, "x")]
        rows = [np.flatnonzero(column) for column in columns]
        values = np.concatenate([column[own] for column, own in zip(columns, rows, strict=True)], dtype=float)
        parts = values, np.concatenate(rows), np.cumsum([0, *map(len, rows)])
        return sparse.csc_matrix(parts, (table.num_rows, len(columns))).tocsr()

    def fit(table, tol):
        model = make(tol).fit(design(table), table["y"].to_numpy())
        return lambda rows: outputs(model, design(rows))

    return fit


def on_text(make, vectoriser=TfidfVectorizer):
    def fit(table, tol):
        model = make_pipeline(vectoriser(token_pattern=r"\w+"), make(tol))
        model.fit(table["text"].to_pylist(), table["y"].to_numpy())
        return lambda rows: outputs(model, rows["text"].to_pylist())

    return fit


def glum(family, **options):
    """glum takes categories as they are, and scales by itself."""

    def make(tol):
        return GeneralizedLinearRegressor(family=family, gradient_tol=tol, **{"alpha": 0, "drop_first": True} | options)

    def fit(table, tol):
        if not named(table, "c"):
            return on_design(make, standardise=False)(table, tol)
        frame = table.drop_columns("y").to_pandas()
        model, types = make(tol).fit(frame, table["y"].to_numpy()), frame.dtypes.to_dict()
        return lambda rows: model.predict(rows.select(list(types)).to_pandas().astype(types))

    return {"glum": fit}


def logistic(*solvers, c=np.inf, on=on_design, **options):
    def make(solver):
        return lambda tol: LogisticRegression(C=c, solver=solver, tol=tol, max_iter=2000, **options)

    return {f"scikit-learn {solver}": on(make(solver)) for solver in solvers}


def cross_validated():
    def make(solver):
        return lambda tol: LogisticRegressionCV(solver=solver, tol=tol, scoring="neg_log_loss")

    return {f"LogisticRegressionCV {solver}": on_design(make(solver)) for solver in ("newton-cholesky", "lbfgs")}


def ridge(*solvers, alpha=0, **options):
    def make(solver):
        return lambda tol: Ridge(alpha, solver=solver, tol=tol, copy_X=False, max_iter=10**4)

    return {f"Ridge {solver}": on_design(make(solver), **options) for solver in solvers}


def lasso(l1, precompute):
    return {
        "Lasso": on_design(lambda tol: Lasso(l1, tol=tol, precompute=precompute, copy_X=False, max_iter=10**4)),
        "skglm": on_design(lambda tol: skglm.Lasso(l1, tol=tol)),
    }


def tweedie(power):
    def make(solver):
        return lambda tol: TweedieRegressor(power=power, link="log", alpha=0, solver=solver, tol=tol, max_iter=2000)

    scikit = {f"scikit-learn {solver}": on_design(make(solver)) for solver in ("newton-cholesky", "lbfgs")}
    return glum({1: "poisson", 2: "gamma"}.get(power, f"tweedie ({power})")) | scikit


def closed_form(kind, *solvers, **options):
    def make(more):
        return on_design(lambda _: kind(**more, **options), standardise=False)

    return {f"scikit-learn {solver}": make({"solver": solver}) for solver in solvers} or {"scikit-learn": make({})}


def pipeline(categories, numbers, solver="newton-cholesky", tol=1e-8):
    """For the peers that need scikit-learn's own transformers: ONNX, MLServer and cross_validate."""
    columns = make_column_transformer((OneHotEncoder(drop="first"), categories), (StandardScaler(), numbers))
    return make_pipeline(columns, LogisticRegression(C=np.inf, solver=solver, tol=tol, max_iter=1000))
