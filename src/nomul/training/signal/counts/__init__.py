"""The model family for little data: a few random filters, whose counts and maxima feed one dense layer."""

from nomul.training.signal.counts.distillation import train_count_network

__all__ = ["train_count_network"]
