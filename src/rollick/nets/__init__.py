"""Networks in plain PyTorch, and the flat buffers that they share with the kernels."""
