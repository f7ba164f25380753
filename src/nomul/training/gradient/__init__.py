"""Quantization-aware training in JAX: sparse integer students are distilled from floating-point teachers."""
