"""`Tensor` and Paddle's names, a file for each family.

An op takes Paddle's arguments: `name` is ignored, and `out` is rebound to the result. The families
are written on `dispatch`, `tensor` takes their functions as its methods, and the files that make
tensors from nothing come after it.
"""
