"""What `opwire.torch` and `opwire.jax` share. It is all free of both, but for one adapter each.

`tracing` turns a function of tensors into one of the `graphs`. A graph's `derivatives` are graphs,
and so is its `batching`, so transforms can be stacked in any order. `torch_operator` and
`jax_primitive` hand those three to their frameworks.
"""
