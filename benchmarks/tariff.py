"""A tariff: a Poisson model with three splines, 1,000 levels and robust errors, fitted and then served."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor

from formats import CSV, JSON, PARQUET, read, written
from harness import best_of, clocked, service
from load import in_turns
from results import Row, duration
from sides import our_side, prepared

ROWS_FITTED, LEVELS, DENSE_PEER_ROWS = 1_000_000, 1000, 25_000
CURVES = "x_age", "x_power", "x_value"
FORMULA = f"y ~ {' + '.join(f'ns({name}, 4)' for name in CURVES)} + c_zone + offset(log(years))"
TARIFF = {"formula": FORMULA, "kind": "glm", "family": "poisson", "covariance": "HC1"}
PLAIN = {"target": "y", "exposure": "years", "kind": "glm", "family": "poisson"}


def policies(rows):
    rng = np.random.default_rng(0)
    age, power, value = (
        rng.integers(18, 90, rows),
        rng.lognormal(4.4, 0.3, rows).round(),
        rng.gamma(3, 5, rows).round(2),
    )
    zone, years = rng.integers(LEVELS, size=rows), rng.uniform(0.1, 1, rows).round(3)
    eta = ((age - 55) / 35) ** 2 + 0.4 * np.log(power / 80) + 0.2 * np.sin(value / 8) + rng.normal(0, 0.2, LEVELS)[zone]
    zones = pa.DictionaryArray.from_arrays(zone.astype(np.int32), [f"Z{each:03}" for each in range(LEVELS)])
    columns = dict(zip(CURVES, (age, power, value), strict=True))
    return pa.table(columns | {"c_zone": zones, "years": years, "y": rng.poisson(0.15 * years * np.exp(eta))})


def peer_terms(frame):
    """Natural cubic splines on the knots of R's ns, which span the same curves."""
    knots = {name: np.quantile(frame[name], [0.25, 0.5, 0.75]).tolist() for name in CURVES}
    return " + ".join([*(f"cr({name}, knots={own}, constraints='center')" for name, own in knots.items()), "c_zone"])


def by_glum(read, tolerance):
    """Gives the fitted means and the standard error of the last level."""
    frame = read()
    model = GeneralizedLinearRegressor(
        family="poisson",
        alpha=0,
        formula=f"y ~ {peer_terms(frame)}",
        drop_first=True,
        gradient_tol=tolerance,
        robust=True,
    )
    model.fit(frame, offset=np.log(frame.years.to_numpy()), store_covariance_matrix=True)
    return model, np.sqrt(model.covariance_matrix_[-1, -1])


def by_statsmodels(frame):
    """Its design is dense, so a few steps on a few rows already take longer than all of glum."""
    model = smf.glm(f"y ~ {peer_terms(frame)}", frame, family=sm.families.Poisson(), exposure=frame.years)
    return model.fit(maxiter=2, cov_type="HC0")


def fit(name):
    table = policies(ROWS_FITTED)
    with service() as running, our_side(running) as side:
        dataset, path = running.upload(table)
        sent = {each: prepared(table, each) for each in ("CSV", "Parquet", "Client")}
        readers = {
            "Stored": partial(pd.read_parquet, path),
            "CSV": lambda: read(sent["CSV"], CSV).to_pandas(),
            "Parquet": lambda: read(sent["Parquet"], PARQUET).to_pandas(),
            "Client": lambda: sent["Client"],
        }
        options = {key: TARIFF[key] for key in ("kind", "family", "covariance")}
        times = {
            "Stored": best_of(
                partial(running.fit, "timed", dataset=dataset, formula=FORMULA, estimator=options), seconds=4
            )[0]
        }
        times |= {
            each: best_of(partial(side.call, "fit", each, data, TARIFF), seconds=4)[0] for each, data in sent.items()
        }
        ours = np.array(
            running.post("/v1/models/timed/predict", content=written((head := table[:2000]), JSON))["predictions"]
        )
        our_error = running.http.get("/v1/models/timed/summary").json()["terms"][-1]["std_error"]
        for tolerance in (1e-3, 1e-4, 1e-5, 1e-6, 1e-7):
            model, error = by_glum(readers["Stored"], tolerance)
            theirs = model.predict(head.to_pandas(), offset=np.log(head["years"].to_numpy()))
            if np.abs(theirs - ours).max() < 2e-3 * ours.std() and abs(error / our_error - 1) < 2e-3:
                break
        else:
            raise AssertionError("glum never gave the same answer")
        of_glum = {each: best_of(partial(by_glum, readers[each], tolerance), seconds=8)[0] for each in readers}
    dense = clocked(partial(by_statsmodels, table[:DENSE_PEER_ROWS].to_pandas()))[0]
    seconds = of_glum["Stored"]
    assert dense > seconds, "statsmodels needs timing on all the rows"
    row = Row(
        name,
        "glum with its formula",
        f"glum: {duration(seconds)}; statsmodels, 2 steps on {DENSE_PEER_ROWS:,} rows: {duration(dense)}",
    )
    for interface, ours in times.items():
        row.timed(interface, ours, of_glum[interface])
    yield row


def serve(name):
    """Each ratio is the plain model's time over the tariff's."""
    table = policies(ROWS_FITTED)
    with service() as running, our_side(running, "tariff") as tariff, our_side(running, "plain") as plain:
        dataset, _ = running.upload(table)
        for model, fields in (("tariff", TARIFF), ("plain", PLAIN)):
            running.post(f"/v1/models/{model}/fit", params=fields | {"dataset": dataset})
        urls = [running.http.base_url.join(f"/v1/models/{model}/predict") for model in ("tariff", "plain")]
        inputs, peer = table.drop_columns("y"), "fitserve, with no splines"
        yield Row(f"{name}, load of 1 row", peer).rated(
            "JSON", *in_turns(urls, written(inputs[:1], JSON), running.folder)
        )
        for rows in (1, 1000, 250_000):
            row = Row(f"{name}, {rows:,} row{'s' * (rows > 1)}", peer)
            for interface in ("JSON", "CSV", "Parquet", "Client"):
                data = prepared(inputs[:rows], interface)
                calls = [partial(side.call, "predict", interface, data) for side in (tariff, plain)]
                rounds = [[best_of(call, seconds=0.3)[0] for call in calls] for _ in range(5)]
                row.timed(interface, *np.min(rounds, 0))
            yield row


ROWS = {"tariff: fit 1,000,000 rows, 3 splines, 1,000 levels, HC1": fit, "tariff: predict": serve}
