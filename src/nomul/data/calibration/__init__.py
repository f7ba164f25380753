"""Fitting input scales and features to the training rows."""
