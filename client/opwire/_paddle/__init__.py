"""`Tensor` and Paddle's names, a file for each family.

An op takes Paddle's arguments: `name` is ignored, and `out` is given the result. Each family holds
its signatures and their spellings, and is written on `dispatch`. `tensor` takes their functions as
its methods, and the files that make tensors from nothing come after it.

Beneath them all, `state` is what a tensor holds. `views` share a `storage`, which puts off writes
to its `parts`. `positions` and `joins` spell what those and `indexing` need.
"""
