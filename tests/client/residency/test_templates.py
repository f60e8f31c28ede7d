"""A loop is one program, called again: what crosses, what is planned, and that no bit changes."""

import random
from itertools import islice

import numpy as np
import pytest

import opwire
from benchmarks.models.libraries import Opwire
from benchmarks.models.llama import Llama, Size, decode
from opwire._residency.structures import structure_of
from opwire._transport import embedded
from opwire_kernels import plan_cache
from opwire_kernels.lru import Lru
from tests.proxy import Proxy
from tests.sweep import sampled

LENGTHS = [0, 1, 2, 3, 5, 8, 17, 64, 129, 600, 5000, 70_000]
NUMBERS = [0, 0.0, -0.0, 1, 1.0, 2, 0.5, -3, 0.1, True, float("inf")]
MOVES = [
    lambda x, n, a: x * a + x,
    lambda x, n, a: (x.abs() + 1) ** a,
    lambda x, n, a: x / (x * x + 1) - a,
    lambda x, n, a: opwire.concat([x, x[: n % 7] * a])[-x.shape[0] or len(x) + 7 :],
    lambda x, n, a: x.roll(n, 0) + opwire.arange(x.shape[0], dtype="float32")[:, None],
    lambda x, n, a: x - x.mean(0, keepdim=True),
    lambda x, n, a: opwire.nn.functional.softmax(x, -1) * a,
    lambda x, n, a: x @ (x[: n % 5].T @ x[: n % 5]).tanh(),
    lambda x, n, a: x.tanh().reshape([-1]).cumsum(0).reshape([-1, 4]),
    lambda x, n, a: x * 2 if n % 3 else x.sin(),
]


def random_loop(seed, before_read):
    """The bits of each turn of a drawn program, whose lengths, numbers and branches change."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    moves, state, bits = choices.choices(MOVES, k=3), opwire.zeros([40, 4]), []
    for turn in range(10):
        x = opwire.to_tensor(rng.normal(size=(choices.choice(LENGTHS), 4)), "float32")
        x.stop_gradient, y = False, x
        for move in moves:
            y = move(y, choices.randrange(9), choices.choice(NUMBERS))
        (gradient,) = opwire.grad((y * y).sum(), x)
        state[turn : turn + 2] = state[turn + 1 : turn + 3] + gradient.sum(0).tanh()
        before_read()
        bits += [np.where(np.isnan(x), np.nan, x).tobytes() for x in opwire.fetch(y, gradient)]
    return [*bits, np.nan_to_num(state.numpy()).tobytes()]


@pytest.mark.parametrize("seed", sampled(range(12), 2))
def test_a_call_has_the_bits_of_a_fresh_plan(seed):
    def forget_all():
        structure_of.cache_clear()
        embedded._shared_engine()._plans = plan_cache.PlanCache()

    assert random_loop(seed, lambda: None) == random_loop(seed, forget_all)


def test_numbers_that_were_equal_may_part(programs):
    x = opwire.to_tensor([3])
    for a, b in (2, 2), (2, 5), (1, 1.0), (0.0, -0.0), (7, 7):
        for number, product in zip((a, b), opwire.fetch(x * a, x * b), strict=True):
            expected = np.array([3 * number], np.int64 if type(number) is int else np.float32)
            assert product.tobytes() == expected.tobytes()
    assert [isinstance(each["template"], str) for each in programs] == [False] * 2 + [True] * 3


@pytest.mark.parametrize("layers", [2, 12])
def test_a_token_sends_under_2_kb_and_a_lost_template_costs_one_request(layers, server):
    def tokens():
        return decode(Llama(Opwire(), Size(layers, 32, 2, 50)), range(9))

    expected = list(islice(tokens(), 12))
    with Proxy(server.url) as proxy, opwire.connect(proxy.url):
        remote = tokens()
        assert list(islice(remote, 6)) == expected[:6]
        proxy.exchanges.clear()
        assert list(islice(remote, 5)) == expected[6:11]
        assert [each.bytes < 2000 for each in proxy.exchanges] == [True] * 5
        proxy.exchanges.clear()
        proxy.renames_templates = True
        assert next(remote) == expected[11]
        assert [each.status for each in proxy.exchanges] == [404, 200]


def grow_by_concat(turn, state):
    state["cache"] = opwire.concat([state.get("cache", opwire.ones([9, 40])), opwire.ones([1, 40])])
    return state["cache"].tanh().sum()


def fill_by_slices(turn, state):
    cache = state.setdefault("cache", opwire.zeros([64, 40]))
    cache[turn + 9 : turn + 10] = opwire.ones([1, 40]) * turn
    return cache[: turn + 10].tanh().sum()


def new_batch(turn, state):
    weight = state.setdefault("weight", opwire.to_tensor(np.ones([40, 40], "float32")))
    return (opwire.to_tensor(np.ones([9 + turn, 40], "float32")) @ weight).mean()


@pytest.mark.parametrize("step", [grow_by_concat, fill_by_slices, new_batch])
def test_a_new_length_is_not_planned(step, monkeypatch, programs):
    plans, plan, state = [], plan_cache.plan, {}
    monkeypatch.setattr(plan_cache, "plan", lambda *given: plans.append(turn) or plan(*given))
    for turn in range(14):
        step(turn, state).item()
    assert max(plans, default=0) < 4
    assert all(isinstance(each["template"], str) for each in programs[4:])


def heads_of(x):
    return x.tanh().reshape([-1, 8, 32]).transpose([1, 0, 2])


def test_a_cache_that_starts_as_a_view_has_one_plan_for_all_its_steps(monkeypatch, rng):
    structure_of.cache_clear()
    monkeypatch.setattr(embedded._shared_engine(), "_plans", plan_cache.PlanCache())
    rows, planned, plan = rng.random((16, 256), np.float32), [], plan_cache._plan

    def noting(program, *rest):
        planned.append({step.op for step in program.steps})
        return plan(program, *rest)

    monkeypatch.setattr(plan_cache, "_plan", noting)
    cache = heads_of(opwire.to_tensor(rows[:8]))
    cache.sum().item()
    for row in rows[8:]:
        cache = opwire.concat([cache, heads_of(opwire.to_tensor(row))], 1)
        cache.sum().item()
    assert sum("concat" in ops for ops in planned) == 1
    np.testing.assert_array_equal(cache.numpy(), heads_of(opwire.to_tensor(rows)).numpy())


def test_a_window_that_slides_over_a_cache_takes_one_request_a_step(programs, rng):
    rows = rng.random((20, 256), np.float32)
    cache = opwire.to_tensor(rows[:8])
    for turn, row in enumerate(rows[8:]):
        if turn == 4:
            programs.clear()
        cache = opwire.concat([cache, opwire.to_tensor(row[None])])[1:]
        cache.sum().item()
    assert len(programs) == 8
    np.testing.assert_array_equal(cache.numpy(), rows[12:])


def test_dropout_has_one_structure_for_any_batch_size_and_sequence_length():
    shapes = [(8, 4, 59, 59), (6, 4, 5, 5), (2, 4, 300, 300), (64, 4, 17, 17), (1, 4, 128, 128)]
    ops = [opwire.nn.functional.dropout(opwire.ones(shape))._handle.value.op for shape in shapes]
    assert len({op.form.skeleton for op in ops}) == 1


def test_a_template_too_large_for_the_table_costs_no_result(monkeypatch):
    monkeypatch.setattr(embedded, "_templates", Lru(0))
    assert [(opwire.to_tensor(n) + 1).item() for n in range(3)] == [1, 2, 3]


def test_a_write_into_a_cache_reuses_its_buffer_but_never_one_that_is_held():
    def buffer():
        (stored,) = embedded._shared_engine().store.get("", [cache._handle.value.stored.id])
        return stored.buffer.ctypes.data

    cache, buffers = opwire.to_tensor(np.zeros([64, 256], "float32")), []
    for turn in range(6):
        cache[turn : turn + 1] = opwire.full([1, 256], 1.0 + turn)
        assert cache.sum().item() == 128 * (turn + 1) * (turn + 2)
        buffers.append(buffer())
    assert len(set(buffers)) == 1
    before, array = cache.clone(), cache.numpy()
    cache[6:7] = opwire.ones([1, 256])
    assert cache[6].sum().item() == 256
    assert before[6].sum().item() == array[6].sum() == 0


def test_ctrl_c_after_a_buffer_is_given_up_loses_no_tensor(monkeypatch):
    state, send = opwire.zeros([300]), embedded.Embedded.send

    def interrupted(*arguments):
        send(*arguments)
        raise KeyboardInterrupt

    for _ in range(3):
        state += 1
        state.sum().item()
    state += 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(embedded.Embedded, "send", interrupted)
        state.sum().item()
    assert state.tolist() == [4] * 300
