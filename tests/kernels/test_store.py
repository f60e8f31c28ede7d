import gc
import tracemalloc

import numpy as np
import pytest

from opwire_core import dtypes, requests
from opwire_core.errors import DivisionByZeroError, LimitExceededError, TensorNotFoundError
from opwire_core.graph import TensorType
from opwire_core.program import StoredId
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.engine import Engine
from opwire_kernels.store import Store, StoredTensor
from tests.sweep import swept

KiB = 1024


class Shelf:
    """An engine with a store of 4 KiB, whose clock the test moves."""

    def __init__(self):
        self.now = 0
        self.engine = Engine([CpuBackend(1)], store=Store(4 * KiB, 10, clock=lambda: self.now))

    def prepare(self, request):
        return self.engine.prepare(request.program)

    def put(self, id, size=KiB, value=1):
        self.prepare(requests.read_put(id, {"tensor": np.full(size, value, np.uint8)})).run()

    def get(self, id):
        return self.prepare(requests.read_get(id)).run()["tensor"]

    def missing(self, ids):
        try:
            self.engine.store.get("", list(ids))
        except TensorNotFoundError as error:
            return "".join(error.missing)
        return ""


@pytest.fixture
def shelf():
    return Shelf()


def test_the_least_recently_used_goes_first(shelf):
    for id in "abcd":
        shelf.put(id)
    shelf.get("a")
    shelf.put("e", 2 * KiB)
    assert shelf.missing("abcde") == "bc"


def test_storing_replaces_and_evicts_nothing_for_the_room_that_frees(shelf):
    shelf.put("a", 3 * KiB)
    shelf.put("b")
    shelf.put("a", 3 * KiB, value=7)
    assert shelf.get("a")[0] == 7
    assert (shelf.missing("ab"), shelf.engine.store.bytes) == ("", 4 * KiB)


def test_a_tensor_expires_only_when_it_has_gone_unused(shelf):
    shelf.put("a")
    shelf.put("b")
    shelf.now = 8
    shelf.get("a")
    shelf.now = 12
    assert (shelf.missing("ab"), shelf.engine.store.bytes) == ("b", KiB)


def test_a_tensor_larger_than_the_store_is_refused_by_name_and_evicts_nothing(shelf):
    shelf.put("a", 4 * KiB)
    with pytest.raises(LimitExceededError, match=r"'big'.*store_size"):
        shelf.put("big", 4 * KiB + 1)
    assert shelf.missing("a") == ""


def test_empty_tensors_cannot_fill_memory_with_their_entries(shelf):
    for count in range(100):
        shelf.put(f"e{count}", 0)
    assert len(shelf.engine.store) == 8
    assert shelf.get("e99").shape == (0,)


def test_a_tensor_outlives_its_eviction_for_a_program_that_holds_it(shelf):
    shelf.put("a", value=3)
    job = shelf.prepare(requests.read_forward("sum", {"x": StoredId("a")}))
    shelf.put("b", 4 * KiB)
    assert (shelf.missing("a"), job.run()["out"]) == ("a", 3 * KiB)


def test_a_program_that_fails_neither_keeps_nor_releases(shelf):
    shelf.put("a")
    step = {"op": "divide", "args": ["n", "n"], "attrs": {"rounding_mode": "floor"}, "out": "q"}
    program = {"inputs": {"n": np.zeros(1, np.int8)}, "steps": [step], "fetch": ["q"]}
    request = requests.read_program({**program, "keep": {"n": "b"}, "release": ["a"]})
    with pytest.raises(DivisionByZeroError):
        shelf.prepare(request).run()
    assert shelf.missing("ab") == "b"


@pytest.mark.parametrize("shape", [(512,), *swept(zip([(0,), (2048,), (*[1] * 31, 512)]))], ids=len)
def test_small_tensors_take_no_more_memory_than_the_store_may(shape):
    store = Store(256 * KiB)
    engine = Engine([CpuBackend(1)], store=store, isolate=False)

    def put(count):
        request = requests.read_put(f"{count:0128}", {"tensor": np.zeros(shape, np.uint8)})
        engine.prepare(request.program).run()

    put(0)
    tracemalloc.start()
    for count in range(600):
        put(count)
    gc.collect()
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert store.size / 4 < taken <= store.size


def tensors(*sizes):
    types = (TensorType(dtypes.uint8, (size,)) for size in sizes)
    return {f"t{index}": StoredTensor(type, None, None) for index, type in enumerate(types)}


def test_what_one_program_keeps_fits_if_its_data_does():
    store = Store(100 * KiB)
    store.update("", tensors(*[KiB] * 100), [])
    store.update("", {}, ["t0"])
    assert len(store) == 99


@pytest.mark.parametrize(("hers", "left"), [([5000], 1), ([5001], 0), ([2500, 2501], 1)])
def test_an_owner_loses_tensors_to_another_only_while_it_is_past_its_share(hers, left):
    store = Store(10_000, owners=2)
    store.update("her", tensors(*hers), [])
    store.update("him", tensors(5000), [])
    assert len(store) - 1 == left
