"""Running a planned program on a back end."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from opwire_core import conversion
from opwire_core.dtypes import Array, Number
from opwire_core.errors import DivisionByZeroError, IndexOutOfRangeError
from opwire_core.graph import Derived, TensorType
from opwire_core.program import ParsedProgram
from opwire_kernels.backend import Backend, Buffer, Executor, StopCheck, Transfers, no_room
from opwire_kernels.cpu.executor import CpuExecutor, Output
from opwire_kernels.host_arrays import flattened, shaper
from opwire_kernels.plans import Plan, Slot
from opwire_kernels.readers import Reading
from opwire_kernels.store import Store, StoredTensor

Inputs = Mapping[str, Any]
JobFunction = Callable[[Sequence[Any], StopCheck], dict[str, Array]]
"""Runs a job on the values of another call, and gives the fetched arrays by name."""


@dataclass(slots=True)
class Download:
    """How to make one fetched value from the arrays that `Transfers.finish` gives."""

    name: str
    type: TensorType
    place: int | None
    """Which of those arrays it is. An empty tensor has none."""
    is_shared: bool
    """Whether an input or an earlier value has that memory too."""
    is_kept: bool
    """Whether the store will."""
    shaped: Callable[[Array], Array]
    """Gives the flat array its shape."""


@dataclass
class Executable:
    """A plan for a back end. Its outputs are the fetched values, and then the kept ones."""

    plan: Plan
    backend: Backend
    executor: Executor
    nbytes: int
    """The host memory that the plan takes, with the program that it was made from."""
    ranges: Mapping[str, range]
    """The integers that each of these inputs may be."""
    fetch: Sequence[str]
    last_duration: float = field(default=math.inf, init=False)
    """The seconds of its last run, or until then of the run that it was planned ahead from."""
    successor: Callable[[], "Executable | None"] | None = field(default=None, init=False)
    """Gives the plan for the lengths that a loop is likely to have next, if that is quick."""

    def __post_init__(self) -> None:
        outputs, count = self.plan.outputs, len(self.fetch)
        self.peak_bytes = max(self.executor.peak_bytes, sum([type.nbytes for _, type in outputs]))
        """The most memory that a run holds beyond its inputs.

        Every output counts, since one that repeats an input or another output may be copied.
        """
        self._numbers: dict[Slot, tuple[Number, Array]] = {}
        """For each scalar, the Python number of the last run, and the array that was made of it."""
        shared: set[Slot | None] = {*self.plan.tensors, *self.plan.scalars}
        kept = {slot for slot, _ in outputs[count:]}
        self.fetched_slots: dict[Slot, int] = {}
        self.downloads: list[Download] = []
        orders = dict(self.plan.orders)
        for name, (slot, type) in zip(self.fetch, outputs, strict=False):
            slots = self.fetched_slots
            place = None if slot is None else slots.setdefault(slot, len(slots))
            shaped = shaper(type.shape, orders.get(len(self.downloads)))
            self.downloads.append(Download(name, type, place, slot in shared, slot in kept, shaped))
            shared.add(slot)

    @property
    def makes_each_output(self) -> bool:
        """Whether each fetched value is a buffer of its own, which a task has written."""
        return all(each.place is not None and not each.is_shared for each in self.downloads)

    def resized(self, plan: Plan) -> "Executable":
        """The same plan at other lengths."""
        return replace(self, plan=plan, executor=self.executor.resized(plan))

    def takes(self, inputs: Inputs) -> bool:
        return all(int(inputs[name]) in allowed for name, allowed in self.ranges.items())

    def scalars(self, inputs: Inputs) -> dict[Slot, Buffer]:
        """The plan's numbers, as arrays. A number that is the last run's is not converted again."""
        values, known = {}, self._numbers
        for slot, (given, dtype) in self.plan.scalars.items():
            source = given.source if isinstance(given, Derived) else given
            number = inputs[source] if isinstance(source, str) else source
            if (last := known.get(slot)) is None or last[0] is not number:
                derived = given.rule(number, given.dtype) if isinstance(given, Derived) else number
                last = known[slot] = number, conversion.scalar(derived, dtype)
            values[slot] = last[1]
        return values

    def compiled(self, check_stop: StopCheck) -> Any:
        return self.executor.compile(check_stop)

    def plan_ahead(self) -> None:
        """Make its successor. Compile that for the CPU too, if its machine code exists."""

        def refuse_to_wait() -> None:
            raise TimeoutError

        if self.successor and (following := self.successor()) and self.backend.device == "cpu":
            with suppress(TimeoutError):
                following.compiled(refuse_to_wait)
                following.last_duration = self.last_duration


@dataclass(slots=True)
class Job:
    """A checked and planned program. Its input arrays need hold their data only when it runs."""

    program: ParsedProgram
    executable: Executable
    stored: Mapping[str, StoredTensor]
    """The inputs that come from the store."""
    peak_bytes: int
    """The most memory that it holds at once, input arrays included."""
    store: Store
    owner: str
    isolate: bool
    """Whether the caller may go on to change the arrays that it gave or got."""
    reading: Reading | None
    _has_claimed: bool = False

    @property
    def fetched_types(self) -> list[TensorType]:
        return [each.type for each in self.executable.downloads]

    def ends_within(self, seconds: float) -> bool:
        """A forecast from the last run of its plan. It is False with a GPU, which may be busy."""
        if self.executable.last_duration >= seconds or self.executable.backend.device != "cpu":
            return False
        return not self.stored or all(each.backend.device == "cpu" for each in self.stored.values())

    def run(
        self, check_stop: StopCheck = lambda: None, inputs: Inputs | None = None
    ) -> dict[str, Array]:
        """The fetched arrays. The store changes only if all else has succeeded.

        The exception is donated tensors, which leave it just before a task first writes over one.
        Any `inputs` stand in for the program's own, as in `as_function`.
        """
        executable = self.executable
        executable.executor.compile(check_stop)
        started = time.perf_counter()
        try:
            with executable.backend.start(check_stop) as run:
                values = self._input_buffers(run, inputs or self.program.inputs, check_stop)
                executable.executor.execute(
                    run, values, check_stop, partial(self._claim, run, values)
                )
                kept = self._kept(run, values) if self.program.keep else {}
                arrays = self._fetched(run, values)
        except (DivisionByZeroError, IndexOutOfRangeError):
            # A GPU reports these late, after a claim, but has then written over nothing.
            claimed = self._donated_ids().items() if self._has_claimed else ()
            self.store.update(self.owner, {id: self.stored[name] for name, id in claimed}, ())
            raise
        except MemoryError:
            raise no_room(self.peak_bytes) from None
        if kept or self.program.release or self.program.donate:
            self.store.update(
                self.owner, kept, (*self.program.release, *self._donated_ids().values())
            )
        executable.last_duration = time.perf_counter() - started
        return arrays

    def as_function(self, names: Sequence[str], check_stop: StopCheck) -> JobFunction:
        """For a job that doesn't use the store: a function that runs it on other arrays.

        It takes values for these names, which must have the numbers, dtypes, shapes and strides of
        the job's own. It keeps none of the job's arrays alive.
        """
        executable, plan = self.executable, self.executable.plan
        if not (isinstance(executable.executor, CpuExecutor) and executable.makes_each_output):
            job = replace(self, program=replace(self.program, inputs={}))
            return lambda given, check: job.run(check, dict(zip(names, given, strict=True)))

        # Nothing is moved or copied, so all but the executor's work is done just once.
        places = {slot: names.index(name) for slot, name in plan.tensors.items()}
        orders, scalars = dict(plan.orders), executable.scalars(self.program.inputs)
        outputs = [
            Output(name, cast(Slot, slot), type, orders.get(place))
            for place, (name, (slot, type)) in enumerate(
                zip(executable.fetch, plan.outputs, strict=True)
            )
        ]
        return executable.executor.as_function(places, scalars, outputs, check_stop)

    def _donated_ids(self) -> dict[str, str]:
        inputs: Inputs = self.program.inputs
        return {name: inputs[name].id for name in self.program.donate}

    def _claim(self, run: Transfers, values: dict[Slot, Buffer], slots: Collection[Slot]) -> None:
        """Make these donated inputs safe to write over, by copying any that is shared.

        Their IDs leave the store first, so that no new job can start to read them after the check.
        """
        assert self.reading
        ids, self._has_claimed = self._donated_ids(), True
        self.store.update(self.owner, {}, ids.values())
        read_by_others = self.reading.of_others()
        for slot in slots:
            stored = self.stored[name := self.executable.plan.tensors[slot]]
            if not stored.is_exclusive or ids[name] in read_by_others:
                values[slot] = run.upload(run.finish([values[slot]])[0].copy())

    def _input_buffers(
        self, run: Transfers, inputs: Inputs, check_stop: StopCheck
    ) -> dict[Slot, Buffer]:
        plan, values = self.executable.plan, self.executable.scalars(inputs)
        for slot, name in plan.tensors.items():
            if name in self.stored:
                values[slot] = self._resident(run, self.stored[name], check_stop)
            else:
                values[slot] = run.upload(flattened(inputs[name], self.executable.backend))
        for output, _ in plan.outputs if self.stored else ():
            if output in plan.tensors and (stored := self.stored.get(plan.tensors[output])):
                stored.is_exclusive = False  # a reply or another ID is about to share it
        return values

    def _resident(self, run: Transfers, stored: StoredTensor, check_stop: StopCheck) -> Buffer:
        if stored.backend is self.executable.backend:
            return stored.buffer
        with stored.backend.start(check_stop) as elsewhere:
            (array,) = elsewhere.finish([stored.buffer])
        return run.upload(array)

    def _kept(self, run: Transfers, values: Mapping[Slot, Buffer]) -> dict[str, StoredTensor]:
        plan, kept = self.executable.plan, {}
        outputs = plan.outputs[len(self.program.fetch) :]
        uses = Counter([slot for slot, _ in plan.outputs])
        for (_, id), (slot, type) in zip(self.program.keep, outputs, strict=True):
            buffer = None if slot is None else values[slot]
            if self.isolate and slot in plan.tensors and plan.tensors[slot] not in self.stored:
                buffer = run.upload(np.array(self.program.inputs[plan.tensors[slot]]).ravel("K"))
            kept[id] = StoredTensor(type, self.executable.backend, buffer)
            is_input = slot in plan.tensors or slot in plan.scalars
            kept[id].is_exclusive = uses[slot] == 1 and not is_input
        return kept

    def _fetched(self, run: Transfers, values: Mapping[Slot, Buffer]) -> dict[str, Array]:
        executable, arrays = self.executable, {}
        flat = run.finish([values[slot] for slot in executable.fetched_slots])
        for each in executable.downloads:
            array = np.empty(0, each.type.dtype.numpy) if each.place is None else flat[each.place]
            if each.is_shared and self.isolate:
                array = array.copy()
            elif each.is_kept:
                array = array.view()
                array.flags.writeable = False
            arrays[each.name] = each.shaped(array)
        return arrays
