"""A promote rule judges on fresh rows, and callers never meet a version that it refused."""

import numpy as np
import pytest

from serving import CSV, problem


def rows(start, stop, slope=2.0):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    return {
        "x": x[start:stop].tolist(),
        "z": (x[start:stop] ** 2).tolist(),
        "y": (slope * x + noise)[start:stop].tolist(),
    }


def uploaded(server, columns):
    """It goes as CSV with its columns in another order, while fits come as JSON."""
    lines = [",".join(map(str, row[::-1])) for row in [list(columns), *zip(*columns.values(), strict=True)]]
    return server.ok("POST", "/v1/datasets", content="\n".join(lines), headers=CSV)["id"]


def request(columns, dataset=None, **rule):
    promote = {"promote": {"alias": "live", "dataset": dataset, "metric": "rmse"} | rule} if dataset else {}
    return {"target": "y", "estimator": "linear", "columns": columns} | promote


def test_the_training_rows_are_refused_as_the_test(server, name):
    dataset = uploaded(server, rows(0, 100))
    body = request(None, dataset) | {"dataset": dataset}
    refusal = problem(server.http.post(f"/v1/models/{name}/fit", json=body), 422, "invalid_request")
    assert "kept out of training" in refusal["detail"]
    promotion = server.fit(name, request(rows(0, 150), dataset))["promotion"]
    assert not promotion["promoted"] and "100 of the 100 rows" in promotion["reason"]
    problem(server.http.get(f"/v1/models/{name}"), 404, "not_found")
    server.ok("PUT", f"/v1/models/{name}/aliases/default", json={"version": 1})


@pytest.mark.parametrize("has_hashes", [True, False])
def test_rows_that_either_version_was_fitted_on_are_left_out(server, name, has_hashes):
    server.fit(name, request(None) | {"dataset": uploaded(server, rows(0, 100))})
    server.ok("PUT", f"/v1/models/{name}/aliases/live", json={"version": 1})
    if not has_hashes:
        (server.store / name / "1/rows.safetensors").unlink()
    version = server.fit(name, request(rows(100, 200), uploaded(server, rows(50, 300)), max_drop=1))
    assert any("150 of the 250 rows" in each["detail"] for each in version["warnings"])
    for number, field in ((1, "previous_score"), (2, "score")):
        fresh = server.ok("POST", f"/v1/models/{name}@{number}/score", json={"columns": rows(200, 300)})
        assert version["promotion"][field] == pytest.approx(fresh["metrics"]["rmse"])


def test_rows_that_repeat_by_chance_all_count(server, name):
    def discrete(seed):
        x, z, noise = np.random.default_rng(seed).integers(3, size=(3, 200))
        return {"x": x.tolist(), "z": z.tolist(), "y": (x + noise).tolist()}

    version = server.fit(name, request(discrete(0), uploaded(server, discrete(1))))
    assert version["promotion"]["promoted"] and "rows_dropped" not in {each["code"] for each in version["warnings"]}


def test_the_bare_name_passes_over_a_refused_version(server, name):
    dataset = uploaded(server, rows(300, 400))
    server.fit(name, request(rows(0, 100), dataset))
    assert not server.fit(name, request(rows(100, 200, slope=-2), dataset))["promotion"]["promoted"]
    assert [server.predict(ref, rows=[{"x": 1, "z": 1}])["version"] for ref in (name, f"{name}@2")] == [1, 2]
    server.ok("PUT", f"/v1/models/{name}/aliases/live", json={"version": 2})
    assert server.ok("GET", f"/v1/models/{name}")["version"] == 2


def test_a_refit_on_cleaner_data_still_takes_a_request_without_the_column(server, name):
    dataset, gappy = uploaded(server, rows(300, 400)), rows(0, 100)
    gappy["z"][:20] = [None] * 20
    server.fit(name, request(gappy, dataset))
    assert server.fit(name, request(rows(100, 300), dataset, max_drop=1))["promotion"]["promoted"]
    found = server.predict(f"{name}@live", rows=[{"x": 1}])
    assert (found["version"], [each["code"] for each in found["warnings"]]) == (2, ["values_filled"])
    problem(server.http.post(f"/v1/models/{name}@live/predict", json={"rows": [{"z": 1}]}), 422, "missing_column")
