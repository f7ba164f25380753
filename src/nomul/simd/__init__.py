"""Numba's compiler options, and vector types for it."""
