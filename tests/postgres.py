"""A real PostgreSQL server of the tests' own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from serving import free_port

_FOUND = shutil.which("pg_ctl") or next(iter(sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))), None)
needs_postgres = pytest.mark.skipif(_FOUND is None, reason="needs PostgreSQL")


class Postgres:
    def __init__(self, user="tester", password="secret"):
        self.port, self._folder = free_port(), Path(tempfile.mkdtemp())
        self.url = f"postgresql://{user}:{password}@127.0.0.1:{self.port}/postgres"
        self._as = {"user": "postgres"} if os.geteuid() == 0 else {}  # It will not run as root.
        (self._folder / "password").write_text(password)
        if self._as:
            shutil.chown(self._folder, "postgres")
        self._run("initdb", f"--username={user}", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--log=log", f"--options=-p {self.port} -h 127.0.0.1 -k '' -F")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def paused(self):
        main = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        main.suspend()
        for process in (processes := main.children()):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        try:
            yield
        finally:
            for process in (*processes, main):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _run(self, program, *arguments):
        command = [Path(_FOUND).resolve().parent / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._as)
