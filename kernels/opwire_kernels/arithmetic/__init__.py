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
    random_bits,
    rounding,
    sigmoids,
    trigonometry,
    whole_range,
)
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert, number
from opwire_kernels.arithmetic.table import ARITHMETIC, DIVIDES_BY_ZERO
from opwire_kernels.formulas import Formula, Instruction, Subformula
from opwire_kernels.language import Function, Value, parameter, recording, tree_leaves, tree_map


def evaluate(formula: Formula, inputs: Sequence[Element]) -> tuple[list[Element], list[Value]]:
    """Record a formula. Gives its outputs, and whether each guarded instruction divides by zero."""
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
    """Record one op's arithmetic on `count` operands, as a function of its own."""
    with recording(op) as function:
        operands = [tree_map(lambda x: parameter(x.dtype), number(0, work)) for _ in range(count)]
        function.results += tree_leaves(ARITHMETIC[op](*operands, *parameters))
    return function


@lru_cache(maxsize=1024)
def _measure(op: str, count: int, work: DType, parameters: tuple[int, ...]) -> tuple[int, bool]:
    function = recorded(op, count, work, parameters)
    ops = [statement.op for statement in function.statements()]
    return 2 + len(ops) + 100 * sum(x.op == "call" for x in function.body), "call" in ops


def cost_of(x: Instruction) -> int:
    """About how many operations an instruction takes per element. Compile time grows with it."""
    return _measure(x.op, len(x.args), x.work, x.parameters)[0]


def calls_subroutine(x: Instruction) -> bool:
    return _measure(x.op, len(x.args), x.work, x.parameters)[1]


def partition(formula: Formula, most: int) -> list[Subformula]:
    """Cut a formula into subformulas that cost at most `most`, or are a single instruction."""
    lengths: list[int] = []
    spent = most
    for cost in map(cost_of, formula.instructions):
        if spent + cost > most:
            lengths.append(spent := 0)
        lengths[-1] += 1
        spent += cost
    return list(formula.split(lengths))
