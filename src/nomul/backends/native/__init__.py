"""The Numba kernels behind `predict`: one for batches, and one for a single row."""
