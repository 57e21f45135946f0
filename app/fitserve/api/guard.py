"""Who may call."""

import base64
import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from fitserve.errors import Forbidden, Unauthorized
from fitserve.settings import Settings

_OPEN = ("/health/", "/v2/health/", "/docs", "/openapi.json")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._full, self._predict = (key.encode() if key else None for key in settings.read_keys())

    def admit(self, method: str, path: str, headers: dict[bytes, bytes], predicts: bool) -> bool:
        """Whether the caller may do more than predict."""
        if self._full is None and self._predict is None:
            if not _is_local(headers.get(b"host", b"localhost"), headers.get(b"origin")):
                raise Forbidden(
                    "With no key set, fitserve answers only as localhost; set FITSERVE_API_KEY to serve others."
                )
            return True
        if path.startswith(_OPEN):
            return True
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        # A browser asks for Basic credentials and then adds them to any site's requests, so those may only read.
        given = given.strip() if scheme.lower() == b"bearer" else _password(given) if method == "GET" else b""
        if self._full is not None and hmac.compare_digest(given, self._full):
            return True
        if self._predict is None or not hmac.compare_digest(given, self._predict):
            raise Unauthorized("Send a valid key as Authorization: Bearer <key>.")
        if not predicts:
            raise Forbidden("This key may only predict; use FITSERVE_API_KEY.")
        return False


def _password(credentials: bytes) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


@lru_cache(maxsize=64)
def _is_local(host: bytes, origin: bytes | None) -> bool:
    """Keeps out the web pages that a user visits, whether they call across origins or rebind their own name."""
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname) and (
            origin is None or urlsplit(origin).netloc == host
        )
    except ValueError:
        return False
