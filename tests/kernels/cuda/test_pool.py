"""Memory that is kept for reuse is never in the way."""

import pytest

from opwire_core.errors import OutOfMemoryError
from tests.kernels.cuda.emulation.stand_in import Machine
from tests.kernels.cuda.targets import EmulatedTarget

MiB = 1 << 20


def allocate(target, size):
    with target.backend.start(lambda: None) as run:
        return run.allocate(size)


@pytest.mark.parametrize("size", [4, 3000, MiB, 20 * MiB, 49 * MiB])
def test_a_tensor_does_not_pin_a_far_larger_block(target, size):
    pool = target.backend.gpu.pool
    with target.backend.gpu.in_use():
        pool.free_all_blocks()
        before = pool.total_bytes()
        allocate(target, 64 * MiB)
        kept = allocate(target, size)
        pool.free_all_blocks()
    assert pool.total_bytes() - before <= max(1.25 * size, 512)
    assert kept.ptr


def test_free_blocks_of_other_sizes_make_way():
    target = EmulatedTarget(Machine(capacity=10 * MiB))
    allocate(target, 6 * MiB)
    kept = allocate(target, 100)
    assert allocate(target, 9 * MiB).ptr != kept.ptr


def test_a_block_serves_again_for_a_size_near_its_own(emulated):
    for size in range(1_000_000, 950_000, -10_000):
        allocate(emulated, size)
    assert emulated.machine.taken == 1_000_000


def test_cupys_limit_holds_for_all_sizes_together():
    machine = Machine()
    machine.pool_limit = 10 * MiB
    target = EmulatedTarget(machine)
    kept = allocate(target, 6 * MiB)
    with pytest.raises(OutOfMemoryError):
        allocate(target, 5 * MiB)
    del kept
    allocate(target, 5 * MiB)
    assert machine.taken == 5 * MiB
