"""Find the bugs in kernels of your own: here, in three for the gradient of `cumprod`."""

import numpy as np
from numpy.typing import NDArray

import opwire.testing

Vector = NDArray[np.float64]


def by_division(g: Vector, x: Vector) -> Vector:
    return np.asarray(np.cumsum((g * np.cumprod(x))[::-1])[::-1] / x)


def around_one_zero(g: Vector, x: Vector) -> Vector:
    """Right for one zero, which is as far as most tests go."""
    return np.where(x == 0, by_division(g, np.where(x == 0, 1, x)), by_division(g, x))


def by_recurrence(g: Vector, x: Vector) -> Vector:
    after = g.copy()
    for j in reversed(range(len(x) - 1)):
        after[j] += x[j + 1] * after[j + 1]
    before: Vector = np.cumprod(np.append(1.0, x[:-1]))
    return before * after


for backward in (by_division, around_one_zero, by_recurrence):
    report = opwire.testing.check(
        lambda x: np.cumprod(x), "cumprod", backward=backward, dtypes=["float64"], shapes=[[(9,)]]
    )
    verdict = "ok" if report.ok else f"wrong for x = {report.findings[0].operands[0].tolist()}"
    print(f"{backward.__name__}: {verdict}")
