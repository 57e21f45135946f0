import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from fitserve.api.problems import STATUSES
from fitserve.data.types import ColumnType
from fitserve.estimators.registry import ESTIMATORS
from fitserve.evaluation.spec import EvaluationSpec
from fitserve.model.answers import PredictOptions
from fitserve.notices import NoticeCode
from fitserve.settings import Settings
from serving import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_docs_name_every_setting_option_and_code():
    text = "\n".join(page.read_text() for page in PAGES)
    options = [
        option
        for kind in (*ESTIMATORS.values(), EvaluationSpec, PredictOptions, ColumnType)
        for option in kind.model_fields
    ]
    settings = [f"FITSERVE_{setting.upper()}" for setting in Settings.model_fields]
    names = {*ESTIMATORS, *options, *settings, *STATUSES, *get_args(NoticeCode)}
    assert not {name for name in names if f"`{name}`" not in text}


def run(command, server, folder):
    env = environment(url=server.url) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, (command, ran.stdout, ran.stderr)
    return ran.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_succeed(server, page, tmp_path):
    """Blocks marked sh or python are run. Those that start a server or a container are marked console."""
    text = page.read_text()
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        script = re.sub(
            r"(http://)?127.0.0.1:8000", lambda found: server.url.removeprefix("" if found[1] else "http://"), block
        )
        script = script.replace("curl ", "curl -sS --fail-with-body ")
        run(["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", script], server, tmp_path)


@pytest.mark.parametrize(
    ("example", "prints"),
    [
        ("churn", r"Held-out AUC: 0\.8"),
        ("claims", r"area=city +× 1\.[456]"),
        ("spam", r"is spam.*\n.*is ham"),
        ("digits", r"new pictures: (0\.[89]|1\.0)"),
        ("translation", r"new sentences: ([89]\d|100)"),
    ],
)
def test_the_examples_run(server, example, prints):
    assert re.search(prints, run([sys.executable, f"examples/{example}.py"], server, ROOT))
