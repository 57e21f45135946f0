"""The Python client. It imports neither torch nor the server."""

from fitserve.client.clients import AsyncClient, Client
from fitserve.client.exchange import FitserveError, FitserveWarning

__all__ = ["AsyncClient", "Client", "FitserveError", "FitserveWarning"]
