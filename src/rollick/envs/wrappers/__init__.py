"""Wrappers: the preparation of Atari and MiniGrid, and those of RL Baselines3 Zoo."""

from rollick.envs.wrappers.features import FrameSkip, History, Resize, TimeFeature

# Stored runs name these as `rollick.envs.wrappers.<name>`.
__all__ = ["FrameSkip", "History", "Resize", "TimeFeature"]
