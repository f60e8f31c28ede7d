"""The CUDA back end against PyTorch on the same GPU, on data that is already there.

Each side queues its work several times and waits once, so the times are the device's. Both sides
allocate their results, from their own pools.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import matmul
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import MiB, Row, interleaved, ms
from opwire_core import conversion, dtypes
from opwire_core.dtypes import Array
from opwire_core.requests import read_program
from opwire_kernels.backend import Buffer, claim_nothing
from opwire_kernels.cuda.backend import CudaBackend
from opwire_kernels.cuda.discovery import open_gpu
from opwire_kernels.engine import Engine

SHAPE = 8192, 8192
REPEATS = 20
CHAIN = ["s sgn x", "a abs x", "p pow a e", "n multiply s p", "d add one y", "out divide n d"]

SOFTMAX = ["m max x", "top detach m", "d subtract x top", "p exp d", "s sum p", "out divide p s"]

Step = dict[str, Any]


class Contest(NamedTuple):
    name: str
    steps: list[Step]
    """From `x` and maybe `y` to `out`."""
    theirs: Callable[..., Any]
    operands: tuple[Array, ...]
    seed: Array | None = None
    """The gradient in the result, if the backward pass is timed too."""
    at_least: float = 0.9
    near_copy: bool = False
    """Whether it must also come near the bandwidth of a copy."""
    is_chain: bool = False
    """Whether it must take little memory beyond its inputs and outputs."""
    sums_products: bool = False
    """Whether it has the error of the BLAS's long sums."""


def contests(shape: tuple[int, int]) -> Iterator[Contest]:
    random = np.random.default_rng(0)
    x, y, g = (random.random(shape, np.float32) + np.float32(0.5) for _ in range(3))
    signed = x - np.float32(1)
    z = (signed + 1j * (y - 1)).astype(np.complex64)
    # Factors near 1, so that even the flat product stays normal.
    factors = np.exp(signed * np.float32(1e-4))
    with_zeros = np.where(y < 0.501, np.float32(0), factors)

    def one(op: str, args: str, **attrs: Any) -> list[Step]:
        return [{"op": op, "args": list(args), "attrs": attrs, "out": "out"}]

    def cumprod(dim: int | None) -> Callable[[Any], Any]:
        return lambda a: (a.flatten() if dim is None else a).cumprod(dim or 0)

    roll = one("roll", "x", shifts=[3, 5], axis=[0, 1])
    for contest in (
        Contest("divide", one("divide", "xy"), lambda a, b: a / b, (x, y), near_copy=True),
        Contest("pow", one("pow", "xy"), lambda a, b: a**b, (x, y)),
        Contest("sgn", one("sgn", "x"), lambda a: a.sgn(), (signed,), near_copy=True),
        Contest("sgn, complex64", one("sgn", "x"), lambda a: a.sgn(), (z,)),
        Contest("roll", roll, lambda a: a.roll((3, 5), (0, 1)), (x,), near_copy=True),
    ):
        yield contest
        seed = g.astype(contest.operands[0].dtype)
        yield contest._replace(name=f"{contest.name} f+b", seed=seed, near_copy=False)

    for layout, dim in {"last axis": -1, "first axis": 0, "flat": None}.items():
        scan, seed = (one("cumprod", "x", dim=dim), cumprod(dim)), g.ravel() if dim is None else g
        yield Contest(f"cumprod, {layout}", *scan, (factors,), at_least=0.6 if dim is None else 0.9)
        yield Contest(f"cumprod f+b, {layout}", *scan, (factors,), seed)
        yield Contest(f"cumprod f+b with zeros, {layout}", *scan, (with_zeros,), seed, at_least=2)

    def chain(a: Any, b: Any) -> Any:
        return a.sgn() * a.abs() ** 1.7 / (1 + b)

    yield Contest("chain f+b", program(*CHAIN), chain, (signed, y), g, 2, is_chain=True)

    square = slice(min(shape)), slice(min(shape))
    turned = program("t transpose x", "out add t y", transpose={"perm": [1, 0]})
    yield Contest("x.T + y", turned, lambda a, b: a.T + b, (x[square], y[square]), near_copy=True)
    for layout, axis in {"last axis": -1, "first axis": 0, "all": None}.items():
        total = one("sum", "x", axis=axis)
        yield Contest(f"sum, {layout}", total, partial(_sum, axis=axis), (x,))

    along_rows = {"axis": -1, "keepdim": True}
    softmax = program(*SOFTMAX, max=along_rows, sum=along_rows)
    for length in sorted({min(each, shape[1]) for each in (128, 1024, 8192)}):
        lines, seed = signed.reshape(-1, length), g.reshape(-1, length)
        contest = Contest(f"softmax, rows of {length}", softmax, lambda a: a.softmax(-1), (lines,))
        yield contest
        yield contest._replace(name=f"softmax f+b, rows of {length}", seed=seed)

    side = min(shape)
    products = {
        "square": [(side, side), (side, side)],
        "a vector by a matrix": [(1, side), (side, side)],
        "a batch of small ones": [(-1, side // 32, side // 128), (-1, side // 128, side // 32)],
    }
    for dtype in dtypes.bfloat16, dtypes.float32:
        for name, (left, right) in products.items():
            a, b = (each[square].astype(dtype.numpy) for each in (signed, y - 1))
            operands = (a[:1] if left[0] == 1 else a).reshape(left), b.reshape(right)
            yield Contest(
                f"matmul, {dtype}, {name}",
                one("matmul", "xy"),
                matmul,
                operands,
                sums_products=True,
            )
    yield from window_contests(shape)


def window_contests(shape: tuple[int, int]) -> Iterator[Contest]:
    """Layers of ResNet and MobileNet, at a batch of 32. A smaller `shape` shrinks them."""
    import torch

    # By default cuDNN rounds float32 operands to 10 bits, which opwire never does.
    torch.backends.cudnn.allow_tf32 = False
    random, functional, shrinking = (
        np.random.default_rng(0),
        torch.nn.functional,
        SHAPE[0] // shape[0],
    )
    batch = max(32 // shrinking, 1)

    def drawn(*lengths: int) -> Array:
        return random.standard_normal(lengths, np.float32)

    for given, made, side, size, stride, is_depthwise in (
        (3, 64, 224, 7, 2, False),
        (64, 64, 56, 3, 1, False),
        (128, 256, 28, 3, 2, False),
        (512, 512, 7, 3, 1, False),
        (144, 24, 56, 1, 1, False),
        (144, 144, 56, 3, 1, True),
        (96, 96, 112, 3, 2, True),
    ):
        kind = "depthwise" if is_depthwise else f"{given} to {made} channels"
        name = f"conv2d {size} x {size}, stride {stride}, {kind}, {side} x {side}"
        given, made, side = (max(n // shrinking, min(n, 10)) for n in (given, made, side))
        attrs = {"stride": stride, "padding": size // 2, "groups": given if is_depthwise else 1}
        operands = (
            drawn(batch, given, side, side),
            drawn(made, given // attrs["groups"], size, size),
        )
        steps, theirs = program("out conv2d x y", conv2d=attrs), partial(functional.conv2d, **attrs)
        yield (contest := Contest(name, steps, theirs, operands, at_least=0.6, sums_products=True))
        seed = drawn(batch, made, *[-(-side // stride)] * 2)
        yield contest._replace(name=f"{name} f+b", seed=seed)


def program(*lines: str, **attrs: dict[str, Any]) -> list[Step]:
    """Each line is a result, an op and its operands. The keywords give an op its attributes."""
    return [
        {"op": op, "args": args, "attrs": attrs.get(op, {}), "out": out}
        for out, op, *args in map(str.split, lines)
    ]


def _sum(x: Any, axis: int | None) -> Any:
    return x.sum(axis)


class Resident:
    """A contest's plan, with its inputs on the device."""

    def __init__(self, backend: CudaBackend, contest: Contest) -> None:
        inputs: dict[str, Any] = dict(zip("xy", contest.operands, strict=False))
        steps = list(contest.steps)
        if contest.seed is not None:
            steps += [{"op": "grad", "args": ["out", x, "g"], "out": f"d{x}"} for x in inputs]
            inputs["g"] = contest.seed
        fetch = [step["out"] for step in steps[len(contest.steps) - 1 :]]
        inputs |= {"e": 1.7, "one": 1}
        request = read_program({"inputs": inputs, "steps": steps, "fetch": fetch})
        job = Engine([backend]).prepare(request.program)

        self._backend, self._plan = backend, job.executable.plan
        self._executor = job.executable.executor
        resident_bytes = sum(inputs[name].nbytes for name in self._plan.tensors.values())
        self.planned_bytes = resident_bytes + job.executable.peak_bytes
        self.moved_bytes = resident_bytes + sum(type.nbytes for type in job.fetched_types)
        self._inputs: dict[int, Buffer] = {
            slot: conversion.scalar(inputs[given] if isinstance(given, str) else given, dtype)
            for slot, (given, dtype) in self._plan.scalars.items()
        }
        with backend.start(lambda: None) as run:
            for slot, name in self._plan.tensors.items():
                self._inputs[slot] = run.upload(inputs[name].reshape(-1))
            run.finish([])

    def run(self, repeats: int = 1, fetch: bool = False) -> Sequence[Array]:
        with self._backend.start(lambda: None) as run:
            for _ in range(repeats):
                values: dict[Any, Buffer] = dict(self._inputs)
                self._executor.execute(run, values, lambda: None, claim_nothing)
            return run.finish([values[slot] for slot, _ in self._plan.outputs] if fetch else [])


class MeteredPool:
    """Notes the most that a pool has had in use."""

    def __init__(self, pool: Any) -> None:
        self._pool, self.peak = pool, 0

    def malloc(self, size: int) -> Any:
        memory = self._pool.malloc(size)
        self.peak = max(self.peak, self._pool.used_bytes())
        return memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)


def to_pytorch(array: Array, device: str) -> Any:
    import torch

    if array.dtype == dtypes.bfloat16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
    return torch.from_numpy(array).to(device)


def in_pytorch(contest: Contest, device: str, wide: bool = False) -> Callable[[], list[Any]]:
    import torch

    def tensor(array: Array) -> Any:
        there = to_pytorch(array, device)
        return there.to(torch.promote_types(there.dtype, torch.float64)) if wide else there

    operands = [tensor(each).requires_grad_(contest.seed is not None) for each in contest.operands]
    seed = None if contest.seed is None else tensor(contest.seed)

    def run() -> list[Any]:
        out = contest.theirs(*operands)
        gradients = () if seed is None else torch.autograd.grad(out, operands, seed)
        # For a real sgn it gives a zero that has no memory. We write ours, so it must too.
        return [out, *(each.clone() if each._is_zerotensor() else each for each in gradients)]

    return run


def check_agreement(ours: Sequence[Array], contest: Contest, device: str) -> None:
    for got, exact in zip(ours, in_pytorch(contest, device, wide=True)(), strict=True):
        # PyTorch's gradient of the chain is NaN at 0, and that of sgn cancels.
        exact = exact.detach().reshape(-1).nan_to_num()
        error = (to_pytorch(got, device) - exact).abs()
        # A long product has the BLAS's error, and a bfloat16 one is rounded to 8 bits.
        bound = 2**-8 if got.itemsize == 2 else 5e-5 if contest.sums_products else 1e-5
        if not (error <= bound * (exact.abs() + exact.abs().mean())).all():
            raise AssertionError(f"{contest.name}: the results differ from PyTorch's")


def rows(
    backend: CudaBackend | None = None,
    device: str = "cuda",
    shape: tuple[int, int] = SHAPE,
    repeats: int = REPEATS,
) -> Iterator[Row]:
    import torch

    backend = backend or CudaBackend(open_gpu(0)[0])
    pool = backend.gpu.pool

    def queued(work: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(repeats):
                work()
            if device != "cpu":
                torch.cuda.synchronize()

        return run

    source, target = torch.ones(2, math.prod(shape), device=device)

    def measure(contest: Contest) -> Iterator[Row]:
        meter = backend.gpu.pool = MeteredPool(pool)
        meter.peak = before = backend.memory_in_use
        resident = Resident(backend, contest)
        check_agreement(resident.run(fetch=True), contest, device)
        peak, backend.gpu.pool = meter.peak - before, pool
        times = interleaved(
            lambda: resident.run(repeats),
            queued(in_pytorch(contest, device)),
            queued(lambda: target.copy_(source)),
            rounds=min(repeats, 5),
        )
        ours, theirs, copy = (each / repeats for each in times)

        note = f"opwire {ms(ours)}, PyTorch {ms(theirs)}"
        yield Row(contest.name, theirs / ours, note, at_least=contest.at_least)
        if contest.near_copy:
            speed, limit = resident.moved_bytes / ours, 2 * source.nbytes / copy
            note = f"opwire {speed / 1e9:.0f} GB/s, a copy {limit / 1e9:.0f} GB/s"
            yield Row(f"{contest.name}, bandwidth", speed / limit, note, at_least=0.8)
        note, share = f"{peak / MiB:.1f} MiB", peak / resident.planned_bytes
        yield Row(f"{contest.name}, memory over plan", share, note, at_least=0.9, at_most=1.1)
        if contest.is_chain:
            share = peak / resident.moved_bytes
            yield Row(f"{contest.name}, memory over inputs and outputs", share, note, at_most=1.1)

    for contest in contests(shape):
        yield from measure(contest)
