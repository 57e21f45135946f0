import subprocess
import sys
from pathlib import Path

from fitserve.api.openapi import EXAMPLE_COLUMNS
from serving import Server


def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(tmp_path):
    with Server(tmp_path / "models") as server:
        server.fit("example", {"target": "churned", "columns": EXAMPLE_COLUMNS})
        options = [
            "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
            "--seed=1",
            "--max-examples=40",
            "--phases=examples,fuzzing",
            "--suppress-health-check=all",
        ]
        command = [
            Path(sys.executable).parent / "schemathesis",
            "run",
            f"{server.url}/openapi.json",
            *options,
            "--generation-database=none",
        ]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-6000:]
