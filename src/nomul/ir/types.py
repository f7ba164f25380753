"""The types that layers infer. Their ranges hold for every possible input."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from nomul.errors import NomulError, require
from nomul.ir.arrays import IntArray


class Range(NamedTuple):
    """The inclusive minimum and maximum of each element of a tensor."""

    low: IntArray
    high: IntArray

    @property
    def magnitude(self) -> IntArray:
        return np.maximum(-self.low, self.high)

    @property
    def bounds(self) -> tuple[int, int]:
        """The minimum and maximum over all elements."""
        return int(self.low.min()), int(self.high.max())

    def fits_dtype(self, dtype: type[np.integer[Any]]) -> bool:
        return bool((self.low >= np.iinfo(dtype).min).all() and (self.high <= np.iinfo(dtype).max).all())


class TensorType(NamedTuple):
    """The shape and the range of one row's values. A sequence or an image has one range per channel, its last axis."""

    shape: tuple[int, ...]
    value_range: Range


class LayerTypes(NamedTuple):
    """A layer's input and output types, and the ranges before and after the shift of its `Requantize`."""

    input: TensorType
    accumulator_range: Range
    pre_activation_range: Range
    output: TensorType


class TypedLayer(Protocol):
    def infer_types(self, input_type: TensorType) -> LayerTypes: ...


def infer_sequence_types(
    layers: Iterable[TypedLayer], input_type: TensorType, name_format: str
) -> tuple[LayerTypes, ...]:
    """Return the types of consecutive `layers`. An error starts with `name_format`, filled with its layer's number."""
    types: list[LayerTypes] = []
    for number, layer in enumerate(layers, 1):
        try:
            types.append(layer.infer_types(types[-1].output if types else input_type))
        except NomulError as error:
            raise NomulError(f"{name_format.format(number)}: {error}") from None
    return tuple(types)


def require_16_bit_range(low: int, high: int, name: str) -> None:
    is_valid = -(2**15) <= low <= high < (2**15 if low < 0 else 2**16)
    require(is_valid, f"{name} must be a range of at most 16 bits, got {low} to {high}")
