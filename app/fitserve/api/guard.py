"""Who may call."""

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from fitserve.errors import Forbidden, Unauthorized
from fitserve.settings import Settings

_OPEN = ("/health/", "/docs", "/openapi.json")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._full, self._predict = (
            key.get_secret_value().encode() if key else None for key in (settings.api_key, settings.predict_key)
        )

    def admit(self, path: str, headers: dict[bytes, bytes], predicts: bool) -> None:
        if self._full is None and self._predict is None:
            if not _is_local(headers.get(b"host", b"localhost"), headers.get(b"origin")):
                raise Forbidden(
                    "With no key set, fitserve answers only as localhost; set FITSERVE_API_KEY to serve others."
                )
            return
        if path.startswith(_OPEN):
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        full, limited = (
            key is not None and hmac.compare_digest(given.strip(), key) and scheme.lower() == b"bearer"
            for key in (self._full, self._predict)
        )
        if not full and not limited:
            raise Unauthorized("Send a valid key as Authorization: Bearer <key>.")
        if not full and not predicts:
            raise Forbidden("This key may only predict; use FITSERVE_API_KEY.")


@lru_cache(maxsize=64)
def _is_local(host: bytes, origin: bytes | None) -> bool:
    """Keeps out the web pages that a user visits, whether they call across origins or rebind their own name."""
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname) and (
            origin is None or urlsplit(origin).netloc == host
        )
    except ValueError:
        return False
