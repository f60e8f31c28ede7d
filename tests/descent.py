"""A gradient descent that reads its loss at every step, on the current connection."""

import numpy as np

import opwire

MiB = 1 << 20
POWS_A_STEP = 2
"""The `pow` steps that it sends for each of its own: one forward, and one for the gradient."""


class Descent:
    """Minimises `sum((w / 3 - 1) ** 2)`, slowly enough that every step changes `w`."""

    def __init__(self, nbytes=4 * MiB):
        start = np.random.default_rng(0).random(nbytes // 4, np.float32)
        self.w = opwire.to_tensor(start, stop_gradient=False)
        self.losses = []

    def run(self, steps):
        for _ in range(steps):
            loss = ((self.w / 3 - 1) ** 2).sum()
            loss.backward()
            self.losses.append(loss.item())
            with opwire.no_grad():
                self.w.subtract_(0.01 * self.w.grad)
            self.w.clear_grad()
        return self

    def bits(self):
        """Every loss so far and the weights, to compare with another run's."""
        return np.array(self.losses).tobytes() + self.w.numpy().tobytes()


def embedded_bits(steps, nbytes=4 * MiB):
    with opwire.connect(""):
        return Descent(nbytes).run(steps).bits()
