"""Each op on one element, written once in the kernel language, for every dtype and device."""

from collections.abc import Sequence
from functools import lru_cache

from opwire_core.dtypes import DType

# Importing these fills the table.
from opwire_kernels.arithmetic import (  # noqa: F401
    basics,
    choices,
    division,
    gaussians,
    logarithms,
    power_derivatives,
    powers,
    rounding,
    sigmoids,
    trigonometry,
)
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert, number
from opwire_kernels.arithmetic.table import ARITHMETIC, DIVIDES_BY_ZERO
from opwire_kernels.formulas import Formula, Instruction, Part
from opwire_kernels.language import Function, Value, map_parts, parameter, parts_of, recording


def evaluate(formula: Formula, inputs: Sequence[Element]) -> tuple[list[Element], list[Value]]:
    """Record a formula: its outputs, and for each guarded instruction if it divides by zero."""
    values = [
        given if each.constant is None else number(each.constant, each.dtype)
        for each, given in zip(formula.inputs, inputs, strict=True)
    ]
    faults = []
    for op, args, work, dtype, parameters, is_guarded in formula.instructions:
        operands = [convert(values[arg], work) for arg in args]
        if is_guarded:
            faults.append(DIVIDES_BY_ZERO[op](*operands))
        values.append(convert(ARITHMETIC[op](*operands, *parameters), dtype))
    return [values[value] for value in formula.outputs], faults


def recorded(op: str, count: int, work: DType, parameters: tuple[int, ...]) -> Function:
    """An op's arithmetic on `count` operands, alone."""
    with recording(op) as function:
        operands = [map_parts(lambda x: parameter(x.dtype), number(0, work)) for _ in range(count)]
        function.results += parts_of(ARITHMETIC[op](*operands, *parameters))
    return function


@lru_cache(maxsize=1024)
def _statements(op: str, count: int, work: DType, parameters: tuple[int, ...]) -> int:
    function = recorded(op, count, work, parameters)
    return sum(1 for _ in function.statements()) + 100 * sum(x.op == "call" for x in function.body)


def cost_of(instruction: Instruction) -> int:
    """About how many operations it takes for an element, which also tells the time to compile."""
    return 2 + _statements(
        instruction.op, len(instruction.args), instruction.work, instruction.parameters
    )


def in_parts(formula: Formula, most: int) -> list[Part]:
    """A formula in parts that cost up to `most` each, or else are one instruction."""
    lengths: list[int] = []
    spent = most
    for cost in map(cost_of, formula.instructions):
        if spent + cost > most:
            lengths.append(spent := 0)
        lengths[-1] += 1
        spent += cost
    return list(formula.split(lengths))
