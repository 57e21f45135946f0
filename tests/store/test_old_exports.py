"""Exports of earlier formats answer as they did, with their decimal commas, two-digit years and placeholders."""

import json
import shutil

import pytest

from serving import ROOT


@pytest.mark.parametrize(("number", "cases"), [(2, {"written", "blend", "typed"}), (3, {"glm", "trees"})])
def test_an_old_export_answers_as_it_did(server, name, tmp_path, number, cases):
    shutil.unpack_archive(ROOT / f"tests/format_{number}/exports.tar.xz", tmp_path, filter="data")
    answers = json.loads((tmp_path / "answers.json").read_text())
    assert answers.keys() == cases
    for case, (rows, expected) in answers.items():
        server.ok("POST", f"/v1/models/{name}/import", content=(tmp_path / f"{case}.zip").read_bytes())
        found = server.ok("POST", f"/v1/models/{name}/predict", files={"file": (rows, (tmp_path / rows).read_bytes())})
        assert found["predictions"] == pytest.approx(expected, rel=1e-5, abs=1e-6)
