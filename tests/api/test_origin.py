"""A version says where it came from."""

from hashlib import sha256

from serving import CSV, PENGUINS


def test_a_version_keeps_its_request_and_the_checksum_of_its_file(server, name):
    query = {
        "target": "sex",
        "kind": "mlp",
        "epochs": 3,
        "seed": 7,
        "group": "year",
        "description": "[draft] <b>",
        "tags": '{"team": "birds"}',
    }
    first = server.ok("POST", f"/v1/models/{name}/fit", params=query, content=PENGUINS, headers=CSV)["result"]
    assert first["data"] == {"dataset": None, "sha256": sha256(PENGUINS).hexdigest(), "rows": 344}
    assert (first["description"], first["tags"]) == ("[draft] <b>", {"team": "birds"})
    assert server.ok("GET", f"/v1/models/{name}") == first
    assert "[draft] &lt;b&gt;" in server.http.get(f"/v1/models/{name}/report").text

    dataset = server.ok("POST", f"/v1/datasets?name={name}", content=PENGUINS, headers=CSV)
    second = server.fit(name, first["request"] | {"dataset": name})
    assert second["data"] == first["data"] | {"dataset": dataset["id"]} and second["request"] == first["request"]
    answers = [server.predict(f"{name}@{number}", dataset=name)["probabilities"] for number in (1, 2)]
    assert answers[0] == answers[1]


def test_the_checksum_of_json_is_of_its_cells_alone(server, name):
    columns = {"x": [1, 2, 3, 5], "c": ["a", "b", None, "a"], "y": [3, 5, 8, 11]}
    dataset = server.ok("POST", "/v1/datasets", json={"columns": columns})
    bodies = [
        {"columns": columns},
        {"columns": columns, "seed": 1},
        {"dataset": dataset["id"]},
        {"columns": columns | {"x": [1, 2, 3, 6]}},
    ]
    sums = [server.fit(name, {"target": "y"} | body)["data"]["sha256"] for body in bodies]
    assert sums[:3] == [dataset["sha256"]] * 3 and sums[3] != sums[0]


def test_roles_and_the_result_of_a_promotion_are_kept(server, name):
    columns = {"x": [1, 2, 3, 5, 4], "years": [1, 2, 1, 2, 1], "shift": [0, 0, 0.1, 0, 0.2], "y": [0, 1, 2, 4, 1]}
    later = columns | {"x": [1.1, 2.1, 3.1, 5.1, 4.1]}
    promote = {"alias": "live", "dataset": server.ok("POST", "/v1/datasets", json={"columns": later})["id"]}
    body = {"target": "y", "columns": columns, "exposure": "years", "offset": "shift", "promote": promote}
    server.fit(name, body | {"estimator": {"kind": "glm", "family": "poisson"}})
    server.fit(name, body | {"estimator": {"kind": "glm", "family": "poisson", "l2": 1000}})
    first, second = server.ok("GET", f"/v1/models/{name}/versions")["items"]
    assert {each["name"]: each["role"] for each in first["inputs"]} == {
        "x": "feature",
        "shift": "offset",
        "years": "exposure",
    }
    assert first["promotion"]["promoted"] and not second["promotion"]["promoted"]
    assert second["promotion"]["previous_score"] == first["promotion"]["score"] > second["promotion"]["score"]
