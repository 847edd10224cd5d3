"""Typed settings, schedules and presets, and the files and flags that they come from."""
