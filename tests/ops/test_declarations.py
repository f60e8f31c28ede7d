"""An op has several parts. Leaving one out fails here, with the names of the op and the part."""

import pytest

import opwire
from opwire_checker.records import RECORDS
from opwire_checker.reference.elementwise import Elementwise as ElementwiseReference
from opwire_checker.reference.record import Differentiable
from opwire_core.ops import OPS
from opwire_core.ops.definition import Primitive
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.scans import Scan
from opwire_core.ops.sums import Reduction
from opwire_kernels.arithmetic import ARITHMETIC
from opwire_kernels.arithmetic.reductions import REDUCERS
from opwire_kernels.arithmetic.scans import SCAN_RULES

OTHER_NAMES = {
    "less": "less_than",
    "multiply_add": "lerp",
    "shifted_exp": "softmax",
    "argmax_pool2d": "max_pool2d",
    "threefry": "rand",
    "gather": "take_along_axis",
    **{f"bitwise_{each}": f"Tensor.__{each}__" for each in ("and", "or", "xor")},
    **dict.fromkeys(("slice", "scatter_add"), "Tensor.__getitem__"),
    **dict.fromkeys(("put_slice", "scatter"), "Tensor.__setitem__"),
}
"""How users reach the ops that have no function of their own name."""


def overrides(op, rule):
    return getattr(type(op), rule) is not getattr(Primitive, rule)


def has_arithmetic(op):
    """Ops of any other kind only move elements, or are lowered to a task of their own."""
    tables = {Elementwise: ARITHMETIC, Reduction: REDUCERS, Scan: SCAN_RULES}
    return all(op.name in table for kind, table in tables.items() if isinstance(op, kind))


def has_reference_gradient(op):
    reference = RECORDS[op.name].reference
    if isinstance(reference, ElementwiseReference):
        return len(reference.derivatives) == len(op.operands)
    return isinstance(reference, Differentiable) and bool(getattr(reference, "derivative", True))


def has_public_name(op):
    owner, _, name = OTHER_NAMES.get(op.name, op.name).rpartition(".")
    owners = [opwire.Tensor] if owner else [opwire, opwire.Tensor, opwire.nn.functional]
    return any(hasattr(each, name) for each in owners)


PARTS = {
    "batching rule": lambda op: overrides(op, "batch") or not op.operands,
    "rule for unknown lengths": lambda op: overrides(op, "partial_shape"),
    "error model": lambda op: hasattr(op, "error_model"),
    "arithmetic": has_arithmetic,
    "record with a reference": lambda op: op.name in RECORDS,
    "reference gradient": lambda op: (
        not op.differentiable or (op.name in RECORDS and has_reference_gradient(op))
    ),
    "public name": has_public_name,
}


def missing(op):
    return [part for part, has in PARTS.items() if not has(op)]


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_every_part(name):
    assert not missing(OPS[name]), f"{name} has no {', and no '.join(missing(OPS[name]))}"


def test_no_part_has_a_default():
    class BareOp(Primitive):
        pass

    class BareElementwise(Elementwise):
        pass

    assert set(missing(BareOp())) == PARTS.keys() - {"arithmetic"}
    assert {"arithmetic", "error model"} < set(missing(BareElementwise()))


def test_a_rule_for_unknown_lengths_takes_attributes_as_a_request_gives_them():
    assert OPS["gather"].partial_shape((-1, 5), (1, 2), axis=-1) == (-1, 2)
    assert OPS["slice"].partial_shape((-1, 5), axes=(1,), starts=(1,), stops=(4,)) == (-1, 3)
