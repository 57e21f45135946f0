"""Post a table, get back a served, versioned model."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fitserve.client import AsyncClient, Client, FitserveError, FitserveWarning

__all__ = ["AsyncClient", "Client", "FitserveError", "FitserveWarning"]


def __getattr__(name: str) -> Any:
    """The client is imported on first use, so that the command line starts without it."""
    if name not in __all__:
        raise AttributeError(name)
    from fitserve import client

    return getattr(client, name)
