"""The fully connected layer."""

from typing import Any, Literal

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from nomul.errors import require
from nomul.ir.arrays import INT32_MAX, ArrayNode, IntArray, freeze_int_array
from nomul.ir.requantize import Requantize
from nomul.ir.types import LayerTypes, Range, TensorType

WeightDtype = Literal["ternary", "small", "int8", "int16"]
WEIGHT_LIMITS: dict[WeightDtype, int] = {"ternary": 1, "small": 3, "int8": 127, "int16": 32767}


class Dense(ArrayNode, frozen=True):
    """`requantize(bias + sum(products))`, with 32-bit accumulators.

    Attributes:
        weights: (out_features, in_features).
        bias: (out_features,).
        product_shift: Each `weight * input` is shifted right by this and rounded to nearest, ties up. Only int8 and
            int16 weights, which multiply, may have one.
    """

    weights: NDArray[Any]
    bias: NDArray[Any]
    requantize: Requantize
    weight_dtype: WeightDtype = "ternary"
    product_shift: int = 0

    def __post_init__(self) -> None:
        force_setattr(self, "weights", freeze_int_array(self.weights, "weights", 2))
        force_setattr(self, "bias", freeze_int_array(self.bias, "the bias", 1))
        dtype, bias_count, shift_count = self.weight_dtype, len(self.bias), len(self.requantize.shift)
        require(self.weights.size, "a layer needs at least one neuron and one input")
        require(dtype in WEIGHT_LIMITS, f"weights must be one of {', '.join(WEIGHT_LIMITS)}, got {dtype!r}")
        limit, magnitude = WEIGHT_LIMITS[dtype], np.abs(self.weights).max()
        require(magnitude <= limit, f"{dtype} weights must be in -{limit}..{limit}, got magnitude {magnitude}")
        require(
            bias_count == shift_count == self.out_features,
            f"a layer of {self.out_features} neurons has {bias_count} bias values and {shift_count} shifts",
        )
        max_shift = 15 if self.multiplies else 0
        require(0 <= self.product_shift <= max_shift, f"{dtype} products cannot be shifted by {self.product_shift}")

    @property
    def out_features(self) -> int:
        return len(self.weights)

    @property
    def in_features(self) -> int:
        return int(self.weights.shape[1])

    @property
    def multiplies(self) -> bool:
        return self.weight_dtype in ("int8", "int16")

    @property
    def nonzero_weight_count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def bit_weights(self) -> IntArray:
        """What an input of 1 adds to each accumulator, (out_features, in_features). An input of 0 adds nothing."""
        return self.compute_products(self.weights, np.array(1))

    def count_input_uses(self) -> IntArray:
        """Return the number of non-zero weights that read each input, (in_features,)."""
        return np.asarray(np.count_nonzero(self.weights, axis=0))

    def compute_products(self, weights: IntArray, inputs: IntArray) -> IntArray:
        return np.asarray((weights * inputs + (1 << self.product_shift >> 1)) >> self.product_shift)

    def evaluate(self, inputs: IntArray) -> IntArray:
        """Return the outputs, (rows, out_features), for `inputs` of shape (rows, in_features)."""
        if self.product_shift:
            sums = np.stack([self.compute_products(row, inputs).sum(axis=1) for row in self.weights], axis=1)
        else:
            # Exact, as no sum exceeds 32 bits, and far faster than NumPy's integer matrix product.
            sums = (inputs.astype(np.float64) @ self.weights.T.astype(np.float64)).astype(np.int64)
        return self.requantize.evaluate(sums + self.bias)

    def infer_types(self, input_type: TensorType) -> LayerTypes:
        """Return the layer's types for any input of `input_type`.

        Raises:
            NomulError: The shape is wrong, or an accumulator could overflow.
        """
        shape = (self.in_features,)
        require(input_type.shape == shape, f"expected an input of shape {shape}, got {input_type.shape}")
        products = [self.compute_products(self.weights, bound) for bound in input_type.value_range]
        terms = Range(np.minimum(*products), np.maximum(*products))
        # Bounding the magnitudes lets a back end add the terms in any order.
        magnitude = int((np.abs(self.bias) + terms.magnitude.sum(axis=1)).max())
        require(magnitude <= INT32_MAX, f"accumulators must fit 32 bits, but one could reach {magnitude}")
        return self.requantize.infer_types(input_type, Range(*(self.bias + bound.sum(axis=1) for bound in terms)))
