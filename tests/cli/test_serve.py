"""The help of `opwire serve`."""

import subprocess
import sys

from tests.servers import clean_environment

HELP = """
import sys
from opwire_service import defaults
defaults.MAX_QUEUE, defaults.STORE_TTL, defaults.TIMEOUT, defaults.MAX_BODY_GIB = 71, 72, 73, 74
defaults.MEMORY_DIVISORS.update(max_body=75, max_memory=76, store_size=77)

from opwire_cli import app
app(["serve", "--help"], standalone_mode=False)
slow = {"fastapi", "llvmlite", "mpmath", "opwire_service.settings", "uvicorn"}
assert not slow & sys.modules.keys()

from opwire_service.settings import Settings
given = Settings()
assert (given.max_queue, given.store_ttl, given.timeout) == (71, 72, 73)
assert given.max_body > given.max_memory > given.store_size
"""


def test_the_help_shows_the_defaults_of_the_settings_and_loads_nothing_slow():
    command = sys.executable, "-c", HELP
    text = subprocess.check_output(command, env=clean_environment(COLUMNS="200"), text=True)
    for flag, default in {
        "--max-queue": "default: 71",
        "--store-ttl": "default: 72",
        "--timeout": "default: 73",
        "--max-body": "1/75 of memory, up to 74GiB",
        "--max-memory": "1/76 of memory",
        "--store-size": "1/77 of memory",
    }.items():
        assert default in next(line for line in text.splitlines() if flag in line)
