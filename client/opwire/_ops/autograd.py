"""`grad`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from opwire._graph import backward
from opwire._graph.tape import Handle
from opwire._ops.signatures import Seeds, Tensors
from opwire._tensor.dispatch import handle_of
from opwire._tensor.gradients import refuse_dump
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidArgumentError


@overload
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: Literal[False] = False,
    no_grad_vars: Tensors | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> list[Tensor]: ...
@overload
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> list[Tensor | None]: ...
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> Sequence[Tensor | None]:
    """The gradient of the sum of `outputs` in each of `inputs`. No tensor's `grad` changes.

    Args:
        grad_outputs: A seed for each output. None stands for ones.
        retain_graph: Ignored: the graph is always retained.
        create_graph: Whether the results can be differentiated in turn.
        allow_unused: Give None, and no error, for an input that no output was made from.
        no_grad_vars: Tensors to treat as constants.

    >>> x = opwire.to_tensor(2.0, stop_gradient=False)
    >>> (slope,) = opwire.grad(x**3, x, create_graph=True)
    >>> slope.item(), opwire.grad(slope, x)[0].item()
    (12.0, 12.0)
    """
    refuse_dump(dump_backward_graph_path)
    if not only_inputs:
        raise InvalidArgumentError("only_inputs: it must be True; backward() fills every grad")
    ends, seeds = _ends_and_seeds(outputs, grad_outputs, "outputs", "grad_outputs")
    starts = _handles(inputs, "inputs")
    if not ends or not starts:
        raise InvalidArgumentError("grad: give at least one output and one input")
    constants = [] if no_grad_vars is None else _handles(no_grad_vars, "no_grad_vars")
    blocked = {handle.grad_fn for handle in constants}
    found = backward.gradients(ends, seeds, starts, blocked, create_graph)
    if None in found and not allow_unused:
        index = found.index(None)
        cause = (
            "no output was made from it" if starts[index].grad_fn else "its stop_gradient is True"
        )
        raise InvalidArgumentError(
            f"inputs[{index}] has no gradient: {cause}; pass allow_unused=True to get None for it"
        )
    return [Tensor._wrap(handle) if handle else None for handle in found]


def _ends_and_seeds(
    outputs: Tensors, seeds: Seeds, field: str, seeds_field: str
) -> tuple[list[Handle], list[Handle | None]]:
    ends = _handles(outputs, field)
    given = [None] * len(ends) if seeds is None else _listed(seeds)
    if len(given) != len(ends):
        raise InvalidArgumentError(
            f"{seeds_field}: got {len(given)}, expected one for each of the {len(ends)} outputs"
        )
    return ends, [None if seed is None else handle_of(seed, seeds_field) for seed in given]


def _listed(given: object) -> list[Any]:
    if type(given) is list:
        return given
    is_one = isinstance(given, Tensor) or hasattr(given, "shape")
    return [given] if is_one or not isinstance(given, Iterable) else list(given)


def _handles(given: object, field: str) -> list[Handle]:
    return [handle_of(each, field) for each in _listed(given)]
