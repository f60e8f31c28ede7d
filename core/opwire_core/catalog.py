"""The ops, as `/v1/ops` lists them."""

import inspect
from typing import Any

from opwire_core.graph import Op
from opwire_core.ops import OPS


def describe_ops() -> dict[str, Any]:
    return {"ops": [describe(op) for op in OPS.values()]}


def describe(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "description": inspect.getdoc(op),
        "operands": op.operands,
        "variadic": op.variadic,
        "attributes": {
            attribute.name: {**attribute.schema(), "required": attribute.required}
            for attribute in op.attributes
        },
        "dtypes": [dtype.name for dtype in op.accepts],
        "differentiable": op.differentiable,
    }
