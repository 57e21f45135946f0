import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace

import httpx
import psycopg
import pytest
import yaml
from numpy.testing import assert_allclose

from fitserve.estimators.registry import ESTIMATORS
from fitserve.jobs.database import open_database
from fitserve.jobs.queue import JobQueue
from fitserve.settings import Settings
from fitserve.store.files import StorePaths
from postgres import Postgres, needs_postgres
from serving import LINE, ROOT, Server, answers, environment, eventually, free_port

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
FITSERVE = Path(sys.executable).parent / "fitserve"


@needs_postgres
def test_the_compose_services_work_together_as_local_processes(tmp_path):
    def local(text):
        return (
            text.replace("/secrets", f"{tmp_path}/secrets")
            .replace("queue:5432", queue)
            .replace("${FITSERVE_PREDICT_KEY:-}", "")
        )

    def start(service):
        own = {name: local(value) for name, value in SERVICES[service].get("environment", {}).items()}
        command = [FITSERVE, *map(local, SERVICES[service]["command"])]
        return subprocess.Popen(
            command, env=environment(models=tmp_path / "models", port=port) | own, stdout=subprocess.PIPE, text=True
        )

    queue, port, database = "", free_port(), SERVICES["queue"]["environment"]
    told, key = start("secrets").communicate()[0], (tmp_path / "secrets/api_key").read_text()
    assert "docker compose exec api cat" in told and key not in told and len(key) > 30
    assert start("secrets").wait() == 0 and (tmp_path / "secrets/api_key").read_text() == key
    with ExitStack() as stack:
        server = stack.enter_context(
            Postgres(database["POSTGRES_USER"], Path(local(database["POSTGRES_PASSWORD_FILE"])).read_text())
        )
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database['POSTGRES_DB']}")
        queue = f"127.0.0.1:{server.port}"
        for process in map(start, ("api", "worker")):
            stack.callback(process.wait)
            stack.callback(process.terminate)
        http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        eventually(lambda: answers(http))
        assert http.post("/v1/models/m/fit", json=LINE).status_code == 401
        assert http.post("/v1/models/m/fit", json=LINE, headers={"Authorization": f"Bearer {key}"}).status_code == 201
    assert SERVICES["api"]["ports"] == ["${FITSERVE_PUBLISH:-127.0.0.1:8000}:8000"] and "ports" not in SERVICES["queue"]


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """A store of format 1, saved as the docs say to back one up."""
    folder = tmp_path_factory.mktemp("restored")
    shutil.unpack_archive(ROOT / "tests/format_1/store.tar.xz", folder, filter="data")
    with Server(folder / "models") as server:
        yield server


def test_models_of_format_1_give_the_answers_they_gave(restored):
    saved = json.loads((ROOT / "tests/format_1/answers.json").read_text())
    assert saved.keys() <= ESTIMATORS.keys() and len(saved) == 13
    for kind, (rows, expected) in saved.items():
        found = restored.predict(f"{kind}@live", columns=rows)
        if kind == "seq2seq":
            assert found["predictions"] == expected
        else:
            assert_allclose(found.get("probabilities", found["predictions"]), expected, rtol=1e-4, atol=1e-6)
        assert restored.http.get(f"/v1/models/{kind}/report").status_code == 200


def test_a_dataset_and_a_queued_job_of_format_1_still_work(restored):
    assert restored.job("queued", wait=60)["result"]["version"] == 1
    assert restored.fit("again", {"dataset": "penguins", "target": "species"})["fit"]["rows"] == 344


def test_a_backup_taken_while_running_restores(restored, tmp_path):
    shutil.copytree(restored.store, tmp_path / "copy", ignore=shutil.ignore_patterns("queue.sqlite*", "tmp"))
    sqlite3.connect(restored.store / ".state/queue.sqlite").backup(
        sqlite3.connect(tmp_path / "copy/.state/queue.sqlite")
    )
    with Server(tmp_path / "copy", workers=0) as copy:
        for path in ("/v1/models", "/v1/datasets", "/v1/jobs/queued"):
            assert copy.ok("GET", path) == restored.ok("GET", path)


def test_old_jobs_and_temporary_files_are_cleared(restored):
    paths = StorePaths(restored.store)
    for name in ("old", "new"):
        (paths.temporary / name).touch()
    os.utime(paths.temporary / "old", (0, 0))
    paths.sweep_temporary()
    assert [path.name for path in paths.temporary.iterdir()] == ["new"]
    queue = JobQueue(open_database(Settings(), paths), paths)
    queue.forget_some_older_than(1)
    assert queue.newest(9, 0)
    queue.forget_some_older_than(0)
    assert not queue.newest(9, 0)


@pytest.mark.parametrize(
    ("system", "gpu", "cpu_build"), [("Linux", "", True), ("Linux", "GPU 0", False), ("Darwin", "", False)]
)
def test_make_takes_the_cpu_build_of_torch_where_cuda_would_serve_nothing(tmp_path, system, gpu, cpu_build):
    for program, says in (("uname", system), ("nvidia-smi", gpu)):
        (tmp_path / program).write_text(f"#!/bin/sh\necho {says}")
        (tmp_path / program).chmod(0o755)
    command = ["make", "--dry-run", "--always-make", "run"]
    plan = subprocess.check_output(command, cwd=ROOT, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True)
    assert ("/whl/cpu torch" in plan) == cpu_build and "--quiet" not in plan


@pytest.mark.parametrize(
    ("python", "system", "machine", "macos", "refusal"),
    [
        ((3, 14), "darwin", "arm64", "14.1", None),
        ((3, 15), "linux", "x86_64", "", "Python 3.11 to 3.14"),
        ((3, 12), "darwin", "x86_64", "15.0", "Apple silicon"),
        ((3, 12), "darwin", "arm64", "13.6", "macOS 14"),
    ],
)
def test_a_platform_without_wheels_is_named_before_the_install(monkeypatch, python, system, machine, macos, refusal):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=refusal) if refusal else nullcontext():
        patch.setitem(sys.modules, "sys", SimpleNamespace(version_info=python, platform=system, exit=sys.exit))
        patch.setattr("platform.machine", lambda: machine)
        patch.setattr("platform.mac_ver", lambda: (macos,))
        exec((ROOT / "scripts/check_platform.py").read_text(), {})
