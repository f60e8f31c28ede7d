"""Finding the executable for a program, with as little planning as its history allows.

Calls that differ only in their lengths are a *family*. The lengths are the template's, then the
dimensions of the inputs, and then the strides of those that are read with gaps. A family's first
plan is for its lengths as they are. When a call brings others, the lengths that have changed become
`SymInt`s, and the same planner runs on those. Replaying that run's `ShapeEnv` gives the plan for
any lengths that lead to the same decisions. Only where a program appends to a cache are the
changing lengths guessed, for its first plan.
"""

import itertools
import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from opwire_core.collector import fewer_collections
from opwire_core.dtypes import Number, from_numpy
from opwire_core.graph import TensorType
from opwire_core.ops.powers import LONG_EXPONENT, SHORT_EXPONENTS, pow_
from opwire_core.ops.random_bits import threefry
from opwire_core.program import ParsedProgram, StoredId, Template, size_of
from opwire_core.symbolic import ShapeEnv
from opwire_core.tracing import trace_with_ranges
from opwire_kernels.backend import Backend
from opwire_kernels.formulas import Formula
from opwire_kernels.growth import guess_next_lengths
from opwire_kernels.host_arrays import order_of, strides_over_gaps
from opwire_kernels.job import Executable
from opwire_kernels.lru import Lru
from opwire_kernels.planning.planner import Specialization, plan
from opwire_kernels.plans import Order, Plan, Supports
from opwire_kernels.tasks import FUSED_SIZE, Copy, Region, Rows, Task

CACHE_BYTES = 128 << 20
"""Three quarters are for plans. The rest is for recent replays, which are cheap to make again."""
MAX_VARIANTS = 12
"""The most symbolic plans that a family keeps."""
QUICK_SECONDS, QUICK_LAUNCHES = 0.005, 4096
"""A server's event loop may do a replay itself if the last took no more than these seconds, which
is how long any thread may hold Python's lock. The launches bound the time to lay memory out anew.
"""
_CODE_BYTES = 64 << 10
"""The bytes charged for each instruction whose machine code only this plan may be keeping alive."""
_ENV_ENTRY_BYTES = 384

Lengths = tuple[int, ...]


@dataclass
class _SymbolicPlan:
    env: ShapeEnv
    place: int
    """Where in the environment the plan is."""
    symbols: Sequence[int]
    """For each input of the environment, the position of a length that gives its value."""
    expected: Callable[[Sequence[int]], Lengths]
    """Takes `lengths` and then the symbols' values, and gives the lengths that a call must have."""
    lengths: Lengths
    latest: Executable
    env_bytes: int
    last_duration: float = math.inf
    last: Lengths = ()
    step: Lengths = ()
    """The symbols' values in the last replay, and how much they had grown since the one before."""
    grows_evenly: bool = False
    """Whether the step before was the same, as it is for a cache's lengths."""

    @property
    def is_quick(self) -> bool:
        launches = len(self.latest.plan.launches)
        return self.last_duration <= QUICK_SECONDS and launches <= QUICK_LAUNCHES

    @property
    def next_lengths(self) -> Lengths:
        return self.expected((*self.lengths, *map(operator.add, self.last, self.step)))

    def executable_for(self, lengths: Lengths) -> Executable | None:
        started, symbols = time.thread_time(), tuple(map(lengths.__getitem__, self.symbols))
        if self.expected((*self.lengths, *symbols)) != lengths:
            return None
        with fewer_collections():
            if (values := self.env.replay(symbols)) is None:
                return None
            made = self.latest = self.latest.resized(values[self.place])
        step = tuple(map(operator.sub, symbols, self.last))
        self.grows_evenly = step == self.step and min(step, default=-1) >= 0
        self.last, self.step = symbols, step
        self.last_duration = time.thread_time() - started
        return made


class _Family(NamedTuple):
    lengths: Lengths
    """The lengths of the last call that was planned."""
    symbols: tuple[int | None, ...]
    """For each length, the position of the first one that has always equalled it.

    It is None for a length that has never changed.
    """
    variants: tuple[_SymbolicPlan, ...] = ()

    def having_seen(self, lengths: Lengths) -> "_Family":
        first: dict[tuple[int | None, int, int], int] = {}
        histories = enumerate(zip(self.symbols, self.lengths, lengths, strict=True))
        symbols = tuple(
            None
            if symbol is None and old == new
            else first.setdefault((symbol, old, new), position)
            for position, (symbol, old, new) in histories
        )
        return _Family(lengths, symbols, self.variants)


class PlanCache:
    def __init__(self) -> None:
        self._plans: Lru[Any] = Lru(CACHE_BYTES * 3 // 4)
        """Families by their keys, and executables by key and lengths."""
        self._replayed: Lru[Executable] = Lru(CACHE_BYTES // 4)

    def executable(
        self,
        program: ParsedProgram,
        stored: Mapping[str, TensorType],
        backend: Backend,
        *,
        if_ready: bool,
    ) -> Executable | None:
        """With `if_ready`, gives None rather than do work that may take long."""
        inputs, lengths = _signature(program, stored, backend)
        keep = tuple([name for name, _ in program.keep]) if program.keep else ()
        key = backend.device, program.template, program.fetch, keep, program.donate, inputs
        found = self._find(key, lengths, if_quick=if_ready)
        if found is None and not if_ready:
            found = self._make(key, program, stored, inputs, lengths, backend)
        if found and found.ranges and not found.takes(program.inputs):
            if if_ready:
                return None
            # An integer is out of range, and tracing again raises the right error.
            planned = _plan(program, inputs, lengths, backend.supports)
            return _executable(program, *planned, backend, 0)
        return found

    def _find(self, key: object, lengths: Lengths, *, if_quick: bool) -> Executable | None:
        """An executable that is cached, or that a replay gives."""
        found: Executable | None = self._plans.get((key, lengths))
        if found := found or self._replayed.get((key, lengths)):
            return found
        family: _Family | None = self._plans.get(key)
        for variant in family.variants if family else ():
            if (variant.is_quick or not if_quick) and (made := variant.executable_for(lengths)):
                if variant.grows_evenly:
                    made.successor = partial(self._find, key, variant.next_lengths, if_quick=True)
                self._replayed.add((key, lengths), made, made.nbytes)
                return made
        return None

    def _make(
        self,
        key: tuple[object, ...],
        program: ParsedProgram,
        stored: Mapping[str, TensorType],
        inputs: Sequence[Any],
        lengths: Lengths,
        backend: Backend,
    ) -> Executable:
        family: _Family | None = self._plans.get(key)
        if family:
            family = family.having_seen(lengths)
            symbols = family.symbols
        else:
            family = _Family(lengths, (None,) * len(lengths))
            symbols = family.having_seen(guess_next_lengths(program, stored, lengths)).symbols
        key_bytes = program.template.nbytes + size_of((key, lengths, lengths))
        if symbols.count(None) == len(symbols):
            planned = _plan(program, inputs, lengths, backend.supports)
            made = _executable(program, *planned, backend, key_bytes)
            self._plans.add((key, lengths), made, made.nbytes)
            self._plans.add(key, family, key_bytes)
            return made
        variant = _plan_symbolically(program, inputs, lengths, symbols, backend, key_bytes)
        variants = (variant, *family.variants[: MAX_VARIANTS - 1])
        nbytes = sum(each.latest.nbytes + each.env_bytes for each in variants)
        self._plans.add(key, family._replace(variants=variants), nbytes)
        made = replace(variant.latest, nbytes=variant.latest.nbytes + variant.env_bytes)
        self._replayed.add((key, lengths), made, made.nbytes)
        return made


def _plan_symbolically(
    program: ParsedProgram,
    inputs: Sequence[Any],
    lengths: Lengths,
    varying: Sequence[int | None],
    backend: Backend,
    key_bytes: int,
) -> _SymbolicPlan:
    """`varying` is as `_Family.symbols`."""
    symbols = sorted({position for position in varying if position is not None})
    index = {position: len(lengths) + number for number, position in enumerate(symbols)}
    picks = [own if first is None else index[first] for own, first in enumerate(varying)]

    # An `itemgetter` of one item gives no tuple.
    expected = (
        operator.itemgetter(*picks) if len(picks) > 1 else lambda numbers: (numbers[picks[0]],)
    )

    def supports(task: Task) -> bool:
        """Ask the back end, with plain ints. A yes becomes a guard, which each replay checks.

        So does a refusal to fuse large `Rows`, or they would stay unfused at all later lengths.
        For small ones, the comparison of their size is the only guard.
        """
        is_supported = backend.supports(env.hint_at(env.capture(task)))
        if is_supported or (isinstance(task, Rows) and task.rows * task.length >= FUSED_SIZE):
            env.record(backend.supports, task, is_guard=True)
        return is_supported

    env = ShapeEnv([lengths[position] for position in symbols], static=[Formula])
    made, ranges = _plan(program, inputs, expected((*lengths, *env.inputs)), supports)
    place = env.capture(made)
    env.close(place)
    first = _executable(program, env.hint_at(place), ranges, backend, key_bytes)
    return _SymbolicPlan(env, place, symbols, expected, lengths, first, len(env) * _ENV_ENTRY_BYTES)


def _plan(
    program: ParsedProgram, inputs: Sequence[Any], lengths: Lengths, supports: Supports
) -> tuple[Plan, dict[str, range]]:
    """The plan, and the integers that its numbers may be."""
    count = len(program.lengths)
    dimensions = iter(lengths[count:])
    signature: dict[str, TensorType | Number] = {}
    orders: dict[str, Order] = {}
    gapped_ranks: dict[str, int] = {}
    exponents: dict[str, float] = {}
    for entry, given in zip(inputs, program.inputs.values(), strict=True):
        if isinstance(given, np.ndarray | StoredId):
            name, dtype, rank, order, has_gaps = entry
            signature[name] = TensorType(
                from_numpy(dtype), tuple(itertools.islice(dimensions, rank))
            )
            orders |= {name: order} if order else {}
            gapped_ranks |= {name: rank} if has_gaps else {}
        else:
            name, _, exponent = entry
            signature[name] = given
            exponents |= {name: exponent} if exponent else {}
    wanted = *program.fetch, *(name for name, _ in program.keep)
    outputs, ranges = trace_with_ranges(signature, program.template.bind(lengths[:count]), wanted)
    strides = {name: [*itertools.islice(dimensions, rank)] for name, rank in gapped_ranks.items()}
    specialization = Specialization(orders, strides, exponents, len(program.fetch), program.donate)
    return plan(outputs, specialization, supports), ranges


def _executable(
    program: ParsedProgram, plan: Plan, ranges: dict[str, range], backend: Backend, key_bytes: int
) -> Executable:
    executor, nbytes = backend.executor(plan), key_bytes + _weigh(plan)
    return Executable(plan, backend, executor, nbytes, ranges, program.fetch)


def _signature(
    program: ParsedProgram, stored: Mapping[str, TensorType], backend: Backend
) -> tuple[tuple[Any, ...], Lengths]:
    """What a plan depends on of each input, and all the lengths. Every call pays for this.

    A tensor's entry is its name, dtype and rank, its order in memory if that is not row-major, and
    whether it is read with gaps. A number's is its name, its class, and its value if that is an
    exponent with a short form.
    """
    entries: list[object] = []
    lengths, strides = list(program.lengths), list[int]()
    for name, given in program.inputs.items():
        if isinstance(given, np.ndarray):
            order, over_gaps = None, []
            if not given.flags.c_contiguous:
                order, over_gaps = order_of(given), strides_over_gaps(given, backend)
            entries.append((name, given.dtype, given.ndim, order, bool(over_gaps)))
            strides += over_gaps
            lengths += given.shape
        elif isinstance(given, StoredId):
            dtype, shape = stored[name]
            entries.append((name, dtype.numpy, len(shape), None, False))
            lengths += shape
        elif given in SHORT_EXPONENTS and type(given) is not complex:
            is_exponent = name in _uses(program.template).exponents
            entries.append((name, type(given), given if is_exponent else None))
        elif type(given) is int and abs(given) >= LONG_EXPONENT:
            is_key = name in _uses(program.template).random_keys and not _is_output(name, program)
            entries.append((name, int if is_key else _class_of(given), None))
        else:
            entries.append((name, type(given), None))
    return tuple(entries), tuple(lengths + strides)


class _Uses(NamedTuple):
    exponents: set[str]
    random_keys: set[str]
    """The names that only `threefry` reads, which takes every int64 alike."""


_known_uses: WeakKeyDictionary[Template, _Uses] = WeakKeyDictionary()


def _uses(template: Template) -> _Uses:
    if (uses := _known_uses.get(template)) is None:
        keys: set[str] = set()
        others: set[str] = set()
        for step in template.steps:
            (keys if step.op == threefry.name else others).update(step.args)
        exponents = {step.args[1] for step in template.steps if step.op == pow_.name}
        uses = _known_uses[template] = _Uses(exponents, keys - others)
    return uses


def _is_output(name: str, program: ParsedProgram) -> bool:
    return name in program.fetch or name in map(operator.itemgetter(0), program.keep)


def _class_of(number: int) -> str:
    """Large integers of one class trace alike, except that one may not fit a tensor's dtype."""
    return "vast" if number.bit_length() > 1023 else "long" if float(number) == number else "longer"


def _weigh(plan: Plan) -> int:
    """An upper estimate of the bytes that a plan takes, with its kernels."""
    tasks = {id(launch.task): launch.task for launch in plan.launches}.values()
    slots = len(plan.launches) + len(plan.outputs) + len(plan.tensors) + len(plan.scalars)
    return 2560 + sum(map(_weigh_task, tasks)) + 512 * slots + 256 * plan.operations


def _weigh_task(task: Task, is_in_rows: bool = False) -> int:
    if isinstance(task, Rows):
        return sum(_weigh_task(stage.task, is_in_rows=True) for stage in task.stages)
    if not isinstance(task, Region):
        return 4096 * (len(task.moves) if isinstance(task, Copy) else 2)
    inputs, instructions, outputs = task.formula
    own = sum(is_in_rows or task.is_fused or sum(each.parameters) > 1 for each in instructions)
    return 1536 * (1 + len(inputs) + len(instructions) + len(outputs)) + _CODE_BYTES * own
