"""What lets the real CUDA back end, and its real kernel source, run on a CPU.

It shows nothing about speed, or about what NVIDIA's compiler and driver do.
"""
