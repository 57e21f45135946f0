"""Clients that speak HTTP in their own ways."""

import json
import signal
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from serving import Server, eventually, problem

ROWS = json.dumps({"rows": [{"x": 4}]}).encode()


def exchange(server, *pieces):
    """The head and the body of what comes back before the server hangs up."""
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 20) as connection:
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.02)
        return connection.makefile("rb").read().split(b"\r\n\r\n", 1)


def head(name, more, version=b"1.1", query=b""):
    lines = b"POST /v1/models/%b/predict%b HTTP/%b\r\nHost: localhost\r\nContent-Length: %d\r\n%b\r\n"
    return lines % (name.encode(), query, version, len(ROWS), more)


@pytest.mark.parametrize("apart", [False, True])
def test_an_offer_to_upgrade_does_not_lose_the_body(server, name, apart):
    server.fit(name)
    start = head(name, b"Connection: Upgrade, close\r\nUpgrade: h2c\r\n")
    _, body = exchange(server, *([start, ROWS] if apart else [start + ROWS]))
    assert json.loads(body)["predictions"] == [pytest.approx(9)]


def test_http_1_0_gets_no_chunks(server, name):
    server.fit(name)
    _, body = exchange(server, head(name, b"", b"1.0", b"?keep=x") + ROWS)
    assert json.loads(body)["kept"] == {"x": [4]}


def test_endless_headers_are_refused(server):
    start, body = exchange(server, b"GET /health/live HTTP/1.1\r\n", *[b"X-Long: %b\r\n" % (b"a" * 50_000)] * 3)
    assert start.startswith(b"HTTP/1.1 400") and b"headers" in body


def test_an_early_refusal_reaches_a_client_that_is_still_sending(server):
    request = urllib.request.Request(f"{server.url}/v1/models/m/fit?wait=-1", b" " * 30_000_000)
    with pytest.raises(urllib.error.HTTPError, match="422"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20)


def test_a_wait_ends_with_its_client_or_its_server(tmp_path):
    """The folder's name would mean something else in a database URL."""
    with Server(tmp_path / "a?b%41", workers=0, max_requests=3) as server, ThreadPoolExecutor() as pool:
        path = f"/v1/jobs/{server.start('waiting')}?wait=60"
        assert [each.name for each in tmp_path.iterdir()] == ["a?b%41"]
        for _ in range(4):
            with pytest.raises(httpx.ReadTimeout):
                server.http.get(path, timeout=0.2)
        waiting = pool.submit(server.http.get, path)
        eventually(lambda: "fitserve_requests_in_flight 2.0" in server.http.get("/metrics").text)
        server.process.send_signal(signal.SIGTERM)
        problem(waiting.result(), 503, "unavailable")


def connected(server, start):
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port), 20)
    connection.sendall(start)
    return connection


def test_what_stalls_is_closed_and_what_is_merely_slow_is_not(server, name):
    server.fit(name)
    with Server(server.store, workers=0, stall_seconds=1) as api:
        start = head(name, b"Connection: close\r\n")
        silent, in_head, in_body, slow = (connected(api, each) for each in (b"", start[:9], start + b"{", start))
        for byte in ROWS:
            slow.sendall(bytes([byte]))
            time.sleep(0.12)
        assert slow.recv(99).startswith(b"HTTP/1.1 200") and silent.recv(99) == b""
        for connection in (in_head, in_body):
            assert json.loads(connection.makefile("rb").read().split(b"\r\n\r\n")[1])["code"] == "request_stalled"
        body = json.dumps({"columns": {"x": [0.1] * 1_500_000}}).encode()
        deaf = connected(api, start.replace(b": %d" % len(ROWS), b": %d" % len(body)) + body)
        assert deaf.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: api.metric("requests_in_flight") == 1, seconds=10)


def test_stalled_requests_do_not_lock_others_out(tmp_path):
    with Server(tmp_path, workers=0, max_requests=20) as api:
        stalled = [connected(api, head("m", b"") + b"{") for _ in range(25)]
        time.sleep(1)  # They take every place before another request can.
        eventually(lambda: api.http.get("/v1/models").is_success, seconds=8)
        assert {each.recv(12) for each in stalled[:10]} == {b"HTTP/1.1 408"}


@pytest.mark.parametrize(
    ("accept", "media_type", "start"),
    [
        ("text/csv;q=0.2, application/json", "application/json", b"{"),
        ("application/json;q=0.5, text/csv", "text/csv", b'"x","prediction"'),
        ("text/csv;q=0, */*", "application/json", b"{"),
        ("text/csv, application/json", "text/csv", b'"x",'),
        ("application/json, text/plain, */*", "application/json", b"{"),
        ("nonsense;;", "application/json", b"{"),
        ("text/tab-separated-values", "text/tab-separated-values", b'"x"\t"prediction"'),
        ("application/vnd.apache.arrow.file", "application/vnd.apache.arrow.file", b"ARROW1"),
    ],
)
def test_a_reply_is_what_accept_asks_for_and_has_a_date(server, accept, media_type, start):
    server.fit("accepting")
    reply = server.http.post("/v1/models/accepting/predict?keep=x", content=ROWS, headers={"Accept": accept})
    assert reply.headers["content-type"].startswith(media_type) and reply.content.startswith(start)
    assert reply.headers["date"].endswith("GMT")
