"""Datasets: their file formats, and collecting them."""
