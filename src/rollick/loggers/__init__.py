"""Where a run's metrics go: CSV, TensorBoard, Weights & Biases and the console."""
