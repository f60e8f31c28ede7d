"""Smooth a signal on a ring. The graph is built once, for rings of any length."""

import numpy as np

import opwire

opwire.enable_static()
program = opwire.static.Program()
with opwire.static.program_guard(program):
    smooth = opwire.static.data("signal", [-1], "float64")
    for _ in range(2):
        smooth = (opwire.roll(smooth, 1) + 2 * smooth + opwire.roll(smooth, -1)) / 4

executor = opwire.static.Executor()
for length in (4, 6):
    spike = np.zeros(length)
    spike[0] = 16
    (result,) = executor.run(program, feed={"signal": spike}, fetch_list=[smooth])
    print(f"ring of {length}:", result.tolist())
