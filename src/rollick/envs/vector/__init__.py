"""Stepping environments side by side: in this process, in others, or as a `VectorEnv`."""
