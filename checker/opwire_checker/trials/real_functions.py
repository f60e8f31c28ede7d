"""Cases of the functions of real numbers, aimed at where an algorithm is likely to be weak."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import FLOAT, FORMATS
from opwire_checker.reference.arithmetic import mp
from opwire_checker.trials import Trials
from opwire_checker.trials.elementwise import binary, unary, wide_seeds

NEAREST_TO_A_RIGHT_ANGLE = (16367173 * 2.0**72, 6381956970095103 * 2.0**797)
"""Of all float32 and of all float64 values, these are the nearest to a multiple of pi / 2."""


def _aimed(t: Trials, values: Iterable[float], span: float = 0) -> Iterator[Case]:
    """The usual cases, then these values with either sign, and some from `-span` to `span`."""
    yield from unary(t)
    format = FORMATS[t.dtype]
    if format.kind == FLOAT:
        drawn = t.rng.uniform(-span, span, 12 if t.quick else 60).tolist() if span else []
        yield t.case(format.array([sign * each for each in values for sign in (1, -1)] + drawn))


def logarithm(t: Trials) -> Iterator[Case]:
    step = FORMATS[t.dtype].ulp(1)
    return _aimed(t, [step / 8, step, 1e-4, 1 - step / 2, 1 + 3 * step, 0.125, 1024], 2)


def angle(t: Trials) -> Iterator[Case]:
    turns = (1, 2, 3, 7, 226, 33102, 2**22 + 1, 10**9, 10**15)
    near_zeros = [float(mp.pi / 2 * each) for each in turns]
    yield from _aimed(t, [*near_zeros, *NEAREST_TO_A_RIGHT_ANGLE, 1e-5, 1e22], 10)
    if t.dtype == "int64":  # the first is within 1.2e-20 of a multiple of pi
        yield t.case(np.array([2646693125139304345, -(2**53) - 1, 2**62 + 511, 6134899525417045]))


def inverse_angle(t: Trials) -> Iterator[Case]:
    step = FORMATS[t.dtype].ulp(0.5)
    return _aimed(t, [1 - step, 1 - 5 * step, 0.999, 0.5 + step, 0.5 - step, 1e-5], 1)


def tails(t: Trials) -> Iterator[Case]:
    """For functions that level off as `exp(-x)` or `exp(-x * x)` does, down to subnormals."""
    format = FORMATS[t.dtype]
    ends = [-math.log(each) for each in (format.ulp(1), format.smallest_normal, format.ulp(0))]
    depths = [*ends, (ends[1] + ends[2]) / 2, ends[1] + 3, ends[1] / 2]
    depths += [ends[1] - 9, ends[1] * 1.5, ends[1] * 1.9, ends[1] + ends[2] - 4, ends[1] * 0.8]
    if t.op in ("erf", "gelu"):
        depths = [math.sqrt(abs(each) * (2 if t.op == "gelu" else 1)) for each in depths]
    yield from _aimed(t, [*depths, format.ulp(1) / 8, 1e-4, 0.7518, 1.2785], 6)
    if format.kind == FLOAT:  # seeds that bring the slope back into range
        x = format.array([sign * each for each in depths for sign in (1, -1)])
        for seed in format.largest / 3, format.smallest_normal:
            yield t.case(x).backward(format.array([seed] * x.size))


def rounding(t: Trials) -> Iterator[Case]:
    format = FORMATS[t.dtype]
    whole = 2.0 ** (format.digits - 1)  # from here on, every value is
    halves = [0.5, 1.5, 2.5, whole / 2 + 0.5, whole - 0.5]
    return _aimed(t, [*halves, 0.5 - format.ulp(0.25), whole + 1, 2.0**31, 2.0**63], 9)


def atan2(t: Trials) -> Iterator[Case]:
    yield from binary(t)
    if FORMATS[t.dtype].kind == FLOAT:
        # Alike in size, so that neither swamps the other, and of every size.
        x = t.finite((16,))
        with np.errstate(over="ignore"):
            yield t.case(x, x * t.ordinary((16,)))
        yield from wide_seeds(t, x, t.finite((16,)))


def shifted_exp(t: Trials) -> Iterator[Case]:
    yield from binary(t)
    format = FORMATS[t.dtype]
    if format.kind == FLOAT:
        # Each difference has more digits than the dtype, down to where the power is subnormal.
        sizes = t.rng.uniform(math.log(format.ulp(0)) - 1, math.log(format.largest) + 1, 16)
        small = t.ordinary((16,))
        yield t.case(small, format.array((-sizes).tolist()))
        yield from wide_seeds(t, format.array((1.8 * sizes).tolist()), small)
