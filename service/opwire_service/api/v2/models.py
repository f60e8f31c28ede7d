"""The ops as models: each op is one, and so is its `_backward`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from opwire_core import dtypes, ops
from opwire_core.errors import NotFoundError, UnknownOpError, show, suggest
from opwire_core.examples import usual_dtypes
from opwire_core.graph import Op
from opwire_core.requests import has_backward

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

    def inputs(self, operands: Iterable[str]) -> list[str]:
        return [*operands, "grad_out"] if self.backward else list(operands)

    def outputs(self, operands: Iterable[str]) -> list[str]:
        return [f"grad_{name}" for name in operands] if self.backward else ["out"]

    def metadata(self) -> dict[str, Any]:
        """The protocol can't say "any dtype, rank or number", so this follows the op's example."""
        usual = usual_dtypes(self.op)
        operands = [name for name in usual if name != "out"]
        inexact = [name for name in operands if usual[name].inexact]

        def describe(name: str) -> dict[str, Any]:
            dtype = usual[name.removeprefix("grad_")]
            return {"name": name, "datatype": DATATYPES[dtype], "shape": [-1]}

        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": "opwire",
            "inputs": list(map(describe, self.inputs(operands))),
            "outputs": list(map(describe, self.outputs(inexact))),
        }

    def config(self) -> dict[str, Any]:
        """The metadata again, in the form of Triton's model configuration."""
        metadata = self.metadata()

        def describe(tensor: dict[str, Any]) -> dict[str, Any]:
            data_type = f"TYPE_{tensor['datatype']}"
            return {"name": tensor["name"], "data_type": data_type, "dims": tensor["shape"]}

        return {
            "name": self.name,
            "platform": metadata["platform"],
            "max_batch_size": 0,
            "input": [
                {**describe(each), "optional": each["name"] == "grad_out"}
                for each in metadata["inputs"]
            ],
            "output": list(map(describe, metadata["outputs"])),
        }


MODELS = {
    model.name: model
    for op in ops.OPS.values()
    for model in (Model(op, False), Model(op, True))
    if has_backward(op) or not model.backward
}


def lookup(name: str, version: str = VERSION) -> Model:
    if name not in MODELS:
        raise UnknownOpError(f"unknown model {show(name)}; {suggest(name, MODELS)}")
    if version != VERSION:
        raise NotFoundError(f"{name} has no version {show(version)}, only {VERSION}")
    return MODELS[name]
