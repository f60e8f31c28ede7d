"""The interface between the engine and a device."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from opwire_core.dtypes import Array
from opwire_core.errors import OutOfMemoryError
from opwire_kernels.plans import Plan, Slot
from opwire_kernels.tasks import Task

Buffer = Any
"""A flat tensor on a device, of the back end's own type.

It is freed when its last reference goes.
"""

RECENT_KERNELS = 128
"""How many kernels a back end caches, beside those of cached plans. One takes up to 200 KB."""

StopCheck = Callable[[], None]
"""A function that raises if the program should stop. Long work calls it now and then."""


Claim = Callable[[Collection[Slot]], None]
"""Makes these donated inputs safe to write over. It may replace their buffers with copies."""


def claim_nothing(slots: Collection[Slot]) -> None:
    """The `Claim` for a plan that has no donated inputs."""


def no_room(nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"the host has no room just now for the {nbytes} bytes this program needs"
    )


class Transfers(Protocol):
    """One program's use of a device. Work may lag behind the calls, until `finish`."""

    def upload(self, array: Array) -> Buffer:
        """Take a flat host array, which is not to be changed. The buffer may share its memory."""

    def finish(self, fetch: Sequence[Buffer]) -> Sequence[Array]:
        """Wait for all work, raise any error that it met, and give these buffers as flat arrays.

        An array may share its buffer's memory.
        """


class Executor(Protocol):
    """A plan, prepared for one back end. It may run any number of times, from any thread."""

    @property
    def peak_bytes(self) -> int:
        """The most memory that a run holds at once, beyond its inputs."""

    def compile(self, check_stop: StopCheck) -> Any:
        """Compile what the plan needs, unless that has been done."""

    def resized(self, plan: Plan) -> "Executor":
        """An executor for the same launches, slots and kinds of task, at other lengths.

        A task that doesn't depend on the changed lengths is the same object in both plans.
        """

    def execute(
        self, run: Any, values: dict[Slot, Buffer], check_stop: StopCheck, claim: Claim
    ) -> None:
        """Given the plan's inputs in `values`, add its outputs. `run` is from `Backend.start`.

        It may write over a donated input, after one call of `claim`. If any check on data fails,
        it must have written over none.
        """


class Backend(Protocol):
    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""

    @property
    def healthy(self) -> bool:
        """False once the device can run nothing more in this process."""

    @property
    def memory_in_use(self) -> int | None:
        """The bytes of a device's own memory that buffers hold now. None for the host."""

    @property
    def capacity(self) -> int | None:
        """The bytes that the device has, if its memory is its own."""

    def supports(self, task: Task) -> bool:
        """Whether it runs a task that `tasks.py` calls optional. If not, plainer tasks are used."""

    def executor(self, plan: Plan) -> Executor: ...

    def meanwhile(self, chore: Callable[[], None]) -> None:
        """Offer some Python to run beside the next program. It may be dropped, or fail unseen."""

    def start(self, check_stop: StopCheck) -> AbstractContextManager[Transfers]:
        """Begin a program. Several may be under way at once, on different threads."""
