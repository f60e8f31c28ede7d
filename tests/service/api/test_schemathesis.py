"""Requests drawn from the OpenAPI document, valid and not, by a tool that knows nothing of us."""

import os
import shutil
import subprocess

import pytest

from tests.callers import logged
from tests.servers import Server

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.mark.full_sweep
def test_there_is_no_500_no_hang_and_no_reply_outside_its_schema(tmp_path):
    program = shutil.which("schemathesis") or pytest.skip("needs schemathesis")
    options = {
        "checks": ",".join(CHECKS),
        "phases": "examples,fuzzing",
        "max-examples": os.environ.get("FUZZ_ROUNDS", "5"),
        "seed": 1,
        "generation-database": "none",
        "suppress-health-check": "all",
        "request-timeout": 60,
        "header": "Authorization: Bearer key",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    with Server("--api-key=key", "--max-memory=64MiB", "--device=cpu") as server:
        command = [program, "run", f"{server.url}/openapi.json", *flags]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert logged(server, status=200, method="POST")
        assert "Traceback" not in server.log
