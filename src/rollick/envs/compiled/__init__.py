"""Environments whose steps Numba compiles, so that a whole rollout can run without Python."""
