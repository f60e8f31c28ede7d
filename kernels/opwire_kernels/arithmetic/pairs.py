"""Pairs of floats, which hold about twice the digits of one."""

from dataclasses import dataclass

from opwire_kernels.language import Value, fma


@dataclass(frozen=True)
class Pair:
    """`high + low`, where `low` is within a few ulp of `high`. Both are finite."""

    high: Value
    low: Value

    def __mul__(self, other: "Pair | Value") -> "Pair":
        if isinstance(other, Pair):
            product = self * other.high
            return Pair(product.high, fma(self.high, other.low, product.low))
        product = exact_product(self.high, other)
        return Pair(product.high, fma(self.low, other, product.low))

    def __add__(self, other: Value) -> "Pair":
        total = exact_sum(self.high, other)
        return Pair(total.high, total.low + self.low)

    def rounded(self) -> Value:
        return self.high + self.low


def exact_sum(x: Value, y: Value) -> Pair:
    total = x + y
    share_of_y = total - x
    return Pair(total, (x - (total - share_of_y)) + (y - share_of_y))


def exact_product(x: Value, y: Value) -> Pair:
    product = x * y
    return Pair(product, fma(x, y, -product))
