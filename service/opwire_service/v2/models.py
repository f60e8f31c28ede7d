"""The ops as models: each op is one, and so is its `_backward`."""

from typing import Any, NamedTuple

from opwire_core import dtypes, ops
from opwire_core.errors import NotFoundError, UnknownOpError, show, suggest
from opwire_core.graph import Op

VERSION = "1"

# The protocol has no complex types. They are named in its style, for clients that can send them.
DATATYPES = {
    dtype: dtype.name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for dtype in dtypes.ALL
}


class Model(NamedTuple):
    op: Op
    backward: bool

    @property
    def name(self) -> str:
        return self.op.name + "_backward" * self.backward

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.op.operands + ("grad_out",) * self.backward

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(f"grad_{name}" for name in self.op.operands) if self.backward else ("out",)

    def metadata(self) -> dict[str, Any]:
        """The protocol can't say "any dtype, any rank", so this describes the commonest use."""

        def tensors(names: tuple[str, ...], datatype: str) -> list[dict[str, Any]]:
            return [{"name": name, "datatype": datatype, "shape": [-1]} for name in names]

        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": "opwire",
            "inputs": tensors(self.inputs, "FP32"),
            "outputs": tensors(self.outputs, "FP32" if self.op.differentiable else "BOOL"),
        }


MODELS = {
    model.name: model
    for op in ops.OPS.values()
    for model in (Model(op, False), Model(op, True))
    if op.differentiable or not model.backward
}


def lookup(name: str, version: str = VERSION) -> Model:
    if name not in MODELS:
        raise UnknownOpError(f"unknown model {show(name)}; {suggest(name, MODELS)}")
    if version != VERSION:
        raise NotFoundError(f"{name} has no version {show(version)}, only {VERSION}")
    return MODELS[name]
