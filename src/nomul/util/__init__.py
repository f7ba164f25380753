"""Atomic file writes, plots, optional imports and fork detection."""
