"""Any mix of ops, gradients, reads, drops and losses agrees with a quiet embedded run."""

import random

import httpx
import numpy as np
import pytest

import opwire
from opwire._residency import checkpoints
from tests.proxy import Proxy
from tests.sweep import sampled

OPS = [
    lambda a, b: a / (b.abs() + 1),
    lambda a, b: (a.abs() + 0.5) ** b.sgn(),
    lambda a, b: (a / (a.abs() + 0.1)).cumprod(0) + b,
    lambda a, b: a.roll(3) - b.mean(),
]


def play(seed, wipe):
    """Every value that a seeded run of moves reads. `wipe` is called for a loss of the store."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    pool, seen = [], []

    def make():
        array = rng.normal(size=200)
        pool.append(opwire.to_tensor(array, stop_gradient=choices.random() < 0.5))
        array[:] = np.nan

    def apply():
        pool.append(choices.choice(OPS)(*choices.choices(pool, k=2)))

    def differentiate():
        choices.choice(pool).backward()

    def update():
        x = choices.choice(pool)
        with opwire.no_grad():
            x.subtract_(0.01 * (x if x.grad is None else x.grad.sgn()))
        x.clear_grad()

    def read():
        x = choices.choice(pool)
        seen.append(choices.choice([x, x.sum(), x if x.grad is None else x.grad]).numpy().tobytes())

    def drop():
        pool.pop(choices.randrange(len(pool)))

    def lose():
        wipe(choices.choice([0.3, 1]))

    moves = {make: 1, apply: 5, differentiate: 1, update: 2, read: 4, drop: 4, lose: 2}
    for _ in range(150):
        (choices.choices(list(moves), list(moves.values()))[0] if len(pool) > 1 else make)()
    return seen + [array.tobytes() for array in opwire.fetch(*pool)]


@pytest.mark.parametrize("seed", sampled(range(6), 3))
def test_losses_change_no_result(seed, server, monkeypatch, advertise):
    expected = play(seed, lambda share: None)
    if seed % 2:
        monkeypatch.setattr(checkpoints, "MIN_WORK", 0.02)
        advertise({"max_steps": 40, "store_size": 20_000})
    chance = random.Random(seed)

    def wipe(share):
        kept = (id for each in proxy.exchanges for id in each.document.get("keep", {}).values())
        release = [id for id in kept if chance.random() < share]
        program = {"fetch": [], "release": release}
        httpx.post(f"{server.url}/v1/programs", json=program, verify=False).raise_for_status()

    with Proxy(server.url) as proxy, opwire.connect(proxy.url):
        assert play(seed, wipe) == expected
    assert 404 in [each.status for each in proxy.exchanges]
