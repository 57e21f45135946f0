import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from serving import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.setpriority(
    os.PRIO_PROCESS, 0, max(os.nice(0), 10)
)  # As workers are, or a busy test would starve the fits of another.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of processes would each compile the source.
os.environ["OMP_NUM_THREADS"] = "1"  # Test files run side by side, and threads would only spin for one another.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def name(request):
    """A model name of this test's own."""
    return "".join(letter if letter.isalnum() else "-" for letter in request.node.name.lower())[:64]
