"""Other tools' flags and files as settings, and Stable-Baselines3's agents as weights."""
