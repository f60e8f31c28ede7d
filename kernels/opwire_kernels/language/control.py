"""Variables, branches, loops and calls. A branch takes one bool, never a vector of them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, Generic, TypeVar

from opwire_core import dtypes
from opwire_kernels.language.recording import Function, Statement, current, recording
from opwire_kernels.language.values import (
    Value,
    add,
    any_lane,
    constant,
    parameter,
    tree_leaves,
    tree_map,
    where,
)

T = TypeVar("T")


class Variable(Generic[T]):
    """A tree of values that can be assigned to, and so carried out of a block or round a loop."""

    def __init__(self, first: T, lanes: int = 1) -> None:
        lanes = max(lanes, *(part.lanes for part in tree_leaves(first)))
        self._cells = tree_map(lambda part: add("variable", part.dtype, lanes), first)
        self.value = first

    @property
    def value(self) -> T:
        value: T = tree_map(lambda cell: add("get", cell.dtype, cell.lanes, cell), self._cells)
        return value

    @value.setter
    def value(self, new: T) -> None:
        for cell, part in zip(tree_leaves(self._cells), tree_leaves(new), strict=True):
            assert part.dtype is cell.dtype
            cell.needs.append(add("set", cell.dtype, cell.lanes, cell, part.splat(cell.lanes)))


def when(condition: Value, *, is_rare: bool = False) -> AbstractContextManager[None]:
    """`with when(condition):` records an `if`."""
    assert condition.lanes == 1
    op = "rarely" if is_rare else "when"
    return current().inside(Statement(op, dtypes.bool_, 1, (condition,), []))


def repeat() -> AbstractContextManager[None]:
    """`with repeat():` records a loop, which only `break_if` ends."""
    return current().inside(Statement("repeat", dtypes.bool_, 1, (), []))


def break_if(condition: Value) -> None:
    assert condition.lanes == 1
    innermost = next(block for block in reversed(current().blocks) if block.op == "repeat")
    innermost.needs.append(add("break", dtypes.bool_, 1, condition, attr=innermost))


def loop(start: Value | int, stop: Value, step: Value | int = 1) -> Iterator[Value]:
    """`for i in loop(start, stop, step):` records a loop over that range, which counts upward.

    A range that is known to have one item gives it as a constant, so that the body can fold it.
    """
    start = start if isinstance(start, Value) else constant(start, stop.dtype)
    is_known = isinstance(step, int) and None not in (start.known, stop.known)
    if is_known and 0 < stop.known - start.known <= step:
        with repeat():
            yield start
            break_if(constant(True, dtypes.bool_))
        return
    counter = Variable(start)
    with repeat():
        index = counter.value
        break_if(index >= stop)
        yield index
        counter.value = index + step


def call(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, out of line: its code is made once, however many kernels call it.

    It may use no values but its arguments, which are trees.
    """
    given = tree_leaves(args)
    lanes = max(part.lanes for part in given)

    def record() -> T:
        types = tree_map(lambda part: part.dtype.name, args)
        callee, shape = _subroutine(function, types, lanes, current().converts_halves)
        made = add("call", dtypes.bool_, lanes, *(x.splat(lanes) for x in given), attr=callee)
        results: T = tree_map(
            lambda index: add("result", callee.results[index].dtype, lanes, made, attr=index), shape
        )
        return results

    return current().once((function, *(part.number for part in given)), record)


def rarely(condition: Value, function: Callable[..., T], *args: Any, otherwise: T) -> T:
    """`function(*args)` in the lanes where the condition holds, and elsewhere `otherwise`.

    It is called only if some lane needs it, so the common path stays short.
    """
    if condition.known is not None:
        return call(function, *args) if condition.known else otherwise
    parts = tree_leaves((condition, args, otherwise))

    def record() -> T:
        result = Variable(otherwise, max(part.lanes for part in parts))
        with when(any_lane(condition), is_rare=True):
            result.value = where(condition, call(function, *args), otherwise)
        return result.value

    return current().once(("rarely", function, *(part.number for part in parts)), record)


@lru_cache(maxsize=512)
def _subroutine(
    function: Callable[..., Any], types: Hashable, lanes: int, converts_halves: bool
) -> tuple[Function, Any]:
    """The recorded function, and its result with the number of each part in that part's place."""
    with recording(function.__name__.strip("_<>"), converts_halves) as callee:
        result = function(*tree_map(lambda name: parameter(dtypes.parse(name), lanes), types))
        callee.results += [part.splat(lanes) for part in tree_leaves(result)]
    numbers = iter(range(len(callee.results)))
    return callee, tree_map(lambda _: next(numbers), result)
