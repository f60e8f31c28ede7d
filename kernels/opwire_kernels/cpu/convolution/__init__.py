"""Sliding windows. No kernel copies a window out: each reads a padded picture through offsets."""

from opwire_kernels.cpu.convolution import banded, blocked, borders
from opwire_kernels.cpu.convolution.banded import argmax_pool_kernel
from opwire_kernels.cpu.kernel import Kernel
from opwire_kernels.tasks import Conv

__all__ = ["argmax_pool_kernel", "conv_kernel"]

FEW_FILTERS = 4
"""With no more filters in a group than this, they would leave most of a vector's lanes idle."""


def conv_kernel(task: Conv, threads: int) -> Kernel:
    is_narrow = task.filters <= FEW_FILTERS
    kernel = banded.conv_kernel(task) if is_narrow else blocked.conv_kernel(task, threads)
    if task.skips_padding and task.has_padding:
        kernel.loops.append(borders.repair_loop(task))
    return kernel
