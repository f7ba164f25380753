"""The number formats of integer backpropagation, stored with a network so that it can continue learning."""

from functools import cached_property
from typing import Literal

import numpy as np

from nomul.errors import require
from nomul.ir.arrays import IntArray, IrNode
from nomul.ir.dense import Dense, WeightDtype
from nomul.ir.requantize import Clamp, LookupTable, Requantize

Activation = Literal["relu", "sigmoid"]
Loss = Literal["matched", "paper"]
Rounding = Literal["stochastic", "nearest", "truncate"]

ERROR_FRACTION_BITS = 14
INT16_MAX = 2**15 - 1
NOISE_STRIDE = 0x9E3779B9
"""Added to the random word from one input to the next. The golden ratio spreads the sums most evenly."""


class BackpropFormat(IrNode, frozen=True):
    """The fixed-point formats. A layer's *matrix* is (out_features, 1 + in_features), with the bias first.

    Attributes:
        loss: "matched" is cross-entropy for classes and squared error for regression. "paper" is squared error
            after a sigmoid.
        rounding: The rounding of weight updates.
        table_bits: The width of the sigmoid table's index.
        rate_shift: The learning rate is `2 ** -rate_shift`.
    """

    activation: Activation
    loss: Loss
    rounding: Rounding
    weight_fraction_bits: int
    table_bits: int
    rate_shift: int

    def __post_init__(self) -> None:
        for name, low, high in (("weight_fraction_bits", 2, 14), ("table_bits", 4, 16), ("rate_shift", -4, 30)):
            require(low <= (value := getattr(self, name)) <= high, f"{name} must be from {low} to {high}, got {value}")

    @property
    def activation_fraction_bits(self) -> int:
        return 14 if self.activation == "sigmoid" else 12

    @property
    def bias_input(self) -> int:
        """The constant that a bias weight multiplies: large enough that the product loses no bit."""
        return 1 << max(self.activation_fraction_bits, self.weight_fraction_bits)

    @property
    def sigmoid_shift(self) -> int:
        """The shift from an accumulator to the sigmoid table's index, which spans -8 to 8."""
        return self.activation_fraction_bits + 4 - self.table_bits

    @property
    def update_shift(self) -> int:
        """The shift from `error * input` to a weight update. The limit keeps that sum within 32 bits."""
        product_fraction_bits = ERROR_FRACTION_BITS + self.activation_fraction_bits
        return min(30, product_fraction_bits - self.weight_fraction_bits + self.rate_shift)

    @cached_property
    def sigmoid_table(self) -> LookupTable:
        half, one = 1 << self.table_bits - 1, 1 << self.activation_fraction_bits
        values = np.rint(one / (1 + np.exp(-(np.arange(-half, half) + 0.5) * 8 / half))).astype(int)
        # A saturated correct output must have zero error, or the weights would grow without bound.
        values[[0, -1]] = 0, one
        return LookupTable(-half, tuple(values.tolist()))

    def applies_output_sigmoid(self, is_classifier: bool) -> bool:
        return is_classifier or self.loss == "paper"

    def build_layers(
        self, matrices: list[IntArray], weight_dtype: WeightDtype, is_classifier: bool
    ) -> tuple[Dense, ...]:
        """Return the layers that compute with `matrices`. This is the inverse of `extract_matrices`."""
        hidden = self.sigmoid_table if self.activation == "sigmoid" else Clamp(0, INT16_MAX)
        last = None if is_classifier else self.sigmoid_table if self.loss == "paper" else Clamp(-INT16_MAX, INT16_MAX)
        layers = []
        for matrix, activation in zip(matrices, [*[hidden] * (len(matrices) - 1), last], strict=True):
            shift = np.full(len(matrix), self.sigmoid_shift if isinstance(activation, LookupTable) else 0)
            bias = matrix[:, 0].astype(np.int64) * (self.bias_input >> self.weight_fraction_bits)
            requantize = Requantize.from_activation(shift, activation)
            layers.append(Dense(matrix[:, 1:], bias, requantize, weight_dtype, self.weight_fraction_bits))
        return tuple(layers)

    def extract_matrices(self, layers: tuple[Dense, ...]) -> list[IntArray]:
        bias_scale = self.bias_input >> self.weight_fraction_bits
        return [np.column_stack([layer.bias // bias_scale, layer.weights]) for layer in layers]
