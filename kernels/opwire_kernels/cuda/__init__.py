"""The CUDA back end: our own kernels, compiled by NVRTC and launched through CuPy.

Nothing here imports CuPy but `discovery.open_gpu`, which hands `cupy.cuda` to the rest.
"""
