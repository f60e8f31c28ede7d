"""Real server processes on loopback."""

import os
import re
import subprocess
import sys
import tempfile

import httpx


def clean_environment(**variables):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("OPWIRE_")
    }
    return {**inherited, **variables}


class Server:
    """`opwire serve` on a free port, for the length of a `with` block."""

    def __init__(
        self, *flags, command=(sys.executable, "-m", "opwire_cli"), cwd=None, log=None, **env
    ):
        self._command, self._cwd, self._env = [*command, "serve", *flags], cwd, env
        self._stderr, self.port = log, 0

    def start(self):
        """Start, on the same port as before if there was a before."""
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*self._command, "--port", str(self.port)],
            stdout=subprocess.PIPE,
            stderr=self._stderr or self._log,
            text=True,
            cwd=self._cwd,
            env=clean_environment(**self._env),
        )
        self.banner = self.process.stdout.readline()
        found = re.search(r"http://\S+:(\d+)", self.banner)
        assert found, f"the server did not start: {self.banner}{self.log}"
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"
        httpx.get(f"{self.url}/healthz", timeout=60, verify=False).raise_for_status()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    @property
    def log(self):
        """What it has written to standard error."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        self._log.close()
