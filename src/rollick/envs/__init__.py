"""Environments: building them, stepping them side by side, and reading their spaces."""
