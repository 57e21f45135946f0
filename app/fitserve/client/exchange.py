"""One request and its retries, written without I/O so that the sync and the async client share it.

A flow yields a request to be sent, or seconds to be slept, and is sent the response.
"""

import sys
import traceback
import warnings
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from fitserve.client.payloads import Payload, query_of
from fitserve.client.progress import Display

Result = TypeVar("Result")
Flow = Generator[httpx.Request | float, Any, Result]

_RETRIED = (429, 502, 503, 504)
_LONGEST_QUERY = 6000


class FitserveError(Exception):
    """A problem from the server, or `unreachable` if there was no answer."""

    def __init__(
        self, code: str, detail: str, status: int | None = None, column: str | None = None, row: int | None = None
    ) -> None:
        super().__init__(code, detail)
        self.code, self.detail, self.status, self.column, self.row = code, detail, status, column, row

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"

    @classmethod
    def of(cls, problem: dict[str, Any]) -> "FitserveError":
        return cls(problem["code"], problem["detail"], problem.get("status"), problem.get("column"), problem.get("row"))


class FitserveWarning(UserWarning):
    """Something was dropped, filled or chosen."""

    def __init__(self, detail: str, code: str = "", column: str | None = None) -> None:
        super().__init__(detail)
        self.detail, self.code, self.column = detail, code, column


def warn_of(notices: list[dict[str, Any]]) -> None:
    """Each points at the first line outside this package, which is the caller's."""
    frames = enumerate(traceback.walk_stack(sys._getframe()), 1) if notices else ()
    level = next((level for level, (frame, _) in frames if frame.f_globals.get("__package__") != __package__), 1)
    for notice in notices:
        warnings.warn(FitserveWarning(notice["detail"], notice["code"], notice.get("column")), stacklevel=level)


class _Upload(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, payload: Payload, display: Display) -> None:
        self._payload, self._display = payload, display

    def __iter__(self) -> Iterator[bytes]:
        sent, size = 0, self._payload.size
        for piece in self._payload.pieces():
            yield piece
            sent += len(piece)
            self._display.show("Uploading" if sent < size else "Reading", sent / size if sent < size else None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self:
            yield piece


@dataclass(frozen=True)
class Exchange:
    http: httpx.Client | httpx.AsyncClient
    retries: int
    display: Display

    def call(
        self,
        method: str,
        path: str,
        payload: Payload | None = None,
        fields: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        repeatable: bool = True,
    ) -> Flow[httpx.Response]:
        """A request that is not `repeatable` is sent again only if it surely had no effect."""
        for attempt in range(self.retries + 1):
            pause, last = 0.2 * 2**attempt, attempt == self.retries
            try:
                response: httpx.Response = yield self._request(
                    method, path, payload, query_of(fields or {}), headers or {}
                )
            except httpx.TransportError as error:
                if last or not (repeatable or isinstance(error, httpx.ConnectError)):
                    advice = "Start one with `fitserve serve`, or point FITSERVE_URL at yours."
                    raise FitserveError(
                        "unreachable", f"No fitserve answers at {self.http.base_url}. {advice}"
                    ) from error
            else:
                if response.is_success:
                    return response
                if last or response.status_code not in (_RETRIED if repeatable else (429,)):
                    raise _error_of(response)
                stated = response.headers.get("retry-after", "")
                pause = min(int(stated), 30) if stated.isdecimal() else pause
            yield float(pause)
        raise AssertionError("The last attempt returns or raises.")

    def _request(
        self, method: str, path: str, payload: Payload | None, query: dict[str, str], headers: dict[str, str]
    ) -> httpx.Request:
        url = httpx.URL(path).copy_merge_params(query if payload is None else {})
        if payload is None:
            return self.http.build_request(method, url, headers=headers)
        if len(str(httpx.QueryParams(query))) > _LONGEST_QUERY:  # A form has room for any number of features.
            file = "data", b"".join(payload.pieces()), payload.media_type
            return self.http.build_request(method, url, data=query, files={"file": file}, headers=headers)
        headers = headers | {"Content-Type": payload.media_type, "Content-Length": str(payload.size)}
        request = self.http.build_request(method, url.copy_merge_params(query), headers=headers)
        return httpx.Request(
            method,
            request.url,
            headers=request.headers,
            stream=_Upload(payload, self.display),
            extensions=request.extensions,
        )


def _error_of(response: httpx.Response) -> FitserveError:
    if response.headers.get("content-type") == "application/problem+json":
        return FitserveError.of(response.json())
    return FitserveError(
        "http_error", f"{response.url} answered {response.status_code}; is it a fitserve?", response.status_code
    )
