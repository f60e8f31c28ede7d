"""`Client` and `AsyncClient`. The `client` fixture runs each test embedded and remote."""

import enum
import itertools
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opwire
from opwire_core import dtypes
from tests.servers import Server


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_the_five_have_typed_methods(client):
    x = np.float32([[1, 2], [-3, 4]])
    same(client.divide(x, 2, rounding_mode="floor"), np.float32([[0, 1], [-2, 2]]))
    same(client.pow(2, x), np.float32([[2, 4], [0.125, 16]]))
    same(client.cumprod(x, 1, dtype=np.float64, reverse=True), np.float64([[2, 2], [-12, 4]]))
    same(client.sgn(x), np.float32([[1, 1], [-1, 1]]))
    same(client.roll(x, (1, 10**30 + 1), axis=np.array([0, 1])), np.float32([[4, -3], [2, 1]]))


def test_operands_go_by_position_or_by_name(client):
    for operands, named in (([6.0], 2), {}), (([6.0],), {"y": 2}), ((), {"y": 2, "x": [6.0]}):
        same(client.run("divide", *operands, **named), np.float64([3]))
    with pytest.raises(ValueError, match="x is given both by position and by name"):
        client.run("divide", [6.0], x=2)


def test_backward_gives_the_gradients_that_are_asked_for(client):
    x, y = np.float32([2, 4]), np.float32([3, 0.5])
    results = client.backward("pow", x, y, grad_out=[1, 2], wrt="x", return_out=True)
    assert list(results) == ["x", "out"]
    same(results["x"], np.float32([12, 0.5]))
    same(results["out"], np.float32([8, 2]))


def test_a_program_differentiates_its_own_gradient(client):
    steps = [
        {"op": "pow", "args": ("x", "p"), "out": "y"},
        {"op": "grad", "args": ["y", "x"], "out": "dx"},
        {"op": "grad", "args": ["dx", "x"], "out": "ddx"},
    ]
    results = client.execute(steps, inputs={"x": [0.0, 2.0], "p": 3}, fetch=["dx", "ddx"])
    assert {name: x.tolist() for name, x in results.items()} == {"dx": [0, 12], "ddx": [0, 12]}


@pytest.mark.parametrize(
    ("y", "dtype"),
    [
        (2, "int8"),
        (True, "int8"),
        (enum.IntEnum("Level", "A B").B, "int8"),
        (2.0, "float32"),
        (2j, "complex64"),
        (np.float64(2), "float64"),
        (np.int32(2), "int32"),
        ([2], "int64"),
    ],
)
def test_python_numbers_are_weak_and_numpy_scalars_are_not(client, y, dtype):
    same(client.run("multiply", np.int8([3]), y), (np.array([3]) * y).astype(dtype))


@pytest.mark.parametrize("dtype", ["BF16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_a_dtype_is_a_name_or_a_numpy_type(client, dtype):
    assert client.run("cast", [1], dtype=dtype).dtype == ml_dtypes.bfloat16


def unaligned(x):
    memory = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    memory[...] = x
    return memory


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "sliced": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "a field": lambda x: np.rec.fromarrays([x, np.zeros(x.shape, np.float32)])["f0"],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x if x.dtype.kind == "V" else x.astype(x.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": lambda x: np.broadcast_to(x, x.shape),
}
CALLS = [("pow", 2, {}), ("divide", 2, {}), ("cumprod", 1, {"dim": 0}), ("roll", 1, {"shifts": 2})]


@pytest.mark.parametrize("remote", [False, True])
@given(
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(CALLS),
    st.sampled_from([dtypes.int32, *dtypes.FLOATS, dtypes.complex128]),
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
)
def test_memory_order_and_byte_order_change_no_bit(server, remote, layout, call, dtype, shape):
    op, count, attrs = call
    plain = list(np.random.default_rng(0).uniform(1, 3, (count, *shape)).astype(dtype.numpy))
    odd = [LAYOUTS[layout](x) for x in plain]
    with opwire.Client(server.url if remote else "") as client:
        assert client.run(op, *odd, **attrs).tobytes() == client.run(op, *plain, **attrs).tobytes()
    assert all((before == after).all() for before, after in zip(plain, odd, strict=True))


def test_a_repeated_call_reads_each_view_through_its_own_strides():
    whole, client = np.arange(60).reshape(6, 10), opwire.Client("")
    windows = np.lib.stride_tricks.sliding_window_view(whole[0, :5], 3)
    views = whole[:3, :3], whole[3:, 4:7], whole[::2, :9:3], whole[:3, 2::-1], windows
    for view in (*views, np.broadcast_to(whole[1, :3], (3, 3))) * 4:
        whole += 1
        np.testing.assert_array_equal(client.run("cumsum", view, axis=1), view.cumsum(1))


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_transpose_reaches_the_transport_uncopied(client, monkeypatch, axes):
    x = np.arange(24.0).reshape(2, 3, 4).transpose(axes)
    bodies, send = [], client._transport.send
    monkeypatch.setattr(
        client._transport, "send", lambda *call: bodies.append(call[1]) or send(*call)
    )
    same(client.divide(x, 2), x / 2)
    assert bodies[0]["x"] is x
    same(client.execute([], {"x": x}, "x")["x"], x)
    same(client.get(client.put(x)), x)


def test_results_are_writable_and_share_memory_with_nothing(client):
    x = np.float32([1, 2])
    steps = [
        {"op": "roll", "args": ["x"], "attrs": {"shifts": 0}, "out": "same"},
        {"op": "exp", "args": ["x"], "out": "a"},
        {"op": "exp", "args": ["x"], "out": "b"},
    ]
    results = list(client.execute(steps, {"x": x}, ["x", "same", "a", "b"]).values())
    for count, result in enumerate(results):
        result[...] = count
    assert [each[0] for each in (x, *results)] == [1, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("call", "builtin", "code"),
    [
        (lambda c: c.divide([1], 0, rounding_mode="floor"), ZeroDivisionError, "division_by_zero"),
        (lambda c: c.divide([1], 1, rounding_mode="up"), ValueError, "invalid_argument"),
        (lambda c: c.divide([1, 2], [1, 2, 3]), ValueError, "invalid_shape"),
        (lambda c: c.divide([[1], [2, 3]], 1), ValueError, "invalid_shape"),
        (lambda c: c.pow(np.int8([1]), 300), OverflowError, "overflow"),
        (lambda c: c.sgn([1]), TypeError, "invalid_dtype"),
        (lambda c: c.sgn(np.uint16([1])), TypeError, "invalid_dtype"),
        (lambda c: c.sgn(None), TypeError, "invalid_dtype"),
        (lambda c: c.sgn("1.5"), TypeError, "invalid_dtype"),
        (lambda c: c.sgn(np.ma.array([1.0], mask=True)), ValueError, "invalid_argument"),
        (lambda c: c.roll([1], {1}), ValueError, "invalid_argument"),
        (lambda c: c.run("sgn", [1.0], [2.0]), ValueError, "invalid_argument"),
        (lambda c: c.run("add", 1, 2, 3), ValueError, "invalid_argument"),
        (lambda c: c.run("sum", [1], axes=0), ValueError, "invalid_argument"),
        (lambda c: c.run("conv3d", [1], [1]), Exception, "unknown_op"),
        (lambda c: c.run("sgn/backward", [1.0]), Exception, "unknown_op"),
        (lambda c: c.run("sgn", [1.0], device="cuda:99"), Exception, "device_unavailable"),
        (lambda c: c.execute([], {"x": 1}, ["y"]), ValueError, "invalid_argument"),
    ],
)
def test_an_error_is_the_same_embedded_and_remote_and_survives_pickling(
    server, call, builtin, code
):
    errors = []
    for url in "", server.url:
        with pytest.raises(opwire.OpwireError) as caught:
            call(opwire.Client(url))
        errors += caught.value, pickle.loads(pickle.dumps(caught.value))
    assert isinstance(errors[0], builtin)
    assert {(type(error), error.code, str(error)) for error in errors} == {
        (type(errors[0]), code, str(errors[0]))
    }


def test_a_broadcast_past_memory_is_refused(client):
    with pytest.raises(opwire.LimitExceededError, match="max_memory"):
        client.divide(np.ones((10**6, 1), np.float32), np.ones((1, 10**6), np.float32))
    same(client.divide([1.0], 2), np.float64([0.5]))


def test_the_device_option_goes_with_every_call(url):
    same(opwire.Client(url, device="cpu").sgn([-2.0]), np.float64([-1]))
    with pytest.raises(opwire.DeviceUnavailableError):
        opwire.Client(url, device="cuda:99").sgn([-2.0])


def test_a_timeout_stops_long_work_and_the_client_goes_on(url):
    steps = [{"op": "pow", "args": [f"v{i}", "p"], "out": f"v{i + 1}"} for i in range(300)]
    client = opwire.Client(url, timeout=0.05)
    with pytest.raises(TimeoutError, match=r"timeout of 0\.05 s") as caught:
        client.execute(steps, {"v0": np.full(1 << 17, 0.5), "p": 0.999}, ["v300"])
    assert caught.value.code == "deadline_exceeded"
    client._timeout = None
    same(client.divide([1.0], 2), np.float64([0.5]))


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "http://127.0.0.1:{}/", " HTTP://localhost:{}\n"])
def test_a_url_is_read_as_people_type_it_also_from_the_environment(server, monkeypatch, form):
    monkeypatch.setenv("OPWIRE_URL", form.format(server.port))
    assert "max_body" in opwire.Client().info()["limits"]
    assert "max_body" not in pickle.loads(pickle.dumps(opwire.Client(""))).info()["limits"]


@pytest.mark.parametrize(
    "options",
    [
        {"url": "ftp://localhost"},
        {"url": "http://"},
        {"url": "localhost:port"},
        {"url": "localhost:99999"},
        {"url": "http://me:secret@localhost"},
        {"url": "localhost", "api_key": "a\r\nb: c"},
        {"timeout": 0},
        {"retries": -1},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        opwire.Client(**options)


def test_threads_share_a_client(client):
    def halve(n):
        return client.divide(np.full(1 + 997 * n, n, np.float32), 2)

    with ThreadPoolExecutor(8) as threads:
        for n, result in enumerate(threads.map(halve, range(64))):
            same(result, np.full(1 + 997 * n, n / 2, np.float32))


def test_a_pickled_client_keeps_its_options_and_its_refs_work(client, url):
    ref = client.put([4.0])
    copy, ref = pickle.loads(pickle.dumps((opwire.Client(url, device="cpu", timeout=90), ref)))
    assert (copy._device, copy._timeout, repr(copy)) == ("cpu", 90, repr(client))
    same(copy.divide(ref, 2), np.float64([2]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_both_work_after_a_fork(client):
    x = np.arange(1 << 20, dtype=np.float32)  # large enough to have started the thread pool
    ref = client.put(x)

    def work(divisor):
        for _ in range(5):
            same(client.divide(ref, divisor), x / divisor)

    work(2)
    child = multiprocessing.get_context("fork").Process(target=work, args=(4,), daemon=True)
    child.start()
    work(8)
    child.join(120)
    assert child.exitcode == 0


def test_a_ref_stands_for_the_array_as_it_was_when_it_was_put(client):
    x = np.float32([1, 2])
    ref = client.put(x)
    x[:] = 9
    client.get(ref)[:] = 8
    same(client.get(ref), np.float32([1, 2]))
    same(client.backward("pow", ref, 2, grad_out=ref)["x"], np.float32([2, 8]))
    client.delete(ref)
    for use in client.get, client.sgn:
        with pytest.raises(opwire.TensorNotFoundError) as caught:
            use(ref)
        assert caught.value.missing == [ref.id]


def test_refs_survive_a_restart_and_a_store_too_small_for_them_all():
    x = np.arange(1000.0)
    with Server("--store-size", "10000") as server, opwire.Client(server.url) as client:
        a, b = client.put(x), client.put(2 * x)
        same(client.run("add", a, b), 3 * x)
        server.kill()
        server.start()
        same(client.get(b), 2 * x)
        same(client.divide(a, 2), x / 2)
        with pytest.raises(opwire.LimitExceededError, match="store_size"):
            client.put(np.arange(2000.0))


def test_a_float_beside_wide_integers_keeps_its_digits(client):
    x = np.int32([1_700_000_001])
    assert client.run("equal", x, 1_700_000_001.0)
    assert client.run("less", x, 1_700_000_001.5)
    same(client.run("subtract", x, 1_700_000_000.5), np.float32([0.5]))
    same(client.divide(x, 1_700_000_001.0, rounding_mode="floor"), np.float32([1]))


def test_a_sum_has_the_same_bits_whether_or_not_its_cast_is_in_the_same_request(client):
    random = np.random.default_rng(5)
    x = (random.standard_normal(100_000) * np.exp(5 * random.standard_normal(100_000))).astype("f4")
    apart = client.run("sum", client.run("cast", x, dtype="float64"))
    same(client.run("sum", x, dtype="float64"), apart)


def test_any_nonzero_byte_of_a_mask_is_true(client):
    mask = np.uint8([0, 255, 2]).view(bool)
    assert client.roll(mask, 1).view(np.uint8).tolist() == [1, 0, 1]
