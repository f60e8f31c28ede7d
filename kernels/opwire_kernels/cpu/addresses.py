"""Where arrays lie in memory, for machine code."""

CACHE_LINE = 64

ARRAY_DATA = object.__basicsize__
"""The bytes from an array's `id` to the address of its data: `PyArray_DATA` in NumPy's C API."""
LIST_ITEMS = object.__basicsize__ + 8
"""The bytes from a list's `id` to the address of its items' `id`s: `ob_item` in CPython's C API."""
