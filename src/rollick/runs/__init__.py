"""What a run keeps on disk: its folder, its settings and its checkpoints."""
