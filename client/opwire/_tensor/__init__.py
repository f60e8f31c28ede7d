"""The lazy `Tensor`, in three parts.

- Recording: `rules` spell ops as steps, `recipes` check them, `values` are the graph that they
  make, and `tape` and `backward` add gradients to it.
- Reading: `reading` decides what to compute, `evaluation` cuts that into programs, `draft` writes
  one, and `connection` sends it. `shelf` accounts for what stays on the server, and
  `checkpoints` bound its history.
- Paddle's face: `dtype`, `places`, `data`, `dispatch`, `ops`, `in_place`, `tensor`, and then
  `creation`, `sampling`, `autograd` and `variables`.
"""
