"""Functions as lists of statements, which is what a renderer reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, TypeVar

from opwire_core.contexts import assigned
from opwire_core.dtypes import DType

T = TypeVar("T")
S = TypeVar("S", bound="Statement")

_BLOCKS = "when", "rarely", "repeat"
_depth_of = attrgetter("depth")


class Statement:
    """One operation. Its arguments have as many lanes as it has, unless they are constants.

    - `parameter` and `constant` stand in no body. A constant's `attr` is a NumPy scalar.
    - `variable` declares one, `get(variable)` reads it, and `set(variable, value)` writes it.
    - `when(condition)`, its unlikely form `rarely`, and the loop `repeat` have their body in
      `attr`. `break(condition)` ends the `repeat` in its `attr`.
    - `call(*arguments)` has a `Function` in `attr`, and `result(call)` an index into its results.
    - The rest are the operations of `values`, and those that a back end adds for its own loops.
    """

    __slots__ = ("args", "attr", "depth", "dtype", "lanes", "needs", "number", "op")

    def __init__(
        self, op: str, dtype: DType, lanes: int, args: tuple[Statement, ...] = (), attr: Any = None
    ) -> None:
        self.op, self.dtype, self.lanes, self.args, self.attr = op, dtype, lanes, args, attr
        self.number = current().next_number()
        """The statement's name within its function."""
        self.depth = 0
        """The number of branches and loops that enclose the statement."""
        self.needs: list[Statement] = []
        """What must be kept if it is, beside its arguments: its block, or a variable's `set`s."""


class Function:
    def __init__(self, name: str, converts_halves: bool) -> None:
        self.name = name
        self.converts_halves = converts_halves
        """Whether the machine converts between float16 and float32 in hardware."""
        self.parameters: list[Statement] = []
        self.body: list[Statement] = []
        self.results: list[Statement] = []

        self.constants: dict[Hashable, Any] = {}
        self.next_number = itertools.count().__next__
        self.blocks: list[Statement] = []
        """The branches and loops that are being recorded, outermost first."""
        self._effects: list[Statement] = []
        self._known: dict[Hashable, Any] = {}
        self._scopes: list[list[Hashable]] = [[]]
        """The keys of `_known` that belong to the function's body, and to each open block."""

    def add(self, statement: S, has_effect: bool = False) -> S:
        if has_effect:
            self._effects.append(statement)
        return self._insert(statement, len(self.blocks))

    def add_pure(self, statement: S, key: Hashable) -> S:
        """Add a statement that has no side effects, or find an equal one that is in scope.

        The statement is hoisted out of each loop in which its arguments don't change.
        """
        if (found := self._known.get(key)) is None:
            depth, least = len(self.blocks), max([0, *map(_depth_of, statement.args)])
            while depth > least and self.blocks[depth - 1].op == "repeat":
                depth -= 1
            found = self._known[key] = self._insert(statement, depth)
            self._scopes[depth].append(key)
        return found

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Record with `make`, unless a result for this key is in scope already."""
        if (found := self._known.get(key)) is None:
            found = self._known[key] = make()
            self._scopes[-1].append(key)
        return found

    def _insert(self, statement: S, depth: int) -> S:
        body = self.blocks[depth - 1].attr if depth else self.body
        body.insert(len(body) - (depth < len(self.blocks)), statement)  # before the open block
        statement.depth = depth
        statement.needs += self.blocks[:depth][-1:]
        return statement

    @contextmanager
    def inside(self, block: Statement) -> Iterator[None]:
        self.blocks.append(self.add(block))
        self._scopes.append([])
        yield
        self.forget_block()
        self._scopes.pop()
        self.blocks.pop()

    def forget_block(self) -> None:
        """Take what the innermost block has recorded so far out of scope."""
        for key in self._scopes[-1]:
            self._known.pop(key, None)
        self._scopes[-1].clear()

    def statements(self) -> Iterator[Statement]:
        """Every statement, those within blocks too."""
        return _walk(self.body)

    def _drop_unused(self) -> None:
        used: set[int] = set()
        pending = [*self._effects, *self.results]
        while pending:
            if (statement := pending.pop()).number not in used:
                used.add(statement.number)
                pending += [*statement.args, *statement.needs]
        bodies = [self.body]
        for body in bodies:
            body[:] = [statement for statement in body if statement.number in used]
            bodies += [statement.attr for statement in body if statement.op in _BLOCKS]
        self.forget_block()


def _walk(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if statement.op in _BLOCKS:
            yield from _walk(statement.attr)


_CURRENT: ContextVar[Function] = ContextVar("function")
current = _CURRENT.get


@contextmanager
def recording(name: str, converts_halves: bool = True) -> Iterator[Function]:
    """Record a function. Whatever neither its `results` nor its stores depend on is dropped."""
    function = Function(name, converts_halves)
    with assigned(_CURRENT, function):
        yield function
    function._drop_unused()
