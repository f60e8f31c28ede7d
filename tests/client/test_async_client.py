import asyncio
import pickle
import socket
import threading

import pytest

import opwire
from opwire._async_client import MAX_CALLS
from tests.client.transport.scripts import DROPPED, scripted


@pytest.fixture
def silent():
    """The URL of a server that takes connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_it_has_the_results_and_errors_of_the_plain_client(url):
    async def main():
        async with opwire.AsyncClient(url) as client:
            results = await asyncio.gather(*(client.pow([2], n) for n in range(20)))
            assert [result[0] for result in results] == [2**n for n in range(20)]
            ref = await client.put([3.0])
            assert (await client.backward("pow", ref, 2))["x"].tolist() == [6]
            with pytest.raises(ZeroDivisionError):
                await client.divide([1], 0, rounding_mode="trunc")
            assert (await pickle.loads(pickle.dumps(client)).info())["version"]
        assert await client.sgn([2.0]) == 1

    asyncio.run(main())
    public = {name for name in dir(opwire.Client) if not name.startswith("_")}
    assert public <= set(dir(opwire.AsyncClient))


def test_cancelling_a_call_hangs_up_on_the_server():
    asked, hung_up = threading.Event(), threading.Event()

    def wait_for_hang_up(connection):
        asked.set()
        if not connection.recv(1):
            hung_up.set()
        return DROPPED

    async def main(url):
        call = asyncio.ensure_future(opwire.AsyncClient(url).sgn([1.0]))
        await asyncio.to_thread(asked.wait, 60)
        call.cancel()
        assert await asyncio.to_thread(hung_up.wait, 60)

    with scripted(wait_for_hang_up) as (url, seen):
        asyncio.run(main(url))
    assert len(seen) == 1


def test_the_timeout_covers_the_wait_for_a_turn():
    released = threading.Event()

    class Stuck:
        def __array__(self, dtype=None, copy=None):
            released.wait(60)
            raise ValueError

    async def main():
        client = opwire.AsyncClient("", timeout=0.1)
        calls = [client.sgn(Stuck()) for _ in range(MAX_CALLS)] + [client.sgn([1.0])]
        try:
            return await asyncio.gather(*calls, return_exceptions=True)
        finally:
            released.set()

    assert {type(error) for error in asyncio.run(main())} == {opwire.DeadlineExceededError}


def test_a_silent_server_holds_up_no_other_client(silent, server):
    async def main():
        stuck = opwire.AsyncClient(silent)
        calls = [asyncio.ensure_future(stuck.sgn([1.0])) for _ in range(2 * MAX_CALLS)]
        await asyncio.sleep(0)
        assert await opwire.AsyncClient(server.url, timeout=60).sgn([-2.0]) == -1
        assert not any(call.done() for call in calls)
        await stuck.close()

    asyncio.run(main())


def test_the_threads_end_with_their_client():
    async def main():
        async with opwire.AsyncClient("") as client:
            await asyncio.gather(*(client.sgn([1.0]) for _ in range(8)))
            return [each for each in set(threading.enumerate()) - before if "call" in each.name]

    before = set(threading.enumerate())
    threads = asyncio.run(main())
    for thread in threads:
        thread.join(60)
    assert threads
    assert not any(thread.is_alive() for thread in threads)
