"""Networks in plain PyTorch, their flat parameters, and the optimiser."""
