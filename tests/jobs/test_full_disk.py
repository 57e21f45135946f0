"""A store on a real disk of 16 MB, which is mounted where the server alone can see it."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from serving import LINE, Server, eventually

UNSHARE = ["unshare", "--map-root-user", "--mount"]
can_mount = shutil.which("unshare") and not subprocess.run([*UNSHARE, "true"], capture_output=True).returncode


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.mark.skipif(not can_mount, reason="needs a mount namespace")
def test_jobs_outlast_a_full_disk_and_models_can_be_deleted_on_it(tmp_path):
    prefix = [*UNSHARE, "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"', tmp_path]
    with Server(tmp_path, prefix) as server:
        filler = Path(f"/proc/{server.process.pid}/root{tmp_path}/filler")
        server.fit("old")
        server.ok("PUT", "/v1/models/old/aliases/live", json={"version": 1})
        timed = LINE | {"estimator": {"kind": "mlp", "epochs": 100_000, "max_seconds": 1}}
        jobs = [
            server.start("new", timed),
            server.ok("POST", "/v1/evaluations?wait=0", json=timed | {"method": "cross_validation", "folds": 2})["id"],
        ]
        eventually(lambda: all("epoch" in (server.job(job)["progress"] or {}) for job in jobs))
        fill(filler)
        assert [server.job(job, wait=2)["status"] for job in jobs] == ["running"] * 2
        assert server.predict("old", rows=[{"x": 1}])["predictions"] == pytest.approx([3])
        for path in ("/v1/models/old/aliases/live", "/v1/models/old"):
            fill(filler)
            server.ok("DELETE", path)
        filler.unlink()
        assert [server.job(job, wait=30)["status"] for job in jobs] == ["succeeded"] * 2
        assert [each["name"] for each in server.ok("GET", "/v1/models")["items"]] == ["new"]
