import io
import json
from hashlib import sha256
from zipfile import ZipFile

import pytest

from fitserve import Client
from serving import LINE, Server, problem

WORSE = LINE | {"columns": {"x": [1, 2, 3, 5], "y": [3, 6, 7, 10]}}
WIDER = LINE | {"columns": LINE["columns"] | {"z": [1, 0, 0, 2]}}


def test_an_alias_moves_for_every_process_and_guards_its_version(server, name):
    for body in (LINE, WORSE, WIDER):
        server.fit(name, body)
    path, row = f"/v1/models/{name}/aliases", [{"x": 1, "z": 1}]
    with Server(server.store, workers=0) as other:
        for version in (1, 2, 1):
            server.ok("PUT", f"{path}/default", json={"version": version})
            assert (
                other.predict(name, rows=row)["version"]
                == other.predict(f"{name}@default", rows=row)["version"]
                == version
            )
    assert "it needs 'z'" in problem(server.http.put(f"{path}/default", json={"version": 3}), 409, "conflict")["detail"]
    server.ok("PUT", f"{path}/default", json={"version": 3, "force": True})
    for ref in (name, f"{name}@3"):
        problem(server.http.delete(f"/v1/models/{ref}"), 409, "conflict")
    problem(server.http.put(f"{path}/live", json={"version": 9}), 404, "not_found")
    server.ok("DELETE", f"{path}/default")
    server.ok("DELETE", f"/v1/models/{name}")


def test_a_fit_is_promoted_only_if_good_enough_and_compatible(server, name):
    dataset = server.ok("POST", "/v1/datasets", json={"columns": {"x": [4, 6, 7], "z": [0, 1, 0], "y": [9, 13, 15]}})[
        "id"
    ]

    def promotion(body, **rule):
        return server.fit(name, body | {"promote": {"alias": "live", "dataset": dataset, "metric": "rmse"} | rule})[
            "promotion"
        ]

    assert promotion(LINE)["promoted"]
    worse = promotion(WORSE)
    assert not worse["promoted"] and worse["score"] > worse["previous_score"] == pytest.approx(0)
    assert "it needs 'z'" in promotion(WIDER, max_drop=1)["reason"]
    assert server.ok("GET", f"/v1/models/{name}/aliases/live")["version"] == 1
    assert promotion(WORSE, max_drop=2)["promoted"] and server.ok("GET", f"/v1/models/{name}@live")["version"] == 4


def repacked(archive, change):
    """With the model changed, and checksums that match."""
    source, target = ZipFile(io.BytesIO(archive)), io.BytesIO()
    manifest = json.loads(source.read("model.json"))
    change(manifest["model"])
    manifest["checksums"] |= {
        part: sha256(json.dumps(manifest[part]).encode()).hexdigest() for part in ("model", "version")
    }
    with ZipFile(target, "w") as packed:
        packed.writestr("model.json", json.dumps(manifest))
        packed.writestr("weights.safetensors", source.read("weights.safetensors"))
        packed.writestr("../outside", "no")
    return target.getvalue()


def test_an_export_imports_elsewhere_and_a_bad_one_is_refused(server, name):
    server.fit(name)
    archive, path = server.http.get(f"/v1/models/{name}/export").content, f"/v1/models/{name[:50]}-copy"
    for bad in (
        archive[:-30],
        archive.replace(b'"means"', b'"maens"'),
        repacked(archive, lambda model: model["members"][0]["predictor"].update(form="os.system")),
        repacked(archive, lambda model: model["schema"]["encoders"].clear()),
    ):
        problem(server.http.post(f"{path}/import", content=bad), 422, "unreadable_data")
    assert server.ok("POST", f"{path}/import", content=repacked(archive, lambda model: None))["version"] == 1
    assert server.ok("POST", f"{path}/predict", json={"rows": [{"x": 4}]})["predictions"] == pytest.approx([9])
    assert not list(server.store.parent.rglob("outside"))


@pytest.mark.parametrize("damage", [b"", b'{"format": 2, "versions": {"1"', None])
def test_a_damaged_or_lost_index_can_be_rebuilt_or_deleted(server, damage):
    name = f"index-{len(damage) if damage is not None else 'lost'}"
    index, client = server.store / name / "index.json", Client(server.url)
    for body in (LINE, WORSE):
        server.fit(name, body)
    if damage is None:
        index.unlink()
    else:
        index.write_bytes(damage)
        assert "repair" in problem(server.http.get(f"/v1/models/{name}"), 500, "corrupt_store")["detail"]
    assert [each["version"] for each in client.repair(name)] == [1, 2] and server.fit(name)["version"] == 3
    client.set_alias(name, "live", 1)
    assert client.repair(name) and client.aliases(name) == {"live": 1}
    index.write_bytes(b"\0")
    server.ok("DELETE", f"/v1/models/{name}")
    assert [path.name for path in index.parent.iterdir()] == ["index.json"]
