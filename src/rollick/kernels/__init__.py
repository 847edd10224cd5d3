"""Numba kernels, which do the arithmetic of small networks without the interpreter.

Unless one says otherwise, they take C-contiguous float32 NumPy arrays, so one compilation serves
every shape. They check no bounds.
"""
