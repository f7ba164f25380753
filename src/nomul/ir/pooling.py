"""Pooling over time, which turns a sequence into the inputs of the dense layers."""

from typing import Any

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from nomul.errors import require
from nomul.ir.arrays import INT32_MAX, ArrayNode, IntArray, freeze_int_array
from nomul.ir.requantize import Requantize
from nomul.ir.types import LayerTypes, Range, TensorType


class Pool1d(ArrayNode, frozen=True):
    """`requantize(bias + sum or maximum)` of each channel, over consecutive bins of `size` positions.

    Positions after the last whole bin are ignored. With one bin, this is global pooling.

    Attributes:
        bias: (channels,).
        max_channel_count: The number of trailing channels that take the maximum. The others take the sum.
    """

    size: int
    bias: NDArray[Any]
    requantize: Requantize
    max_channel_count: int = 0

    def __post_init__(self) -> None:
        force_setattr(self, "bias", freeze_int_array(self.bias, "the bias", 1))
        count, shift_count = self.channel_count, len(self.requantize.shift)
        require(1 <= self.size < 2**16, f"a pool's size must be from 1 to 65535, got {self.size}")
        require(0 < count == shift_count, f"a pool has {count} bias values and {shift_count} shifts")
        require(0 <= self.max_channel_count <= count, f"a pool's max_channel_count must be from 0 to {count}")
        require(self.requantize.is_clamped and self.requantize.table is None, "a pool must end in a clamp")

    @property
    def channel_count(self) -> int:
        return len(self.bias)

    @property
    def sum_channel_count(self) -> int:
        return self.channel_count - self.max_channel_count

    def evaluate(self, inputs: IntArray) -> IntArray:
        """Return the outputs, (rows, bins, channels), for `inputs` of shape (rows, length, channels)."""
        bin_count, split = inputs.shape[1] // self.size, self.sum_channel_count
        bins = inputs[:, : bin_count * self.size].reshape(len(inputs), bin_count, self.size, self.channel_count)
        reduced = np.concatenate([bins[..., :split].sum(axis=2), bins[..., split:].max(axis=2)], axis=2)
        return self.requantize.evaluate(reduced + self.bias)

    def infer_types(self, input_type: TensorType) -> LayerTypes:
        """Return the layer's types, whose ranges are per channel, for an input of shape (length, channels).

        Raises:
            NomulError: The shape is wrong, or an accumulator could overflow.
        """
        length, channel_count = input_type.shape
        require(channel_count == self.channel_count, f"expected {self.channel_count} channels, got {channel_count}")
        require(length >= self.size, f"a bin has {self.size} positions, but there are only {length}")
        term_counts = np.where(np.arange(channel_count) < self.sum_channel_count, self.size, 1)
        magnitude = int((np.abs(self.bias) + term_counts * input_type.value_range.magnitude).max())
        require(magnitude <= INT32_MAX, f"accumulators must fit 32 bits, but one could reach {magnitude}")
        accumulator_range = Range(*(self.bias + term_counts * bound for bound in input_type.value_range))
        types = self.requantize.infer_types(input_type, accumulator_range)
        return types._replace(output=types.output._replace(shape=(length // self.size, channel_count)))
