"""The ops in place. Each gives `x` its result, and leaves what was recorded before alone.

A view can't change its shape or dtype. A leaf that needs a gradient takes them under `no_grad`.
"""

import functools
import inspect
from typing import Any, cast

from opwire._ops import arithmetic, five, selection, shapes
from opwire._ops.signatures import F, Name, method
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.dispatch import checked, overwrite
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidShapeError


def _in_place(function: F, arguments: str, result: list[Any], reshapes: bool = False) -> F:
    """The form of `function` that overwrites its first operand.

    Its docstring's example calls it with `arguments` on [2.0, 4.0], and expects `result`.
    """
    name, signature = f"{function.__name__}_", inspect.signature(function)

    @functools.wraps(function)
    def in_place(*args: Any, **keywords: Any) -> Tensor:
        if "out" in keywords:
            raise TypeError(f"{name}() takes no out; it writes into its first operand")
        x: Any = args[0] if args else keywords.get("x", keywords.get("input"))
        if reshapes and checked(x, "x")._target().storage.views:
            raise InvalidShapeError(f"{name}: x is a view, or has had one; use {name[:-1]}")
        return overwrite(cast(Tensor, x), cast(Tensor, function(*args, **keywords)), reshapes)

    parameters = [each for each in signature.parameters.values() if each.name != "out"]
    vars(in_place)["__signature__"] = signature.replace(parameters=parameters)
    in_place.__module__, in_place.__name__, in_place.__qualname__ = __name__, name, name
    example = f">>> to_tensor([2.0, 4.0]).{name}({arguments}).tolist()\n{result}"
    in_place.__doc__ = f"`{function.__name__}`, in place.\n\n{example}"
    return cast(F, in_place)


add_ = _in_place(arithmetic.add, "1", [3.0, 5.0])
subtract_ = _in_place(arithmetic.subtract, "1", [1.0, 3.0])
multiply_ = _in_place(arithmetic.multiply, "3", [6.0, 12.0])
divide_ = div_ = _in_place(five.divide, "2", [1.0, 2.0])
pow_ = _in_place(five.pow, "2", [4.0, 16.0])
clip_ = _in_place(arithmetic.clip, "0, 3", [2.0, 3.0])
scale_ = _in_place(arithmetic.scale, "3, 1", [7.0, 13.0])
lerp_ = _in_place(arithmetic.lerp, "0.0, 0.5", [1.0, 2.0])
masked_fill_ = _in_place(selection.masked_fill, "to_tensor([1, 0]), 9", [9.0, 4.0])
reshape_ = _in_place(shapes.reshape, "[2, 1]", [[2.0], [4.0]], reshapes=True)
squeeze_ = _in_place(shapes.squeeze, "", [2.0, 4.0], reshapes=True)
unsqueeze_ = _in_place(shapes.unsqueeze, "0", [[2.0, 4.0]], reshapes=True)


@method(input="x", axis="dim")
def cumprod_(
    x: Tensor,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """`cumprod`, in place. With no `dim`, `x` is flattened too.

    >>> to_tensor([2, 3, 4]).cumprod_(0).tolist()
    [2, 6, 24]
    """
    result = five.cumprod(x, dim, dtype=dtype, exclusive=exclusive, reverse=reverse)
    return overwrite(x, result, reshapes=dim is None)
