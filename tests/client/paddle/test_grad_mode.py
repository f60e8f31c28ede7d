import asyncio
import threading

import pytest

import opwire
from opwire import is_grad_enabled


@pytest.mark.parametrize("decorate", [opwire.no_grad, opwire.no_grad()])
def test_a_decorated_generator_records_nothing_and_leaves_its_caller_alone(decorate):
    seen = []

    @decorate
    def steps():
        try:
            sent = yield is_grad_enabled()
            with opwire.enable_grad():
                yield sent, is_grad_enabled()
                yield is_grad_enabled()
        except KeyError:
            yield is_grad_enabled()
        finally:
            seen.append(is_grad_enabled())

    running = steps()
    assert (next(running), is_grad_enabled()) == (False, True)
    with opwire.no_grad():
        assert (running.send(7), is_grad_enabled()) == ((7, True), False)
    assert (running.throw(KeyError), is_grad_enabled()) == (False, True)
    running.close()
    assert (seen, is_grad_enabled()) == ([False], True)


def test_a_decorated_coroutine_records_nothing():
    @opwire.no_grad()
    async def later():
        await asyncio.sleep(0)
        return is_grad_enabled()

    assert asyncio.run(later()) is False


def test_one_setting_can_be_used_again_inside_itself_and_by_another_thread():
    setting, seen = opwire.no_grad(), []

    def use():
        with setting:
            with setting:
                seen.append(is_grad_enabled())
            seen.append(is_grad_enabled())
        seen.append(is_grad_enabled())

    with setting:
        thread = threading.Thread(target=use)
        thread.start()
        thread.join()
    use()
    assert seen == [False, False, True] * 2


def test_set_grad_enabled_is_a_statement_a_block_or_a_decorator():
    opwire.set_grad_enabled(False)
    with opwire.set_grad_enabled(True):
        assert is_grad_enabled()
    assert not is_grad_enabled()
    opwire.set_grad_enabled(True)
    off = opwire.set_grad_enabled(False)(is_grad_enabled)
    assert (off(), is_grad_enabled()) == (False, True)
