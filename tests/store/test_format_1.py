"""Exports of format 1 that use every stored field must open whole, and answer as they did."""

import json
import shutil

import msgspec
import pytest

from fitserve.data.target import Target
from fitserve.store.model_files import write_version
from fitting import fit, measured
from serving import ROOT


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    shutil.unpack_archive(ROOT / "tests/format_1/exports.tar.xz", folder, filter="data")
    return folder, json.loads((folder / "answers.json").read_text())


def assert_holds(found, old, tolerance, path=""):
    """Whatever the old reply had, the new one has too."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(found[key], value, tolerance, f"{path}.{key}")
    elif isinstance(old, list):
        for index, (new, value) in enumerate(zip(found, old, strict=True)):
            assert_holds(new, value, tolerance, f"{path}[{index}]")
    else:
        assert found == (pytest.approx(old, rel=tolerance, abs=tolerance) if isinstance(old, float) else old), path


CLASSICAL = "linear origin poisson theta cloglog auto tuned rules gaussian bernoulli multinomial lda qda"


@pytest.mark.parametrize("case", [*CLASSICAL.split(), "mlp", "cnn", "rnn"])
def test_an_old_export_answers_explains_and_summarises_as_it_did(server, name, exports, case):
    old, path = exports[1][case], f"/v1/models/{name}"
    tolerance = 1e-11 if case in CLASSICAL.split() else 1e-4  # Networks compute in single precision.
    version = server.ok("POST", f"{path}/import", content=(exports[0] / f"{case}.zip").read_bytes())
    assert_holds(version, old["version"] | {"name": name, "created": version["created"]}, 0)
    assert (version["request"], version["data"]) == (None, None)
    assert [each["role"] for each in version["inputs"]][-1] == {"poisson": "exposure", "theta": "offset"}.get(
        case, "feature"
    )
    warnings = old["predict"].pop("warnings")
    found = server.predict(name, columns=old["rows"])
    assert_holds(found, old["predict"] | {"model": name}, tolerance)
    assert {(each["code"], each["column"]) for each in found["warnings"]} == {
        (each["code"], each["column"]) for each in warnings
    }
    assert_holds(
        server.ok("POST", f"{path}/explain", json={"columns": old["rows"]})["explanations"][3:],
        old["explain"],
        tolerance,
    )
    assert_holds(server.ok("GET", f"{path}/summary?limit=40"), old["summary"] | {"model": name}, tolerance)
    if "intervals" in old:
        kind = "prediction" if case == "linear" else "confidence"
        assert_holds(server.predict(name, columns=old["rows"], interval=kind)["intervals"], old["intervals"], 1e-9)
    assert server.http.get(f"{path}/report").status_code == 200


def test_a_class_that_has_outgrown_its_record_cannot_be_written(tmp_path):
    class Grown(Target, frozen=True):
        unit: str = "kg"

    fitted = fit(measured(), "linear")
    model = msgspec.structs.replace(fitted.model, target=Grown("y", "regression"))
    with pytest.raises(msgspec.ValidationError, match="unit"):
        write_version(tmp_path / "1", model, fitted.version, "job")
