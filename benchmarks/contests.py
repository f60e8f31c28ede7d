"""Timing the same work in opwire and in its rivals, each in a process of its own.

So no side's idle threads or allocator can slow another. The sides take turns, so that a noisy
machine treats all alike, and each allocates its results. One thread is timed by CPU time, and on
the same core for every side, since a virtual machine's cores are not equally fast.
"""

import importlib
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import opwire
from benchmarks.measure import Row, is_selected, ms, seconds

THREADS = int(os.environ.get("OPWIRE_THREADS") or len(os.sched_getaffinity(0)))
SHAPE = tuple(map(int, os.environ.get("BENCH_SHAPE", "1024,1024").split(",")))
SIZE = SHAPE[0] * SHAPE[1]
MODES = {"one thread": 1, "all threads": THREADS}
MIN_ROUNDS, MAX_ROUNDS = 3, 15
"""A short turn shows the machine at one moment only, so it comes again until `ENOUGH` is timed."""
ENOUGH = 0.1
"""Seconds, of all sides together."""
BURST = 7
"""The most calls in a turn, which also ends once it has taken `TURN` seconds."""
TURN = 0.05
SETTLE, BLAS_SETTLE = 0.02, 0.15
"""The seconds for which threads may spin after their work."""

Work = Callable[[], Sequence[Any]]
"""Gives the result and then, if there is a seed, the gradient in each float or complex array."""


class Contest(NamedTuple):
    name: str
    operands: Callable[[], Sequence[Any]]
    """Makes the arrays and numbers."""
    ours: Callable[[Sequence[Any], np.ndarray | None], Work]
    """Given the operands and the seed."""
    theirs: Callable[..., Any]
    """Given `torch` or `jax.numpy`, and then the operands."""
    at_least: float | None = None
    backward: bool = False
    constants: int = 0
    """How many of the last operands get no gradient."""

    def both_ways(self) -> tuple["Contest", "Contest"]:
        return self, self.with_backward()

    def with_backward(self) -> "Contest":
        return self._replace(name=f"{self.name} f+b", backward=True)


class Result(NamedTuple):
    contest: Contest
    mode: str
    times: dict[str, float]
    """By side. The copy is PyTorch's, of the first operand, and shows the limit of memory."""

    @property
    def speed_up(self) -> float:
        rivals = (each for side, each in self.times.items() if side not in ("opwire", "a copy"))
        return min(rivals) / self.times["opwire"]

    def row(self, at_least: float | None = None) -> Row:
        note = ", ".join(f"{side} {ms(each)}" for side, each in self.times.items())
        name = f"{self.contest.name}; {self.mode}"
        return Row(name, self.speed_up, note, at_least or self.contest.at_least)


def one_op(op: str, **attrs: Any) -> Callable[[Sequence[Any], np.ndarray | None], Work]:
    """Our side of a contest, as one call of the embedded client."""

    def prepare(operands: Sequence[Any], seed: np.ndarray | None) -> Work:
        client = opwire.Client("", device="cpu")

        def both() -> list[np.ndarray]:
            results = client.backward(op, *operands, grad_out=seed, return_out=True, **attrs)
            return [results.pop("out"), *results.values()]

        return (lambda: [client.run(op, *operands, **attrs)]) if seed is None else both

    return prepare


def uniform(dtype: str, shape: Sequence[int], low: float, high: float, draw: int = 0) -> np.ndarray:
    """Seeded values. Those of a complex dtype get an imaginary part of up to half the range."""
    random = np.random.default_rng(draw)
    values = random.uniform(low, high, shape)
    if "complex" in dtype:
        values = values + 1j * (high - low) * random.uniform(-0.5, 0.5, shape)
    return np.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def race(suite: str, mode: str, rivals: Sequence[str] = ("PyTorch", "a copy")) -> Iterator[Result]:
    """Time the selected contests of a module, once our answers agree with PyTorch's in float64."""
    chosen = [each for each in _contests(suite).values() if is_selected(f"{each.name}; {mode}")]
    spawn = multiprocessing.get_context("spawn")
    os.environ["OPENBLAS_NUM_THREADS"] = str(MODES[mode])  # a side reads it as it imports NumPy
    with ExitStack() as stack:
        sides = {
            side: stack.enter_context(ProcessPoolExecutor(1, spawn, _set_up, (side, MODES[mode])))
            for side in ("opwire", *rivals)
        }
        for contest in chosen:
            operands = contest.operands()
            seed, expected = _expected(contest, operands)
            for side, process in sides.items():
                answers = process.submit(_load, side, suite, contest.name, operands, seed).result()
                if side == "opwire":
                    _check(contest.name, answers, expected)
                _settle(side, mode)
            samples: dict[str, list[float]] = {side: [] for side in sides}
            for done in range(MAX_ROUNDS):
                if done >= MIN_ROUNDS and sum(map(sum, samples.values())) >= ENOUGH:
                    break
                for side, process in sides.items():
                    samples[side] += process.submit(_turn, MODES[mode]).result()
                    _settle(side, mode)
            medians = {side: statistics.median(each) for side, each in samples.items()}
            yield Result(contest, mode, medians)


def _settle(side: str, mode: str) -> None:
    """Wait for a side's spinning threads to sleep, or they would take a core from the next side."""
    if MODES[mode] > 1:
        time.sleep(BLAS_SETTLE if side == "NumPy" else SETTLE)


def mean_row(name: str, results: Sequence[Result], at_least: float) -> Iterator[Row]:
    """Nothing, if no row was selected."""
    if results:
        mean = statistics.geometric_mean(each.speed_up for each in results)
        worst = min(results, key=lambda each: each.speed_up)
        note = f"{len(results)} rows; the worst is {worst.contest.name}, {worst.speed_up:.2f} x"
        yield Row(f"{name}: geometric mean; {worst.mode}", mean, note, at_least)


def as_list(results: Any) -> list[Any]:
    """Work with no gradients may have a tuple of results."""
    return list(results) if isinstance(results, tuple) else [results]


def varies(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and operand.dtype.kind not in "biu"


def _contests(suite: str) -> dict[str, Contest]:
    return {each.name: each for each in importlib.import_module(suite).contests()}


def _widened(x: Any) -> Any:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) if varies(x) else x


def _expected(contest: Contest, operands: Sequence[Any]) -> tuple[Any, list[np.ndarray]]:
    """The seed, if there is one, and the right answers."""
    import torch

    torch.set_num_threads(1)
    wide, seed = [_widened(each) for each in operands], None
    if contest.backward:
        (out,) = _in_pytorch(contest, wide, None)()
        seed = uniform(next(filter(varies, operands)).dtype.name, out.shape, 0.5, 2, draw=9)
    return seed, [x.numpy(force=True) for x in _in_pytorch(contest, wide, _widened(seed))()]


def _check(name: str, answers: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    for answer, right in zip(answers, expected, strict=True):
        tolerance = 0.0
        if varies(answer):
            # The floor is for PyTorch's own error, over a million terms in float64.
            units = 1 if answer.itemsize == 2 else 32
            tolerance = max(units * float(ml_dtypes.finfo(answer.dtype).eps), 1e-10)
        allowed = tolerance * (abs(right) + abs(right).mean()) if tolerance else 0
        close = answer.shape == right.shape and np.isfinite(right).all()
        if not (close and (abs(_widened(answer) - 1 * right) <= allowed).all()):
            raise AssertionError(f"{name}: opwire's answer is not PyTorch's")


def _tensor(x: Any) -> Any:
    import torch

    if not isinstance(x, np.ndarray):
        return x
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def _in_pytorch(contest: Contest, operands: Sequence[Any], seed: Any) -> Work:
    import torch

    tensors, g = [_tensor(each) for each in operands], _tensor(seed)
    if seed is None:
        return lambda: as_list(contest.theirs(torch, *tensors))
    variables = zip(tensors, operands[: len(operands) - contest.constants], strict=False)
    leaves = [x.requires_grad_() for x, given in variables if varies(given)]

    def both() -> list[Any]:
        out = contest.theirs(torch, *tensors)
        return [out, *torch.autograd.grad(out, leaves, g)]

    return both


def _in_torch_compile(contest: Contest, operands: Sequence[Any], seed: Any) -> Work:
    import torch

    return _in_pytorch(
        contest._replace(theirs=torch.compile(contest.theirs, fullgraph=True)), operands, seed
    )


def _in_jax(contest: Contest, operands: Sequence[Any], seed: Any) -> Work:
    import jax

    @jax.jit
    def both(g: Any, *arrays: Any) -> Any:
        out, backward = jax.vjp(lambda *each: contest.theirs(jax.numpy, *each), *arrays)
        return out, *backward(g)

    arrays = jax.device_put([seed, *operands])
    return lambda: jax.block_until_ready(both(*arrays))


def _in_float32(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [x.astype(np.float32, copy=False) for x in operands]


def _in_numpy(contest: Contest, operands: Sequence[Any], seed: Any) -> Work:
    arrays = _in_float32(operands)
    return lambda: [contest.theirs(np, *arrays)]


def _copying(contest: Contest, operands: Sequence[Any], seed: Any) -> Work:
    source = _tensor(operands[0])
    target = source.clone()
    return lambda: [target.copy_(source)]


_RIVALS = {
    "PyTorch": _in_pytorch,
    "torch.compile": _in_torch_compile,
    "jax.jit": _in_jax,
    "NumPy": _in_numpy,
    "opwire in float32": lambda contest, operands, seed: contest.ours(_in_float32(operands), seed),
    "a copy": _copying,
}

# What follows runs in a side's own process.
_loaded: list[Work] = []


def _set_up(side: str, threads: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if side.startswith("opwire"):
        os.environ["OPWIRE_THREADS"] = str(threads)
    elif side == "jax.jit":  # XLA takes as many threads as it has cores
        os.environ["JAX_PLATFORMS"] = "cpu"
    elif side != "NumPy":
        importlib.import_module("torch").set_num_threads(threads)


def _load(side: str, suite: str, name: str, operands: Sequence[Any], seed: Any) -> Sequence[Any]:
    """Make a contest the current one, and run it once. Our side gives its answers."""
    contest = _contests(suite)[name]
    *operands, seed = (x.copy("K") if isinstance(x, np.ndarray) else x for x in (*operands, seed))
    if side == "opwire":
        _loaded[:] = [contest.ours(operands, seed)]
        return _loaded[0]()
    _loaded[:] = [_RIVALS[side](contest, operands, seed)]
    _loaded[0]()
    return ()


def _turn(threads: int) -> list[float]:
    clock = time.process_time if threads == 1 else time.perf_counter
    times: list[float] = []
    while len(times) < BURST and sum(times) < TURN:
        times.append(seconds(_loaded[0], clock))
    return times
