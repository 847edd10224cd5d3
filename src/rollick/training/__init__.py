"""The one loop, the one collector, and everything that a run leaves on disk."""
