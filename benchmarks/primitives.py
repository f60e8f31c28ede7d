"""The ops that the rest of the Tensor API is spelled in, each alone against PyTorch.

A row is of float32 unless it names a dtype. Where PyTorch gives a view, it is made to copy it.
"""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import opwire
from benchmarks.contests import MODES, SHAPE, SIZE, Contest, one_op, race, uniform
from benchmarks.kernels import factors
from benchmarks.measure import MiB, Row, is_selected, peak_resident, reset_peak, resident

TARGET = 0.75
END = 2**62
VIEWS = {
    "slice": {"axes": [0, 1], "starts": [1, 0], "stops": [END, END], "steps": [1, 2]},
    "transpose": {"perm": [1, 0]},
}
Draw = Callable[[], Any]


def between(
    low: float, high: float, dtype: str = "float32", shape: Sequence[int] = SHAPE, draw: int = 0
) -> Draw:
    return lambda: uniform(dtype, shape, low, high, draw)


def alone(
    name: str,
    draws: Sequence[Draw],
    theirs: Callable[..., Any] | None = None,
    **attrs: Any,
) -> Contest:
    """`name` starts with the op's, which is PyTorch's too if there is no `theirs`."""
    op = name.partition(",")[0]

    def namesake(torch: Any, *operands: Any) -> Any:
        return getattr(torch if hasattr(torch, op) else torch.nn.functional, op)(*operands)

    def operands() -> list[Any]:
        return [draw() for draw in draws]

    return Contest(name, operands, one_op(op, **attrs), theirs or namesake, TARGET)


def contests() -> Iterator[Contest]:
    for family in _elementwise, _along_axes, _moving, _indexing:
        yield from family()


def _elementwise() -> Iterator[Contest]:
    spans = dict.fromkeys(
        ("expm1", "sin", "cos", "tanh", "sigmoid", "silu", "erf", "gelu"), (-4, 4)
    )
    spans |= {"log1p": (0, 9), "log2": (1, 9), "asin": (-1, 1), "acos": (-1, 1)}
    for op, span in spans.items():
        yield from alone(op, [between(*span)]).both_ways()
        yield alone(f"{op}, float64", [between(*span, "float64")])
    x, y = between(-9, 9), between(1, 3, draw=1)
    for op in "floor", "ceil", "round", "trunc":
        yield alone(op, [x])
    for op in "atan2", "maximum", "minimum":
        yield from alone(op, [x, y]).both_ways()
    yield from alone("where", [lambda: y() < 2, x, y]).both_ways()
    yield alone("remainder", [x, y])
    integers = [between(-(10**6), 10**6, "int64"), between(1, 1000, "int64", draw=1)]
    for op in "remainder", "bitwise_and", "bitwise_or", "bitwise_xor":
        yield alone(f"{op}, int64", integers)
    yield alone("complex", [x, y])
    yield alone("imag", [between(-1, 1, "complex64")], lambda _, z: z.imag.contiguous())


def _along_axes() -> Iterator[Contest]:
    x, near_one = [between(-9, 9)], [lambda: factors("float32")()[0]]
    methods = {"prod": "prod", "max": "amax", "min": "amin", "argmax": "argmax", "argmin": "argmin"}
    for name, axis in {"last axis": 1, "first axis": 0}.items():
        for op, method in methods.items():

            def theirs(torch: Any, x: Any, method: str = method, axis: int = axis) -> Any:
                return getattr(x, method)(axis)

            yield alone(f"{op}, {name}", near_one if op == "prod" else x, theirs, axis=axis)
        yield alone(f"cumsum, {name}", x, lambda _, x, axis=axis: x.cumsum(axis), axis=axis)
    products = {
        "square": (SHAPE, (SHAPE[1], min(SHAPE))),
        "by a vector": (SHAPE, SHAPE[1:]),
        "64 by 64 in batches": ((SIZE // 4096, 64, 64),) * 2,
    }
    for name, shapes in products.items():
        yield from alone(f"matmul, {name}", [between(0, 1, shape=s) for s in shapes]).both_ways()


def _moving() -> Iterator[Contest]:
    x, rows, columns = between(-9, 9), *SHAPE

    def put_slice(torch: Any, x: Any, y: Any) -> Any:
        return x.slice_scatter(y, 1, 1, -1)

    def joined(axis: int) -> Callable[..., Any]:
        return lambda torch, *parts: torch.cat(parts, axis)

    yield alone("arange", [], lambda torch: torch.arange(SIZE), length=SIZE)
    row = between(-9, 9, shape=(columns,))
    yield alone("expand", [row], lambda _, x: x.expand(SHAPE).contiguous(), shape=list(SHAPE))
    yield alone("transpose", [x], lambda _, x: x.T.contiguous(), **VIEWS["transpose"])
    yield from alone(
        "slice", [x], lambda _, x: x[1:, ::2].contiguous(), **VIEWS["slice"]
    ).both_ways()
    yield alone(
        "slice, a flip", [x], lambda _, x: x.flip(1), axes=1, starts=-1, stops=-END, steps=-1
    )
    inner = between(0, 1, shape=(rows, columns - 2))
    yield alone("put_slice", [x, inner], put_slice, axes=1, starts=1, stops=-1)
    for name, axis in {"last axis": 1, "first axis": 0}.items():
        yield alone(f"concat, {name}", [x, x], joined(axis), axis=axis)


def _indexing() -> Iterator[Contest]:
    x, (rows, columns) = between(0, 9), SHAPE
    anywhere, some_rows = between(0, columns, "int64"), between(0, rows, "int64", (rows, 1))

    def each_once() -> np.ndarray:  # PyTorch leaves it open which of two writes stays
        return anywhere().argsort(1)

    def pick_rows(torch: Any, x: Any, index: Any) -> Any:
        return x.index_select(0, index[:, 0])

    yield from alone("gather, rows", [x, some_rows], pick_rows).both_ways()
    elements = alone("gather, elements", [x, anywhere], lambda _, x, i: x.gather(1, i), axis=1)
    yield from elements.both_ways()
    yield alone("scatter", [x, each_once, x], lambda _, x, *rest: x.scatter(1, *rest), axis=1)
    yield alone(
        "scatter_add", [x, anywhere, x], lambda _, x, *rest: x.scatter_add(1, *rest), axis=1
    )


def _added_memory(view: str) -> tuple[int, int]:
    """For a view that is doubled: the growth of this process, and the size of the result."""
    client = opwire.Client("", device="cpu")
    steps = [
        {"op": view, "args": ["x"], "attrs": VIEWS[view], "out": "view"},
        {"op": "multiply", "args": ["view", "two"], "out": "out"},
    ]
    for length in 1024, 8192:  # the first is for the compiler's own memory
        x = np.ones((length, length), np.float32)
        before = resident()
        reset_peak()
        out = client.execute(steps, {"x": x, "two": 2}, ["out"])["out"]
        grown = peak_resident() - before
    assert (out == 2).all()
    return grown, out.nbytes


def rows() -> Iterator[Row]:
    for mode in MODES:
        yield from (result.row() for result in race(__name__, mode, ["PyTorch"]))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        for view in VIEWS:
            if is_selected(name := f"A {view} into a multiply: memory, against its result"):
                grown, size = fresh.submit(_added_memory, view).result()
                yield Row(name, grown / size, f"{grown / MiB:.0f} MiB", at_most=1.25)
