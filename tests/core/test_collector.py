"""The collector's thresholds are the program's own again after every read."""

import gc
import multiprocessing

import pytest

import opwire
from opwire_core.collector import PATIENT_THRESHOLD, fewer_collections


@pytest.fixture(autouse=True)
def restored():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


@pytest.mark.parametrize(("own", "inside"), [(900, PATIENT_THRESHOLD), (0, 0), (10**6, 10**6)])
def test_only_a_low_threshold_is_raised(own, inside):
    gc.set_threshold(own, 7, 8)
    with fewer_collections():
        assert gc.get_threshold()[:2] == (inside, 7)
    assert gc.get_threshold()[:2] == (own, 7)


def test_blocks_that_overlap_as_threads_do_and_a_read_that_fails_put_it_back():
    gc.set_threshold(900)
    first, second = fewer_collections(), fewer_collections()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None), second.__exit__(None, None, None)
    with pytest.raises(ZeroDivisionError):
        (opwire.to_tensor([1]) // opwire.to_tensor([0])).numpy()
    assert gc.get_threshold()[0] == 900


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_meanwhile_gets_it_back():
    gc.set_threshold(900)
    with fewer_collections(), multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply(gc.get_threshold)[0] == 900
