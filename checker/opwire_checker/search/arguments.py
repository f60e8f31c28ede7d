"""Reading the arguments of `check`, so that a mistake in one gets a message that names it."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from numbers import Integral, Real
from typing import Any

from opwire_checker.formats import BY_NUMPY, FLOAT, FORMATS, INTEGER, Array, Format, format_of
from opwire_checker.search.frameworks import Framework, Function, dtype_name
from opwire_checker.search.kernel import Signature, parameters
from opwire_checker.search.operands import Operand
from opwire_core import ops
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show, suggest

Cases = list[list[tuple[int, ...]]]


def oracle(spec: object, reference: object) -> tuple[str, Function | None]:
    """The op's name, or else the function that says what is right."""
    if (spec is None) == (reference is None):
        raise InvalidArgumentError("give either spec or reference, to say what the kernel computes")
    if isinstance(spec, str):
        if not ops.lookup(spec).operands:
            raise InvalidArgumentError(f"spec: {spec} has no operands to try")
        return spec, None
    if not callable(function := reference if spec is None else spec):
        wanted = "reference: expected" if spec is None else "spec: expected an op's name or"
        raise InvalidDTypeError(f"{wanted} a function, got {show(function)}")
    return "", function


def check_options(**given: Any) -> None:
    ulp, seed, backward = given["ulp"], given["seed"], given["backward"]
    for name, is_valid, wanted in [
        ("kernel", callable(given["kernel"]), "a function"),
        (
            "backward",
            callable(backward) or backward is None or backward is False,
            "a function, None or False",
        ),
        ("attrs", isinstance(given["attrs"], Mapping | None), "a dict"),
        ("ranges", isinstance(given["ranges"], Mapping | None), "a dict"),
        ("inputs", isinstance(given["inputs"], tuple | list | None), "a tuple of arguments"),
        ("overwrites", isinstance(given["overwrites"], Iterable | None), "a list of names"),
        (
            "ulp",
            ulp is None or (isinstance(ulp, Real) and 0 <= float(ulp) < math.inf),
            "a number from 0 up",
        ),
        ("seed", isinstance(seed, Integral) and int(seed) >= 0, "an integer from 0 up"),
    ]:
        if not is_valid:
            raise InvalidArgumentError(f"{name}: expected {wanted}, got {show(given[name])}")


def dtypes(given: Any) -> list[str]:
    """A framework's own dtypes are taken too."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | type)
    names = []
    for each in given if is_several else [given]:
        if (name := dtype_name(each)) not in FORMATS:
            raise InvalidDTypeError(f"dtypes: unknown {show(name)}; {suggest(name, FORMATS)}")
        names.append(name)
    if not names:
        raise InvalidArgumentError("dtypes: give at least one")
    return list(dict.fromkeys(names))


def shapes(given: Any) -> Cases | None:
    if given is None:
        return None
    try:
        cases = [[tuple(map(operator.index, shape)) for shape in case] for case in given]
    except TypeError:
        cases = []
    lengths = [length for case in cases for shape in case for length in shape]
    if not cases or not all(cases) or min(lengths, default=0) < 0:
        raise InvalidArgumentError(
            "shapes: expected a list of cases, each with one shape for each operand, "
            f"such as [[(3, 5), (5,)]]; got {show(given)}"
        )
    return cases


def operand_count(
    op: str, functions: list[Function], attrs: Mapping[str, Any], cases: Cases | None
) -> int:
    if op and not ops.OPS[op].variadic:
        return len(ops.OPS[op].operands)
    if cases or op:
        return len(cases[0]) if cases else 2
    for function in reversed(functions):
        needed = (x for x in _positional(function) if x.default is x.empty and x.name not in attrs)
        if count := len(list(needed)):
            return count
    raise InvalidArgumentError(
        "no signature shows how many operands there are; give inputs or shapes"
    )


def _positional(function: Function) -> list[Parameter]:
    return [x for x in (parameters(function) or {}).values() if x.kind <= x.POSITIONAL_OR_KEYWORD]


def names_of(functions: list[Function], count: int) -> list[str]:
    """Those of the kernel's parameters or, if it does not tell, of the reference's."""
    for function in functions:
        if len(named := _positional(function)) >= count:
            return [each.name for each in named[:count]]
    return list("xyz"[:count]) if count <= 3 else [f"x{index}" for index in range(count)]


def example(
    inputs: Sequence[Any], functions: list[Function], framework: Framework, has_backward: bool
) -> tuple[Signature, list[Array]]:
    """The signature of an example call, and its arrays."""
    is_array = list(map(framework.is_operand, inputs))
    names = list(itertools.compress(names_of(functions, len(inputs)), is_array))
    given = list(itertools.compress(inputs, is_array))
    arrays = []
    for name, x in zip(names, given, strict=True):
        if dtype_name(x.dtype) not in (each.name for each in BY_NUMPY.values()):
            raise InvalidDTypeError(f"inputs: {name} is {x.dtype}, which can't be checked")
        arrays.append(framework.to_numpy(x).astype(dtype_name(x.dtype)))  # in native byte order
    frozen = [at for at, x in enumerate(given) if not framework.needs_gradient(x)]
    if has_backward and len(frozen) == len(given):  # A hand-written backward needs no autodiff.
        frozen = []
    constants = {at: x for at, x in enumerate(inputs) if not is_array[at]}
    return Signature(names, constants, frozen), arrays


def holds_arrays(value: Any, framework: Framework) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(holds_arrays(each, framework) for each in value)
    return framework.is_operand(value)


def main_dtype(arrays: list[Array]) -> str:
    """The dtype that an example goes by: that of its first float, with float8 as a last resort."""
    formats = map(format_of, arrays)
    return min(formats, key=lambda each: (not each.inexact, each.digits < 8)).name


def operands(
    dtype: str, names: Sequence[str], arrays: list[Array], ranges: Mapping[str, Any]
) -> list[Operand]:
    """Those of the example that have its main dtype are given `dtype` in its place."""
    check_names("ranges", ranges, names)
    found = []
    for name, x in itertools.zip_longest(names, arrays):
        held = x.astype(dtype) if x is not None and x.dtype.name == main_dtype(arrays) else x
        format = FORMATS[dtype] if held is None else format_of(held)
        found.append(
            Operand(format, held, _bounds(name, format, ranges[name]) if name in ranges else None)
        )
    return found


def _bounds(name: str, format: Format, given: Any) -> tuple[float, float]:
    if format.kind not in (INTEGER, FLOAT):
        raise InvalidDTypeError(f"ranges: {name} is {format.name}, which has no bounds")
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not format.inexact and low <= high:
        low, high = (
            math.ceil(max(low, format.integers[0])),
            math.floor(min(high, format.integers[-1])),
        )
    if not low <= high:
        raise InvalidArgumentError(f"ranges: {name}: expected (least, greatest), got {show(given)}")
    return low, high


def check_names(argument: str, given: Iterable[object], names: Sequence[str]) -> None:
    for name in given:
        if name not in names:
            hint = suggest(name, names)
            raise InvalidArgumentError(f"{argument}: no array is called {show(name)}; {hint}")
