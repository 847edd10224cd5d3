"""Experience on its way from the environments to a learner. NumPy only."""
