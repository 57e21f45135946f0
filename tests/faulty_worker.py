"""A real worker, in which a fit's seed chooses a fault: 101 dies, 102 hangs, 103 dies once in mid-write.

With --device=cuda it pretends to have a GPU.
"""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from fitserve.cli import app
from fitserve.jobs import runner
from fitserve.store import model_files

train, write_version = runner.train, model_files.write_version
notes = Path(os.environ["FITSERVE_MODELS"]).parent / "faults"


def note(seed):
    with notes.open("a") as file:
        file.write(f"{seed}\n")
    return notes.read_text().split().count(str(seed))


def die_in_mid_write(*arguments):
    write_version(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)


def faulty(table, spec, run):
    times, run = note(spec.seed), replace(run, device=torch.device("cpu"))
    if spec.seed == 101:
        os.kill(os.getpid(), signal.SIGKILL)
    if spec.seed == 102:
        time.sleep(1000)
    model_files.write_version = die_in_mid_write if (spec.seed, times) == (103, 1) else write_version
    return train(table, spec, run)


runner.train = faulty
torch.cuda.is_available = lambda: "--device=cuda" in sys.argv
app(["worker", *sys.argv[1:]])
