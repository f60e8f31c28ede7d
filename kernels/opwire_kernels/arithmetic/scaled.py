"""Numbers with an exponent of their own, which neither overflow nor underflow."""

from dataclasses import dataclass
from functools import partial

from opwire_core.dtypes import DType, computed_as, float32
from opwire_kernels import language
from opwire_kernels.arithmetic.complexes import Element, equals, larger_part
from opwire_kernels.arithmetic.floats import Format, bits_of, clamp, format_of, is_widened
from opwire_kernels.language import (
    Value,
    constant,
    maximum,
    minimum,
    multiply_by_fma,
    tree_leaves,
    tree_map,
    where,
)


@dataclass(frozen=True)
class Scaled:
    """`mantissa * 2 ** exponent`. Zero, inf and NaN stand in the mantissa, and act as in IEEE 754.

    A mantissa starts near 1. Products let it drift, so a long run of them needs `normalize`.
    """

    mantissa: Element
    exponent: Value

    @staticmethod
    def of(x: Element) -> "Scaled":
        format = format_of(tree_leaves(x)[0])
        if all(map(is_widened, tree_leaves(x))):
            return Scaled(x, constant(0, format.integer)).normalize()
        is_subnormal, lift = larger_part(x) < format.least_normal, format.fraction_bits + 1
        exponent = where(is_subnormal, constant(-lift, format.integer), 0)
        return Scaled(where(is_subnormal, x * 2.0**lift, x), exponent).normalize()

    @property
    def format(self) -> Format:
        return format_of(tree_leaves(self.mantissa)[0])

    def normalize(self) -> "Scaled":
        """The same number, with a mantissa from 1 to 4 in size, unless that was subnormal."""
        format, bias = self.format, self.format.bias
        field = minimum(bits_of(larger_part(self.mantissa)) >> format.fraction_bits, 2 * bias - 1)
        factor = ((2 * bias - field) << format.fraction_bits).view(format.dtype)
        return Scaled(self.mantissa * factor, self.exponent + (field - bias))

    def value(self, steps: int = 3) -> Element:
        """The number as a plain float, rounded once. Each step scales by up to `2 ** bias`."""
        format, left, factors = self.format, self.exponent, []
        for _ in range(steps):
            step = clamp(left, 1 - format.bias, format.bias)
            factors.append(format.power_of_two(step))
            left = left - step
        result = self.mantissa
        for factor in reversed(factors):  # the longest last, so that no other can round
            result = tree_map(partial(multiply_by_fma, y=factor), result)
        return result

    def aligned_with(self, other: "Scaled") -> tuple[Value, Value, Value]:
        """The greater exponent, and the factors that bring each mantissa to it."""
        format = self.format
        lowest = -1 << (8 * format.integer.itemsize - 3)  # the exponent of a zero means nothing
        own, others = (where(equals(x.mantissa, 0), lowest, x.exponent) for x in (self, other))
        top = maximum(own, others)
        gaps = (maximum(each - top, 1 - format.bias) for each in (own, others))
        return where(top == lowest, 0, top), *map(format.power_of_two, gaps)  # type: ignore[return-value]

    def __add__(self, other: "Scaled") -> "Scaled":
        exponent, own, others = self.aligned_with(other)
        return Scaled(self.mantissa * own + other.mantissa * others, exponent)

    def __sub__(self, other: "Scaled") -> "Scaled":
        return self + -other

    def __neg__(self) -> "Scaled":
        return Scaled(-self.mantissa, self.exponent)

    def __abs__(self) -> "Scaled":
        return Scaled(abs(self.mantissa), self.exponent)

    def __mul__(self, other: "Scaled | Value | float") -> "Scaled":
        if not isinstance(other, Scaled):
            return Scaled(self.mantissa * other, self.exponent)
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: "Scaled") -> "Scaled":
        return Scaled(self.mantissa / other.mantissa, self.exponent - other.exponent)


def factors_between_checks(dtype: DType) -> int:
    """How many factors of this dtype a float64 mantissa can take before its range is checked again.

    A mantissa between 2**-400 and 2**400 stays finite and normal through any four factors of
    float32 or a narrower float, unless one is 0, inf or NaN. The count is a power of two.
    """
    return 4 if computed_as(dtype) is float32 else 1


def sqrt(x: Element) -> Element:
    """The square root of a float, or of a real `Scaled`."""
    if not isinstance(x, Scaled):
        return language.sqrt(x)
    even = where((x.exponent & 1) == 1, x.mantissa * 2, x.mantissa)
    return Scaled(language.sqrt(even), x.exponent >> 1)


def mantissa_of(x: Element) -> Value:
    """A float with the sign of `x`, which is zero, infinite or NaN exactly where `x` is."""
    mantissa: Value = x.mantissa if isinstance(x, Scaled) else x
    return mantissa


def scale_parts(x: Element) -> Element:
    """`x` with each part `Scaled` on its own, so that a small part survives beside a huge one."""
    return tree_map(Scaled.of, x)


def unscale_parts(x: Element) -> Element:
    return x.value() if isinstance(x, Scaled) else type(x)(x.real.value(), x.imag.value())
