"""The public functions, and how they assemble, start and resume a run."""
