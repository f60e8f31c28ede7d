"""Lazy values and the tape. Nothing here sends, waits or computes.

A spelling writes an op as steps (`scripts`), `inference` checks those and finds the result's type,
and `tape` records the op as one of the `values`. `backward` adds gradients to the same graph.
"""
