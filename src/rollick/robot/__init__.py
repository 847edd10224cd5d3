"""The two-wheel robot's commands, plots and controller. Only `Controller` is public."""

from rollick.envs.tasks.two_wheel.controller import Controller

__all__ = ["Controller"]
