"""Machine code as a built-in function: its arguments, its lifetime, and Python's lock."""

import gc
import sys
import weakref
from dataclasses import replace

from opwire_kernels.cpu.builtin_functions import as_builtin, record_builtin
from opwire_kernels.cpu.compiler import compiled
from opwire_kernels.cpu.vectors import call_python
from tests.kernels.cpu.test_compiler import run_script


def is_less(target, left, right):
    return left < right


def holds_the_lock(target):
    return call_python("PyGILState_Check") & 1 == 1


def code_of(record):
    return compiled((record_builtin, record), None, lambda: None)


def test_it_gets_whole_integers_in_order_and_keeps_none():
    less, large = as_builtin(code_of(is_less)), sys.maxsize - 1
    references = sys.getrefcount(large)
    assert less(large, large + 1) is True
    assert less(large, -large) is False
    assert sys.getrefcount(large) == references


def test_it_runs_without_pythons_lock():
    assert as_builtin(code_of(holds_the_lock))() is False


def test_it_keeps_its_code_alive_and_may_die_in_a_cycle():
    code = replace(code_of(is_less))  # a copy, which the cache doesn't hold
    watcher, cycle = weakref.ref(code), [as_builtin(code)]
    cycle.append(cycle)
    del code
    assert watcher()
    del cycle
    gc.collect()
    assert not watcher()


def test_a_process_ends_cleanly_while_daemon_threads_are_in_machine_code():
    """Python ends such a thread where it asks for the lock again, which is inside the function."""
    run_script("""
x = np.ones(1 << 20)
client.pow(x, 2.5)

def work():
    while True:
        client.pow(x, 2.5)

class SlowToFinalize:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.05)
sys.modules["slow"] = SlowToFinalize()
""")
