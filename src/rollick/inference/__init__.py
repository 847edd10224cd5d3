"""A policy that acts on raw observations, where it runs, and its export."""
