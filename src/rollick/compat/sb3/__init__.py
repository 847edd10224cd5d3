"""Reading the agents that Stable-Baselines3 and sb3-contrib save, without running any of it."""
