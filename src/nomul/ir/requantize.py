"""The one definition of shift, clamp and table lookup, which ends every layer."""

from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import ArrayLike, NDArray

from nomul.errors import require
from nomul.ir.arrays import ArrayNode, IntArray, freeze_int_array
from nomul.ir.types import LayerTypes, Range, TensorType, require_16_bit_range


class Clamp(NamedTuple):
    """The activation `min(max(x, low), high)`. `high` is one integer, or one for each neuron."""

    low: int
    high: int | tuple[int, ...]


class LookupTable(NamedTuple):
    """The activation `values[clamp(x - low, 0, len(values) - 1)]`, for tanh, the sigmoid or any other function."""

    low: int
    values: tuple[int, ...]


class Requantize(ArrayNode, frozen=True):
    """`clamp(accumulator >> shift, minimum, maximum)`, then `table[value - minimum]` if there is a table.

    Attributes:
        shift: (channels,). The shift is arithmetic, so it rounds down.
        minimum: Shared by all channels. It is 0 and unused if there is no clamp.
        maximum: A scalar array, (channels,), or None for no clamp.
        table: (maximum - minimum + 1,), or None.
    """

    shift: NDArray[Any]
    minimum: int = 0
    maximum: IntArray | None = None
    table: IntArray | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "shift", freeze_int_array(self.shift, "shifts", 1))
        require(((self.shift >= 0) & (self.shift <= 30)).all(), "a shift must be from 0 to 30")
        if self.table is not None:
            force_setattr(self, "table", freeze_int_array(self.table, "an activation table", 1))
            require(1 <= len(self.table) <= 2**16, f"an activation table has 1 to 65536 entries, got {len(self.table)}")
            require_16_bit_range(*Range(self.table, self.table).bounds, "an activation table's values")
            force_setattr(self, "maximum", self.minimum + len(self.table) - 1)
        if self.maximum is not None:
            force_setattr(self, "maximum", freeze_int_array(self.maximum, "a clamp's maximum", 0, 1))
            require(self.maximum.shape in ((), self.shift.shape), "a clamp needs one maximum, or one for each neuron")
            for maximum in np.unique(self.maximum).tolist():
                require_16_bit_range(self.minimum, maximum, "a clamp")

    @classmethod
    def from_activation(cls, shift: ArrayLike, activation: Clamp | LookupTable | None) -> Self:
        if isinstance(activation, LookupTable):
            return cls(np.asarray(shift), int(activation.low), table=np.asarray(activation.values))
        if activation is None:
            return cls(np.asarray(shift))
        return cls(np.asarray(shift), int(activation.low), np.asarray(activation.high))

    @property
    def is_clamped(self) -> bool:
        return self.maximum is not None

    def evaluate(self, accumulators: IntArray) -> IntArray:
        """Return the outputs for `accumulators` of shape (..., channels)."""
        values = self._clamp(accumulators >> self.shift)
        return values if self.table is None else self.table[values - self.minimum]

    def infer_types(self, input_type: TensorType, accumulator_range: Range) -> LayerTypes:
        """Return the types of a layer that reads `input_type` and ends in this operation."""
        pre_activation_range = Range(accumulator_range.low >> self.shift, accumulator_range.high >> self.shift)
        low, high = self.clamp_range(pre_activation_range)
        if self.table is not None:
            indices = zip(low - self.minimum, high - self.minimum + 1, strict=True)
            low, high = np.array([(self.table[a:b].min(), self.table[a:b].max()) for a, b in indices]).T
        return LayerTypes(input_type, accumulator_range, pre_activation_range, TensorType(low.shape, Range(low, high)))

    def clamp_range(self, pre_activation_range: Range) -> Range:
        """Return each channel's range after the clamp. Clamping to it gives the same values as the clamp itself."""
        return Range(*map(self._clamp, pre_activation_range))

    def select_channels(self, indices: IntArray) -> Self:
        maximum = self.maximum[indices] if self.maximum is not None and self.maximum.ndim else self.maximum
        return type(self)(self.shift[indices], self.minimum, maximum, self.table)

    def _clamp(self, values: IntArray) -> IntArray:
        return values if self.maximum is None else np.clip(values, self.minimum, self.maximum)
