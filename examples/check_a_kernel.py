"""Check kernels of your own against opwire: here, two for the gradient of `cumprod`."""

import numpy as np
from numpy.typing import NDArray

import opwire

Vector = NDArray[np.float64]


def by_division(x: Vector, g: Vector) -> Vector:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.cumsum((g * np.cumprod(x))[::-1])[::-1] / x)


def by_recurrence(x: Vector, g: Vector) -> Vector:
    after = g.copy()
    for j in reversed(range(len(x) - 1)):
        after[j] += x[j + 1] * after[j + 1]
    before: Vector = np.cumprod(np.append(1.0, x[:-1]))
    return before * after


def reference(x: Vector, g: Vector) -> Vector:
    factors = opwire.to_tensor(x, stop_gradient=False)
    return opwire.grad(factors.cumprod(0), factors, opwire.to_tensor(g))[0].numpy()


plain, weights = np.random.default_rng(0).uniform(0.5, 1.5, (2, 64))
inputs = {"plain": plain, "with a zero": np.where(np.arange(64) == 9, 0.0, plain)}

for kernel in (by_division, by_recurrence):
    for name, x in inputs.items():
        agrees = np.allclose(kernel(x, weights), reference(x, weights), rtol=1e-12, atol=0)
        print(f"{kernel.__name__}, {name}: {'agrees' if agrees else 'WRONG'}")
