import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A PEM file with a certificate for 127.0.0.1, and its key."""
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "-"
    path.write_bytes(subprocess.check_output([openssl, *request.split(), *names]))
    return path
