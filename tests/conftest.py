import pytest
import torch
from hypothesis import HealthCheck, settings

from serving import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # Test files run side by side.


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def name(request):
    """A model name of this test's own."""
    return "".join(letter if letter.isalnum() else "-" for letter in request.node.name.lower())[:64]
