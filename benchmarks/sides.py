"""fitserve and its peers, called in the same ways."""

import http.client
import os
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlencode

import numpy as np
import orjson
import pyarrow as pa

from fitserve import Client
from fitserve.client.payloads import query_of
from formats import ARROW, CSV, JSON, PARQUET, read, written
from harness import free_port, listening, service
from load import uvicorn

MEDIA_TYPES = {"Parquet": PARQUET, "CSV": CSV, "JSON": JSON}
WORKER_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}  # For the peers too.


def prepared(table, interface):
    """What a caller holds before the clock starts."""
    return table.to_pandas() if interface == "Client" else written(table, MEDIA_TYPES[interface])


def outputs_in(reply, media_type):
    """Probabilities, if there are any."""
    if media_type == JSON:
        reply = orjson.loads(reply)
        return np.array(reply.get("probabilities") or reply["predictions"])
    prediction, *shares = (column.to_numpy() for column in read(reply, media_type).columns)
    return np.array(shares).T if shares else prediction


class Side:
    """`fit`, `predict` and `score` take an interface and what was `prepared` for it."""

    prefix = ""

    def __init__(self, connection, process):
        self._connection, self.process, self._answered = connection, process, time.monotonic()

    def send(self, route, media_type, body, fields=None):
        """Through http.client, which costs a tenth of what httpx does."""
        path = f"{self.prefix}/{route}" + (f"?{urlencode(query_of(fields))}" if fields else "")
        if time.monotonic() - self._answered > 60:  # The server will have closed it. The next request opens another.
            self._connection.close()
        self._connection.request("POST", path, body, {"Content-Type": media_type, "Accept": media_type})
        content = (reply := self._connection.getresponse()).read()
        self._answered = time.monotonic()
        assert reply.status in (200, 201), content[:500]
        return content

    def call(self, route, interface, data, fields=None):
        if interface == "Client":
            return self.by_client(route, data, fields or {})
        return self.send(route, MEDIA_TYPES[interface], data, fields)

    def answer(self, route, interface, reply):
        """Outputs, or metrics."""
        if interface == "Client":
            return reply
        return outputs_in(reply, MEDIA_TYPES[interface]) if route == "predict" else orjson.loads(reply)["metrics"]

    def outputs(self, table):
        return outputs_in(self.send("predict", PARQUET, written(table, PARQUET)), PARQUET)


class Ours(Side):
    def __init__(self, connection, running, client, name="timed"):
        super().__init__(connection, running.process)
        self.upload, self._client = running.upload, client
        self._name, self.prefix = name, f"/v1/models/{name}"

    def by_client(self, route, frame, fields):
        reply = getattr(self._client, route)(
            self._name, frame, **{key: fields[key] for key in fields.keys() - {"wait"}}
        )
        if route == "predict":
            return reply.predictions if reply.probabilities is None else reply.probabilities
        return reply["metrics"]


class Theirs(Side):
    def __init__(self, connection, process, client):
        super().__init__(connection, process)
        self._client = client

    def by_client(self, route, frame, fields):
        """A data frame as Arrow, through httpx."""
        body = written(pa.Table.from_pandas(frame), ARROW)
        reply = self._client.post(f"/{route}", content=body, params=fields, headers={"Content-Type": ARROW})
        if route == "predict":
            return outputs_in(reply.raise_for_status().content, ARROW)
        return reply.raise_for_status().json()["metrics"] if route == "score" else reply.raise_for_status()


def connection_to(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port))


@contextmanager
def our_side(running, name="timed"):
    url = running.http.base_url
    with connection_to(url.port) as connection, Client(str(url), progress=False) as client:
        yield Ours(connection, running, client, name)


@contextmanager
def both_sides():
    port = free_port()
    with ExitStack() as stack:
        enter = stack.enter_context
        command = [*uvicorn("peer_app", port), "--timeout-keep-alive=3600"]
        peer, process = enter(listening(command, port, "/docs", os.environ | WORKER_ALLOCATOR))
        yield enter(our_side(enter(service()))), Theirs(enter(connection_to(port)), process, peer)
