"""Load from wrk."""

import re
import subprocess
import sys
from pathlib import Path

SCRIPT = """wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer %s"
wrk.body = io.open("%s"):read("*a")
"""
UNITS = {"us": 1e-3, "ms": 1, "s": 1e3}


def wrk(url, body, folder, connections=16, seconds=3, key=""):
    """Requests a second, and the 99th percentile in milliseconds."""
    (folder / "body.json").write_bytes(body)
    (folder / "post.lua").write_text(SCRIPT % (key, folder / "body.json"))
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--latency",
        "--timeout=30s",
        "-s",
        folder / "post.lua",
        str(url),
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report and "Socket errors" not in report, report
    slow, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1]), float(slow) * UNITS[unit]


def in_turns(urls, body, folder, **options):
    """Each server's best of three, taken in turns so that both meet the same machine."""
    rounds = [[wrk(url, body, folder, **options)[0] for url in urls] for _ in range(3)]
    return [max(rates) for rates in zip(*rounds, strict=True)]


def uvicorn(module, port):
    tuned = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--loop=uvloop", "--http=httptools"]
    return [
        sys.executable,
        "-m",
        "uvicorn",
        f"{module}:app",
        f"--port={port}",
        f"--app-dir={Path(__file__).parent}",
        *tuned,
    ]
