"""Calling a user's function, and noticing what it does beside giving an answer."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import BY_NUMPY, Array, format_of
from opwire_checker.search.frameworks import Framework, Function, Pullback


class ViewRecipe(NamedTuple):
    stored: Callable[[Array], Array]
    """What must lie in memory for the view to show an array."""
    view: Function
    code: str


LAYOUTS = {
    "padded": ViewRecipe(
        lambda x: np.concat([np.full((*x.shape[:-1], 16), 7, x.dtype), x], -1),
        lambda x: x[..., 16:],
        "[..., 16:]",
    ),
    "transposed": ViewRecipe(lambda x: x.mT, lambda x: x.mT, ".mT"),
    "stepped": ViewRecipe(
        lambda x: np.stack([np.full_like(x, 7), x], -1).reshape(*x.shape[:-1], -1),
        lambda x: x[..., 1::2],
        "[..., 1::2]",
    ),
}
CONTIGUOUS = ViewRecipe(lambda x: x, lambda x: x, "")


def layout_of(case: Case, at: int) -> ViewRecipe:
    return LAYOUTS[case.layouts[at]] if at in case.layouts else CONTIGUOUS


def parameters(function: Function) -> Mapping[str, inspect.Parameter] | None:
    """None for a function that does not tell, as many that are written in C."""
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return None


@dataclass(frozen=True)
class Signature:
    """How a case's operands, which are all arrays, become a function's positional arguments."""

    names: Sequence[str]
    constants: Mapping[int, Any] = field(default_factory=dict)
    """The arguments that are no arrays, by position."""
    frozen: Collection[int] = ()
    """The operands that need no gradient."""

    def arguments(self, operands: Sequence[Any]) -> list[Any]:
        arguments = list(operands)
        for at, value in self.constants.items():
            arguments.insert(at, value)
        return arguments

    def varying(self, case: Case) -> list[int]:
        floats = (at for at, x in enumerate(case.operands) if format_of(x).inexact)
        return [at for at in floats if at not in self.frozen]

    def array_names(self, case: Case) -> list[str]:
        count = len(case.seeds)
        return [*self.names, *(f"grad_out{at if count > 1 else ''}" for at in range(count))]


class MisbehavedError(Exception):
    """The function gave no answer that can be compared."""

    def __init__(self, symptom: str, detail: str, got: Array | None = None) -> None:
        super().__init__(detail)
        self.symptom, self.detail, self.got = symptom, detail, got


UNCHECKED: Array = np.zeros(())
"""Stands for a gradient that a `backward` function leaves out on purpose."""


@dataclass
class Kernel:
    forward: Function
    backward: Function | Literal[False] | None
    framework: Framework
    signature: Signature
    overwrites: Collection[str] = ()
    _pullbacks: dict[str, Pullback] = field(default_factory=dict)

    @property
    def has_gradient(self) -> bool:
        return self.framework.has_autodiff if self.backward is None else self.backward is not False

    def run(self, case: Case, context: AbstractContextManager[Any] | None = None) -> list[Any]:
        """The outputs and, if the case has seeds, then the gradient in each operand that varies.

        A gradient that autodiff does not reach is None. Only the call itself is in `context`.
        """
        try:
            with self.framework.holding(case.operands):
                given = self._laid_out(case)
                with context or nullcontext():
                    results = self._call(case, given)
                self._check_unchanged(case, given)
                return [x if x is None or x is UNCHECKED else self._read(x) for x in results]
        except MisbehavedError:
            raise
        except Exception as error:
            symptom = "declined" if isinstance(error, NotImplementedError) else "raised"
            message = " ".join(str(error).split())[:300]
            raise MisbehavedError(symptom, f"raised {type(error).__name__}: {message}") from None

    def _laid_out(self, case: Case) -> list[Any]:
        """Writable copies in the framework."""
        pairs = ((layout_of(case, at), x) for at, x in enumerate(case.arrays))
        return [each.view(self.framework.from_numpy(each.stored(x))) for each, x in pairs]

    def _call(self, case: Case, given: list[Any]) -> list[Any]:
        operands, seeds = given[: len(case.operands)], given[len(case.operands) :]
        forward, varying = partial(self.outputs, case.attrs), self.signature.varying(case)
        if not seeds:
            return forward(*operands)
        if self.backward:
            outputs = forward(*self._laid_out(case)[: len(operands)])
            grad_out = seeds[0] if len(seeds) == 1 else tuple(seeds)
            found = self.backward(grad_out, *self.signature.arguments(operands), **case.attrs)
            return outputs + self._gradients(found, varying)
        key = repr((case.attrs, varying))
        if key not in self._pullbacks:
            self._pullbacks[key] = self.framework.pullback(forward, varying)
        return [each for part in self._pullbacks[key](operands, seeds) for each in part]

    def outputs(self, attrs: Mapping[str, Any], *operands: Any) -> list[Any]:
        # Autodiff forbids a write to a leaf, but not to its clone.
        operands = tuple(
            x.clone() if name in self.overwrites and hasattr(x, "clone") else x
            for name, x in zip(self.signature.names, operands, strict=True)
        )
        returned = self.forward(*self.signature.arguments(operands), **attrs)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        if isinstance(returned, list) and all(map(self.framework.is_array, returned)):
            outputs = returned
        if not (outputs := [each for each in outputs if each is not None]):
            raise MisbehavedError("type", "returned None")
        return outputs

    def _gradients(self, returned: Any, varying: list[int]) -> list[Any]:
        """There may be one for each argument, for each array, or for each array that varies."""
        found = list(returned) if isinstance(returned, tuple | list) else [returned]
        arrays = range(len(self.signature.names))
        every = replace(self.signature, constants=dict.fromkeys(self.signature.constants))
        for owners in (every.arguments(arrays), arrays, varying):
            if len(found) == len(owners):
                gradients = [found[owners.index(at)] for at in varying]
                if all(each is None for each in gradients):
                    raise MisbehavedError("type", "backward gave no gradient")
                return [UNCHECKED if each is None else each for each in gradients]
        detail = f"backward returned {len(found)} gradients for {len(arrays)} operands"
        raise MisbehavedError("type", detail)

    def _check_unchanged(self, case: Case, given: list[Any]) -> None:
        for name, old, x in zip(self.signature.array_names(case), case.arrays, given, strict=True):
            own = "grad_out" if name not in self.signature.names else name
            if own not in self.overwrites and not same(old, new := self.framework.to_numpy(x)):
                hint = f"; if it may, pass overwrites=[{own!r}]"
                raise MisbehavedError("changed", f"changed its input {name}{hint}", new)

    def _read(self, value: Any) -> Array:
        if not self.framework.is_array(value):
            detail = f"returned a {type(value).__name__}, not an array of {self.framework.module}"
            raise MisbehavedError("type", detail)
        if (array := self.framework.to_numpy(value)).dtype not in BY_NUMPY:
            raise MisbehavedError("type", f"returned an array of dtype {array.dtype}", array)
        return array


def same(a: Array | None, b: Array | None) -> bool:
    """Whether they are equal, with NaN equal to NaN."""
    if a is None or b is None or a.shape != b.shape:
        return a is b
    return a.tobytes() == b.tobytes() or bool(((a == b) | ((a != a) & (b != b))).all())
