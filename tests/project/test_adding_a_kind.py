"""Follows the architecture page's steps on a copy of the package, and runs the contract on the new kind."""

import re
import shutil
import subprocess
import sys

from serving import ROOT, environment


def test_the_documented_steps_add_a_kind_that_meets_the_contract(tmp_path):
    package = shutil.copytree(ROOT / "app/fitserve", tmp_path / "fitserve")
    section = (ROOT / "docs/architecture.md").read_text().partition("## Adding a kind")[2]
    kind, record = re.findall(r"```py\n(.*?)```", section, re.DOTALL)
    (package / "estimators/centroid.py").write_text(kind)
    for file, before, after in (
        (
            "estimators/registry.py",
            "AnyKind = ",
            "from fitserve.estimators.centroid import Centroid\nAnyKind = Centroid | ",
        ),
        ("store/format_4.py", "AnyPredictor = ", f"{record}\nAnyPredictor = Centroid | "),
    ):
        (package / file).write_text((package / file).read_text().replace(before, after, 1))
    command = [sys.executable, "-m", "pytest", "-q", "tests/estimators/test_contract.py", "-k", "centroid"]
    ran = subprocess.run(
        command, cwd=ROOT, env=environment() | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert ran.returncode == 0 and re.search(r"\b([89]|10) passed", ran.stdout), ran.stdout[-3000:]
