"""Lazy values and the tape. Nothing here sends, waits or computes.

`spellings` write an op as the steps of a program, `inference` checks those and finds the result's
type, and `tape` records the op as one of the `values`. `backward` adds gradients to the same graph.
"""
