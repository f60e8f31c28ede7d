"""Guessing which lengths will change between calls, which spares a loop one planning.

A wrong guess costs only time: the next call is then planned anyway.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np

from opwire_core.graph import TensorType
from opwire_core.ops.slices import concat, slice_
from opwire_core.program import ParsedProgram, take_lengths


def guess_next_lengths(
    program: ParsedProgram, stored: Mapping[str, TensorType], lengths: tuple[int, ...]
) -> tuple[int, ...]:
    """The template's lengths and then the inputs', with 1 added to each that is likely to grow.

    A program that appends to every donated tensor is growing a cache. So the cache's length will
    change, and so will that length plus 1, where a slice of the new position stops. If a cache has
    a fixed axis of such a length too, only the growing axes and the bounds of slices are trusted.
    """
    axes = _appended_axes(program, stored)
    if not axes or len(axes) < len(program.donate):
        return lengths
    growing, fixed = set[int](), set[int]()
    for name, growing_axis in axes.items():
        for axis, length in enumerate(stored[name].shape):
            if axis != growing_axis:
                fixed.add(length)
            elif length > 1:
                growing.update((length, length + 1))
    trusted = chain(_are_trusted(program, stored, axes), repeat(False))  # Strides come last.
    return tuple(
        length + 1 if length in growing and (is_trusted or length not in fixed) else length
        for length, is_trusted in zip(lengths, trusted, strict=False)
    )


def _appended_axes(program: ParsedProgram, stored: Mapping[str, TensorType]) -> dict[str, int]:
    """The donated tensors that are the first operand of a `concat`, each with its axis."""
    donated, axes = set(program.donate), {}
    for step in program.template.steps if donated else ():
        if step.op == concat.name and (name := step.args[0]) in donated:
            axis: Any = dict(step.attrs)["axis"]
            axes[name] = axis + len(stored[name].shape) if axis < 0 else axis
    return axes


def _are_trusted(
    program: ParsedProgram, stored: Mapping[str, TensorType], axes: Mapping[str, int]
) -> Iterator[bool]:
    """For each length, whether it is a bound of a slice or one of these `axes`."""
    for step in program.steps:
        lengths: list[int] = []
        take_lengths(step.attrs, lengths)
        yield from [step.op == slice_.name] * len(lengths)
    for name, given in program.inputs.items():
        shape = given.shape if isinstance(given, np.ndarray) else ()
        rank = len(stored[name].shape if name in stored else shape)
        yield from (axis == axes.get(name) for axis in range(rank))
