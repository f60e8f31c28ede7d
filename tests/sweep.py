"""The `full_sweep` marker, for the cases that only CI has time for. `FULL_SWEEP=1` runs them.

This is a pytest plugin, so that `prove` can load it without the rest of `conftest.py`.
"""

import os

import pytest

FULL_SWEEP = bool(os.environ.get("FULL_SWEEP"))


def sampled(cases, every):
    """`cases` as parameters, of which a short run takes one in `every`."""
    return [
        pytest.param(*_values(case), marks=[pytest.mark.full_sweep] if index % every else [])
        for index, case in enumerate(cases)
    ]


def swept(cases):
    """`cases` as parameters, of which a short run takes none."""
    return [pytest.param(*_values(case), marks=pytest.mark.full_sweep) for case in cases]


def _values(case):
    return case if type(case) is tuple else (case,)


def pytest_configure(config):
    config.addinivalue_line("markers", "full_sweep: runs only when FULL_SWEEP is set")


def pytest_collection_modifyitems(config, items):
    if not FULL_SWEEP:
        config.hook.pytest_deselected(items=[item for item in items if _is_marked(item)])
        items[:] = [item for item in items if not _is_marked(item)]


def _is_marked(item):
    return item.get_closest_marker("full_sweep") is not None
