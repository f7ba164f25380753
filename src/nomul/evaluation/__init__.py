"""Metrics of a network on labeled rows."""
