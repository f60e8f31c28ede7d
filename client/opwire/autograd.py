"""Gradients: of several outputs at once, and by a rule of your own."""

from collections.abc import Iterator, Sequence
from typing import Any

from opwire._graph.backward import SparseGradient
from opwire._graph.composites import primitive
from opwire._graph.tape import GRAD_ENABLED, Handle, TapeEntry, record
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.values import LazyValue
from opwire._namespaces import publish
from opwire._ops.autograd import _ends_and_seeds, grad
from opwire._ops.creation import zeros_like
from opwire._ops.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from opwire._ops.signatures import Seeds, Tensors
from opwire._tensor.dispatch import handle_of
from opwire._tensor.gradients import fill_grads, refuse_dump
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidArgumentError, InvalidShapeError
from opwire_core.ops.partial_shapes import fits

__all__ = [
    "Function",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: None = None,
) -> None:
    """`Tensor.backward`, for the sum of several tensors.

    >>> x = opwire.to_tensor(2.0, stop_gradient=False)
    >>> backward([x * x, x * 3]); x.grad.item()
    7.0
    """
    refuse_dump(dump_backward_graph_path)
    fill_grads(*_ends_and_seeds(tensors, grad_tensors, "tensors", "grad_tensors"))


class PyLayerContext:
    """What a `PyLayer`'s `forward` leaves for its `backward`. It takes any attribute.

    >>> ctx = PyLayerContext()
    >>> ctx.save_for_backward(opwire.ones([2])); len(ctx.saved_tensor())
    1
    """

    def __init__(self) -> None:
        self._saved: Sequence[Any] = ()
        self._constant: Sequence[Tensor] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these for `saved_tensor`. Later writes in place don't change what is kept."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return tuple(self._saved)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Give these outputs no gradient."""
        self._constant = args

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None, and not zeros, for an output that was not used."""
        self._materializes = value

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Nothing to do: an output is always a new tensor."""

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Nothing to do: a gradient always has the dtype of its tensor."""


class PyLayer:
    """A function with a gradient of your own. Define both static methods, and call `apply`.

    `backward` takes a gradient for each tensor that `forward` gave, and gives one, or None, for
    each tensor that `forward` took.

    >>> class StraightThrough(PyLayer):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x.round()
    ...     @staticmethod
    ...     def backward(ctx, dy):
    ...         return dy
    >>> x = opwire.to_tensor([0.4], stop_gradient=False)
    >>> StraightThrough.apply(x).backward(); x.grad.tolist()
    [1.0]
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **keywords: Any) -> Any:
        """Compute the outputs. No gradient is recorded here."""
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """Compute the gradients in the inputs."""
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **keywords: Any) -> Any:
        """Call `forward`, and put `backward` on the tape."""
        ctx, given = PyLayerContext(), [*args, *keywords.values()]
        inputs = [tensor._handle for tensor in _tensors_in(given)]
        with no_grad():
            result = cls.forward(ctx, *args, **keywords)
        if not (GRAD_ENABLED.get() and any(each.grad_fn for each in inputs)):
            return result
        sizes = [_count(x) for x in given if _count(x)]
        outputs = _Application(cls, ctx, inputs, sizes, result).attach(result)
        ctx._constant = ()
        return outputs


Function = PyLayer


class _Output:
    def __init__(self, number: int) -> None:
        self.number = number


class _Application:
    """One application of a `PyLayer`, on the tape.

    Each output has an entry of its own, and they all lead to one joint entry. Their gradients
    are sparse ones of that entry, so they reach it together.
    """

    def __init__(
        self,
        layer: type[PyLayer],
        ctx: PyLayerContext,
        inputs: list[Handle],
        sizes: list[int],
        result: object,
    ) -> None:
        self._layer, self._ctx, self._inputs, self._sizes = layer, ctx, inputs, sizes
        self._result = _map_tensors(lambda x: x._handle.value, _listed(result))
        self._values: list[LazyValue] = list(_tensors_in(self._result, LazyValue))
        self._seeds: dict[int, Handle] = {}

    def attach(self, result: Any) -> Any:
        """The result, with new tensors whose gradients lead here."""
        values = tuple(each.value for each in self._inputs)
        parents = [each.grad_fn for each in self._inputs]
        joint = TapeEntry(Composite(_opaque, (), self._vjp), _stub(values), parents, [])
        numbers = iter(range(_count(result)))
        # A saved output is kept as its number. With its entry, it would make a cycle of references.
        places = {id(x): _Output(number) for number, x in enumerate(_tensors_in(result))}
        self._saved = _map_tensors(
            lambda x: places.get(id(x)) or Tensor._wrap(x._handle), self._ctx._saved
        )
        self._held = [Handle(x._handle.value) for x in _tensors_in(self._ctx._saved)]
        self._ctx._saved = ()

        def attached(output: Tensor) -> Tensor:
            value, number = output._handle.value, next(numbers)
            if not value.type.dtype.inexact or any(output is x for x in self._ctx._constant):
                return Tensor._wrap(Handle(value))
            return self._output(number, joint)

        return _map_tensors(attached, result)

    def _output(self, number: int, joint: TapeEntry) -> Tensor:
        value = self._values[number]
        composite = Composite(_opaque, (number,), self._output_vjp)
        return Tensor._wrap(Handle(value, TapeEntry(composite, _stub((value,)), [joint], [])))

    def _output_vjp(self, entry: TapeEntry, _: object, seed: Handle, __: bool) -> list[object]:
        return [SparseGradient(self._collect, seed.value.type, entry.composite.parameters[0], seed)]

    def _collect(self, seeds: Sequence[SparseGradient], _: bool) -> Handle:
        self._seeds = {each.part: each.values for each in seeds}
        return seeds[0].values

    def _vjp(
        self, joint: TapeEntry, indices: Sequence[int], _: Handle, grad_enabled: bool
    ) -> list[Handle | None]:
        seeds, self._seeds = self._seeds, {}
        numbers = iter(range(len(self._values)))

        def seed_for(value: LazyValue) -> Tensor | None:
            if seed := seeds.get(next(numbers)):
                return Tensor._wrap(seed)
            return zeros_like(Tensor._wrap(Handle(value))) if self._ctx._materializes else None

        outputs = [each for each in self._result if _count(each, LazyValue)]
        self._ctx._saved = _map_tensors(
            lambda x: self._output(x.number, joint), self._saved, _Output
        )
        try:
            with set_grad_enabled(grad_enabled):
                given = self._layer.backward(self._ctx, *_map_tensors(seed_for, outputs, LazyValue))
        finally:
            self._ctx._saved = ()
        found = self._one_for_each_input(_listed(given))
        return [self._fitted(found[index], index, grad_enabled) for index in indices]

    def _one_for_each_input(self, given: Sequence[Any]) -> list[Any]:
        if len(self._sizes) == 1 and len(given) == self._sizes[0] > 1:
            given = [given]  # The gradients for the one list of tensors.
        pairs = zip(given, self._sizes, strict=False)
        found = [x for each, n in pairs for x in ([None] * n if each is None else _listed(each))]
        if len(given) != len(self._sizes) or len(found) != len(self._inputs):
            raise InvalidArgumentError(
                f"{self._layer.__name__}.backward gave {len(given)} gradients; expected one, or "
                f"None, for each of the {len(self._sizes)} tensors that forward took"
            )
        return found

    def _fitted(self, gradient: Any, index: int, grad_enabled: bool) -> Handle | None:
        if gradient is None:
            return None
        field = f"{self._layer.__name__}.backward: gradient {index}"
        handle, wanted = handle_of(gradient, field), self._inputs[index].value.type
        if not fits(shape := handle.value.type.shape, wanted.shape):
            raise InvalidShapeError(
                f"{field} has shape {list(shape)}; expected {list(wanted.shape)}"
            )
        return record(primitive("cast", dtype=wanted.dtype), [handle], grad_enabled)


def _opaque(*_: object) -> Tracer:
    raise InvalidArgumentError("a PyLayer's backward can't be batched; use the framework's own")


def _stub(args: tuple[LazyValue, ...]) -> LazyValue:
    """Stands for the result of a tape entry that has no op."""
    return LazyValue(args[0].type, args=args)


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _tensors_in(given: object, kind: type = Tensor) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from _tensors_in(each, kind)
    elif isinstance(given, kind):
        yield given


def _count(given: object, kind: type = Tensor) -> int:
    return sum(1 for _ in _tensors_in(given, kind))


def _map_tensors(function: Any, given: Any, kind: type = Tensor) -> Any:
    if isinstance(given, list | tuple):
        mapped = [_map_tensors(function, each, kind) for each in given]
        return mapped if isinstance(given, list) else tuple(mapped)
    return function(given) if isinstance(given, kind) else given


publish(globals())
