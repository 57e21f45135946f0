"""An API with no workers of its own, and workers that a test starts and kills."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

from postgres import Postgres
from serving import ROOT, Server, environment, eventually


class Cluster:
    def __init__(self, folder, database):
        self.folder, self.database, self.workers = folder, database, []
        self.settings = {"queue_url": database.url} if database else {}
        self.start_api()

    def start_api(self):
        self.api = Server(self.folder / "models", workers=0, **self.settings).__enter__()

    def have_workers(self, count, gpu="", **settings):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        env = environment(models=self.folder / "models", **self.settings | settings) | {"PRETEND_GPU": gpu}
        with (self.folder / "log").open("a") as log:
            self.workers += [
                subprocess.Popen([sys.executable, ROOT / "tests/faulty_worker.py"], env=env, stderr=log)
                for _ in range(count - len(self.workers))
            ]

    def ready_workers(self):
        return self.api.ok("GET", "/health/ready")["workers"]

    def kill_workers(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def runs(self, seed):
        notes = self.folder / "faults"
        return notes.read_text().split().count(str(seed)) if notes.exists() else 0

    def ended(self, job, workers=1):
        def look():
            self.have_workers(workers)
            found = self.api.job(job, wait=0.5)
            return found["status"] not in ("queued", "running") and found

        return eventually(look, seconds=90)

    def running(self, name, *body):
        """Starts a job, and waits until it shows progress."""
        job = self.api.start(name, *body)
        eventually(lambda: "place" not in (self.api.job(job)["progress"] or {"place": 0}))
        return job

    def cancel(self, job):
        return self.api.ok("POST", f"/v1/jobs/{job}/cancel")

    def versions(self, name):
        """Lists those that are served, which must be all that are on disk."""
        found = self.api.http.get(f"/v1/models/{name}/versions").json().get("items", [])
        on_disk = {path.parent.name for path in (self.folder / "models" / name).glob("*/model.json")}
        assert on_disk == {str(each["version"]) for each in found}
        return [each["version"] for each in found]


@contextmanager
def cluster_on(database, folder):
    with ExitStack() as stack:
        running = Cluster(folder, stack.enter_context(Postgres()) if database == "postgres" else None)
        stack.callback(lambda: running.api.__exit__())
        stack.callback(running.kill_workers)
        yield running
