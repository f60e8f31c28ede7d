"""A descent behind HAProxy, with two real servers."""

import httpx
import pytest

import opwire
from tests.descent import Descent, MiB, embedded_bits
from tests.haproxy import HAProxy, find_haproxy
from tests.proxy import Proxy
from tests.servers import Server


@pytest.fixture
def cluster():
    """The replicas, and a proxy that counts what goes to their balancer."""
    find_haproxy()
    with (
        Server() as first,
        Server() as second,
        HAProxy(first, second) as balancer,
        Proxy(balancer.url) as proxy,
        opwire.connect(proxy.url),
    ):
        yield (first, second), proxy


def holds_tensors(server):
    return "opwire_store_tensors 0.0" not in httpx.get(f"{server.url}/metrics").text


def test_a_client_keeps_to_one_replica_and_loses_no_bit_when_that_one_is_killed(cluster):
    replicas, proxy = cluster
    descent = Descent(4 * MiB).run(30)
    descent.bits()
    assert len(proxy.exchanges) <= 34
    assert proxy.bytes < 4.5 * 4 * MiB

    descent.run(5)
    (own,) = filter(holds_tensors, replicas)
    own.kill()
    bits = descent.run(5).bits()
    assert 404 in [exchange.status for exchange in proxy.exchanges]
    assert bits == embedded_bits(40)
