"""Numba kernels, which do the arithmetic of small networks without the interpreter.

They work in place on C-contiguous float32 NumPy arrays. Each is called with one set of types, so
it compiles once for every shape.
"""
