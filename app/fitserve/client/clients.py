"""The sync and the async client: two ways to drive the same flows."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import httpx

from fitserve.client import calls
from fitserve.client.exchange import Exchange, Flow, Result
from fitserve.client.progress import Display

Arguments = ParamSpec("Arguments")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"


class _Call(Generic[Arguments, Result]):
    """A flow as a method: plain on a Client, and awaitable on an AsyncClient."""

    def __init__(self, flow: Callable[Concatenate[Exchange, Arguments], Flow[Result]]) -> None:
        self._flow = flow

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        @wraps(self._flow)
        def method(*arguments: Any, **options: Any) -> Any:
            via = Exchange(client._http, client._retries, Display(client._progress))
            return client._drive(self._flow(via, *arguments, **options), via.display)

        return method


class _Calls(Generic[Http]):
    _http_type: type[Http]

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 3,
        progress: bool | None = None,
    ) -> None:
        """By default from FITSERVE_URL, and FITSERVE_API_KEY or FITSERVE_PREDICT_KEY. Progress shows on a terminal."""
        url = url or os.environ.get("FITSERVE_URL") or DEFAULT_URL
        key = key or os.environ.get("FITSERVE_API_KEY") or os.environ.get("FITSERVE_PREDICT_KEY")
        base = httpx.URL(url if "://" in url else f"http://{url}")
        self._http: Http = self._http_type(
            base_url=base,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=5),
            trust_env=base.host
            not in ("127.0.0.1", "localhost", "::1"),  # A proxy cannot reach this machine's loopback.
        )
        self._retries = retries
        self._progress = (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress

    fit = _Call(calls.fit)
    start_fit = _Call(calls.start_fit)
    evaluate = _Call(calls.evaluate)
    predict = _Call(calls.predict)
    predict_file = _Call(calls.predict_file)
    score = _Call(calls.score)
    explain = _Call(calls.explain)
    summary = _Call(calls.summary)
    relativities = _Call(calls.relativities)
    report = _Call(calls.report)
    model = _Call(calls.model)
    models = _Call(calls.models)
    versions = _Call(calls.versions)
    delete = _Call(calls.delete)
    repair = _Call(calls.repair)
    aliases = _Call(calls.aliases)
    set_alias = _Call(calls.set_alias)
    delete_alias = _Call(calls.delete_alias)
    upload = _Call(calls.upload)
    delete_dataset = _Call(calls.delete_dataset)
    jobs = _Call(calls.jobs)
    job = _Call(calls.job)
    wait = _Call(calls.wait)
    cancel = _Call(calls.cancel)
    export_model = _Call(calls.export_model)
    import_model = _Call(calls.import_model)


class Client(_Calls[httpx.Client]):
    _http_type = httpx.Client

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drive(self, flow: Flow[Result], display: Display) -> Result:
        with closing(display):
            answer: Any = None
            while not isinstance(step := _advanced(flow, answer), StopIteration):
                try:
                    if isinstance(step, float):
                        time.sleep(step)
                    answer = None if isinstance(step, float) else self._http.send(step)
                except httpx.TransportError as error:
                    answer = error
            return step.value


class AsyncClient(_Calls[httpx.AsyncClient]):
    _http_type = httpx.AsyncClient

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _drive(self, flow: Flow[Result], display: Display) -> Result:
        with closing(display):
            answer: Any = None
            while not isinstance(step := _advanced(flow, answer), StopIteration):
                try:
                    answer = await (asyncio.sleep(step) if isinstance(step, float) else self._http.send(step))
                except httpx.TransportError as error:
                    answer = error
            return step.value


def _advanced(flow: Flow[Any], answer: Any) -> Any:
    """The flow's next step, or its StopIteration."""
    try:
        return flow.throw(answer) if isinstance(answer, Exception) else flow.send(answer)
    except StopIteration as end:
        return end
