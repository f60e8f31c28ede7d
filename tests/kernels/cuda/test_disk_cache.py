"""Compiled kernels are kept on disk where they can be, and nothing fails where they can't."""

import os
import resource
import time

import numpy as np
import pytest

from opwire_kernels import disk_cache
from opwire_kernels.cuda import compiler, sources
from tests.kernels.cuda.emulation.stand_in import Machine, Nvrtc
from tests.kernels.cuda.targets import EmulatedTarget


def compiles_in_a_new_process():
    """How many a new back end needs. Nothing but the disk is shared with an earlier one."""
    target = EmulatedTarget()
    assert target.run("cumprod", np.float32([2, 3])).tolist() == [2, 6]
    return target.machine.compiles


def test_the_next_process_compiles_nothing():
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:40] + b"?" + data[41:]]
)
def test_a_damaged_kernel_is_compiled_again_and_replaced(cache_folder, damage):
    compiles_in_a_new_process()
    (path,) = cache_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("folder", ["/dev/null", "/proc/cache", "relative"])
def test_it_works_with_no_folder_to_write_in(monkeypatch, tmp_path, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", folder)
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_no_kernel_is_loaded_from_a_folder_that_another_user_can_write_to(cache_folder, mode):
    compiles_in_a_new_process()
    cache_folder.chmod(mode)
    assert [compiles_in_a_new_process() for _ in range(2)] == [1, 1]
    cache_folder.chmod(0o755)
    assert compiles_in_a_new_process() == 0


def test_no_kernel_is_loaded_from_a_folder_that_another_user_owns(monkeypatch):
    compiles_in_a_new_process()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compiles_in_a_new_process() == 1


def test_a_file_that_another_user_can_write_to_is_replaced(cache_folder):
    compiles_in_a_new_process()
    (path,) = cache_folder.iterdir()
    path.chmod(0o666)
    assert [compiles_in_a_new_process() for _ in range(3)] == [1, 1, 0]


def test_a_write_that_runs_out_of_room_leaves_nothing(cache_folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        disk_cache.write("key", bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert disk_cache.read("key") is None
    assert not list(cache_folder.iterdir())


def test_those_least_recently_used_make_room(monkeypatch, cache_folder):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2500)
    monkeypatch.setattr(disk_cache, "_allowance", 0)  # as in a new process
    for key in "abc":
        disk_cache.write(key, bytes(1000))
        for path in cache_folder.iterdir():  # the file system's clock may be coarse
            os.utime(path, (time.time(), path.stat().st_mtime - 10))
        disk_cache.read("a")
    assert [key for key in "abc" if disk_cache.read(key)] == ["a", "c"]


def test_whatever_changes_the_machine_code_changes_the_key(monkeypatch):
    machine = Machine()

    def compiles(source="one", architecture=90):
        before = machine.compiles
        compiler.cached_cubin(machine.cuda.nvrtc, source, architecture)
        return machine.compiles > before

    assert compiles()
    assert not compiles()
    assert compiles(source="another")
    assert compiles(architecture=89)
    monkeypatch.setitem(sources.files_by_name(), "dtypes.cuh", "edited")
    assert compiles()
    monkeypatch.setattr(compiler, "OPTIONS", compiler.OPTIONS[:-1])
    assert compiles()
    monkeypatch.setattr(Nvrtc, "getVersion", lambda self: (14, 0))
    assert compiles()
