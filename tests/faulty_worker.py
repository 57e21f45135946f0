"""A real worker, in which a fit's seed chooses a fault. PRETEND_GPU gives it a card that `works`, or is `broken`."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

KILLS_WORKER, HANGS, DIES_IN_MID_WRITE, IS_KILLED, CRASHES, SWELLS, HAS_A_BUG = range(101, 108)
PAUSES, PAUSES_IN_PROMOTION, FILLS_GPU, BREAKS_GPU = range(108, 112)


def add_faults():
    import multiprocessing

    import torch

    from fitserve.jobs import job_process, runner
    from fitserve.store import model_files

    train, judge, write_version = runner.train, runner.judge, model_files.write_version
    folder = Path(os.environ["FITSERVE_MODELS"]).parent

    def note(seed):
        with (folder / "faults").open("a") as file:
            file.write(f"{seed}\n")
        return (folder / "faults").read_text().split().count(str(seed))

    def kill_worker():
        os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
        time.sleep(1000)

    def pause():
        while not (folder / "go_on").exists():
            time.sleep(0.01)

    def faulty_train(table, spec, run):
        seed, times = spec.seed, note(spec.seed)
        model_files.write_version, runner.judge = write_version, judge
        if seed == KILLS_WORKER:
            kill_worker()
        if seed == HANGS:
            sum(range(10**13))  # This holds the GIL, so nothing in the process could stop it.
        if seed in (IS_KILLED, CRASHES):
            os.kill(os.getpid(), signal.SIGKILL if seed == IS_KILLED else signal.SIGSEGV)
        if seed == SWELLS:
            held = []
            while len(held) < 100:
                held.append(b"x" * 2**25)
        if seed == HAS_A_BUG:
            raise ZeroDivisionError("the very cause")
        if (seed, times) == (PAUSES, 1):
            pause()
        if (seed, times) == (DIES_IN_MID_WRITE, 1):
            model_files.write_version = lambda *arguments: (write_version(*arguments), kill_worker())
        if seed == PAUSES_IN_PROMOTION:
            runner.judge = lambda *arguments: (pause(), judge(*arguments))[1]
        if run.device.type == "cuda" and seed == FILLS_GPU:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        if run.device.type == "cuda" and seed == BREAKS_GPU:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered\nSearch for it.")
        trained = train(table, spec, replace(run, device=torch.device("cpu")))
        trained.version.fit.device = run.device.type
        return trained

    runner.train, job_process.JobProcess._warm_up = faulty_train, lambda _: None  # These tests fit no blend.
    torch.cuda.is_available = lambda: os.environ.get("PRETEND_GPU") == "broken"
    if os.environ.get("PRETEND_GPU") == "works":
        job_process.gpu_objection = lambda: None


if __name__ == "__main__":
    from fitserve.cli import app

    os.environ["IN_JOB_PROCESS"] = "1"
    app(["worker", *sys.argv[1:]])
elif __name__ == "__mp_main__" and os.environ.pop("IN_JOB_PROCESS", None):
    add_faults()
