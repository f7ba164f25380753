"""Integer-only backpropagation, from T. D. Kimura's "Back Propagation with Integer Arithmetic"."""

from nomul.training.integer.fit import IntegerConfig, train_integer

__all__ = ["IntegerConfig", "train_integer"]
