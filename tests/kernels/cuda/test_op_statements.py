"""What `tests/ops` states of each op on the CPU holds for the CUDA back end too.

Those tests compile their kernels one by one, so they are part of the full sweep only.
"""

import importlib

import pytest

pytestmark = pytest.mark.full_sweep

MODULES = [
    "accuracy",
    "along_axes",
    "companions",
    "cumprod",
    "divide",
    "finite_differences",
    "functions",
    "indexing",
    "pow",
    "roll",
    "sgn",
    "whole_range",
]


@pytest.fixture
def cpu(target):
    """The name under which those tests ask for their target."""
    return target


for _name in MODULES:
    for _key, _value in vars(importlib.import_module(f"tests.ops.test_{_name}")).items():
        if _key.startswith("test_"):
            globals()[f"test_{_name}_{_key.removeprefix('test_')}"] = _value
        elif not _key.startswith("_") and _key not in globals():
            globals()[_key] = _value  # its fixtures are among these
