"""Attention within windows that are shifted by half their size, as in the Swin transformer.

A roll shifts the windows. It also brings opposite edges of the image together, so a mask keeps
their pixels from attending to each other.
"""

import opwire as paddle
import opwire.nn.functional as F

SIDE, WINDOW, SHIFT = 8, 4, 2
ACROSS = SIDE // WINDOW


def to_windows(image: paddle.Tensor) -> paddle.Tensor:
    """From [row, column, channel] to [window, pixel, channel]."""
    blocks = image.reshape([ACROSS, WINDOW, ACROSS, WINDOW, -1]).transpose([0, 2, 1, 3, 4])
    return blocks.reshape([ACROSS**2, WINDOW**2, -1])


def from_windows(windows: paddle.Tensor) -> paddle.Tensor:
    blocks = windows.reshape([ACROSS, ACROSS, WINDOW, WINDOW, -1]).transpose([0, 2, 1, 3, 4])
    return blocks.reshape([SIDE, SIDE, -1])


# Pixels belong together if they agree on whether their row came round, and their column.
came_round = paddle.zeros([SIDE, SIDE, 1])
came_round[-SHIFT:] += 1
came_round[:, -SHIFT:] += 2
labels = to_windows(came_round)
apart = labels != labels.transpose([0, 2, 1])


def attend(image: paddle.Tensor) -> paddle.Tensor:
    pixels = to_windows(image.roll([-SHIFT, -SHIFT], axis=[0, 1]))
    scores = paddle.einsum("wic,wjc->wij", pixels, pixels) * pixels.shape[-1] ** -0.5
    mixed = F.softmax(scores.masked_fill(apart, -paddle.inf)) @ pixels
    return from_windows(mixed).roll([SHIFT, SHIFT], axis=[0, 1])


paddle.seed(0)
image = paddle.randn([SIDE, SIDE, 3], requires_grad=True)
result = attend(image)

print("pairs masked in each window:", apart.sum([1, 2]).tolist())
for row, column in (0, 0), (0, 3), (3, 3):
    (slopes,) = paddle.grad(result[row, column].sum(), image)
    print(f"pixel ({row}, {column}) depends on {(slopes != 0).any(-1).sum()} pixels")
