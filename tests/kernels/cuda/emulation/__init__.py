"""What lets the real CUDA back end, and the PTX that NVRTC makes of its kernels, run on a CPU.

    stand_in.py        in place of `cupy.cuda`: streams, memory and modules
    cublas.py          in place of cuBLAS
    nvrtc.py           NVIDIA's compiler, for each version of CUDA
    assembler.py       PTX as tables
    interpreter.py     builds and calls the C++ below
    interpreter.cpp    runs a grid, one thread at a time
    instructions.h     what each instruction computes
    thread.h           the tables, and a thread's state
    memory.h           checks every access for its bounds, its alignment and races

It shows nothing about speed, or about what ptxas and the driver make of the PTX.
"""
