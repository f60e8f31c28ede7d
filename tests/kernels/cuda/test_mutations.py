"""The emulation notices a broken kernel. Each mutant is one edit of the real source."""

import numpy as np
import pytest

from opwire_core.errors import OpwireError
from opwire_kernels.cuda import kernel_for, sources
from tests.kernels.cuda.targets import EmulatedTarget

X = np.random.default_rng(0).choice(np.float32([-1, 1, -1, 1, 2, 0.5]), (2, 4501))


def cumprod(target):
    return np.array_equal(target.run("cumprod", X, dim=1), np.cumprod(X, 1, float).astype("f4"))


def roll(target):
    return np.array_equal(target.run("roll", X, shifts=3, axis=1), np.roll(X, 3, 1))


def add(target):
    return np.array_equal(target.run("add", X, X[0]), X + X[0])


MUTANTS = {
    "no barrier in staging": (cumprod, "team.cuh", "__syncthreads();  // the tile is", "//"),
    "no barrier in a scan": (cumprod, "team.cuh", "__syncthreads();  // the totals are w", "//"),
    "a shuffle that a lane skips": (cumprod, "team.cuh", "= own.from((lane - sign * d",
                                    "= !lane ? own : own.from((lane - sign * d"),
    "a wrong lane": (cumprod, "team.cuh", "place >= distance", "place > distance"),
    "a run that is too long": (roll, "roll.cu", "run >= lanes", "run >= lanes - 1"),
    "a write past the end": (add, "indexing.cuh", "first + N <= size", "first < size"),
    "a misaligned load": (add, "indexing.cuh", "aligned(data + first, sizeof(Wide<T>));",
                          "aligned(data + first + (first == 4), sizeof(Wide<T>));"),
}  # fmt: skip


def forget_sources():
    sources.instantiate.cache_clear()
    kernel_for.cache_clear()


@pytest.mark.parametrize("mutant", MUTANTS)
def test_a_mutant_is_caught(monkeypatch, request, small_machine, mutant):
    is_right, file, old, new = MUTANTS[mutant]
    assert is_right(EmulatedTarget())

    files = sources.files_by_name()
    assert files[file].count(old) == 1
    monkeypatch.setitem(files, file, files[file].replace(old, new))
    forget_sources()
    request.addfinalizer(forget_sources)
    target = EmulatedTarget()
    try:
        caught = not is_right(target)
    except OpwireError:
        caught = target.machine.failure is not None
    assert caught
