"""Numba kernels: the interpreter that replays recordings, and the loops that NumPy would do slowly.

None belongs to an algorithm. One compilation of each serves every shape. They check no bounds.
"""
