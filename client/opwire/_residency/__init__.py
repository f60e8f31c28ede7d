"""Getting the data of lazy values, and leaving on the server what is best left there.

`materialize` decides what a read computes, and `recovery` retries it if tensors are lost. An
attempt takes a `snapshot` of the graph, and `scheduling` cuts that into `programs`, which are
recognised by their `structures`. `placement` decides where a program's inputs come from and where
its results go, `uploads` sends large inputs ahead, and `connection` sends the program as a call of
a template. `results` commits what comes back. The call then stands in `history` for the ops that it
ran, and `checkpoints` bound that history. `hand_over` lets a cheap result rely on it, and so saves
a copy. `small_reads` sends an earlier call again where nothing would be decided otherwise.
"""
