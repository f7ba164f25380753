"""A layer of Boolean functions, each of which is one LUT of an FPGA."""

from typing import Any

import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from nomul.errors import require
from nomul.ir.arrays import ArrayNode, IntArray, freeze_int_array
from nomul.ir.types import LayerTypes, Range, TensorType

MAX_FAN_IN = 6


class TruthTableLayer(ArrayNode, frozen=True):
    """Output `t` is `entries[t, address]`, where bit `k` of the address is input `input_indices[t, k]`.

    Attributes:
        input_indices: (out_features, fan_in). A table may read an input more than once.
        entries: Each 0 or 1, (out_features, 2**fan_in).
    """

    input_indices: NDArray[Any]
    entries: NDArray[Any]

    def __post_init__(self) -> None:
        force_setattr(self, "input_indices", freeze_int_array(self.input_indices, "a truth table's inputs", 2))
        force_setattr(self, "entries", freeze_int_array(self.entries, "a truth table's entries", 2))
        require(self.out_features, "a layer needs at least one truth table")
        require(1 <= self.fan_in <= MAX_FAN_IN, f"a truth table has 1 to {MAX_FAN_IN} inputs, got {self.fan_in}")
        shape = self.out_features, 2**self.fan_in
        require(self.entries.shape == shape, f"expected entries of shape {shape}, got {self.entries.shape}")
        require(np.isin(self.entries, (0, 1)).all(), "a truth table's entries must be 0 or 1")

    @property
    def out_features(self) -> int:
        return len(self.input_indices)

    @property
    def fan_in(self) -> int:
        return int(self.input_indices.shape[1])

    @property
    def entry_masks(self) -> list[int]:
        """For each table, the integer whose bit `address` is that entry."""
        return [int.from_bytes(row, "little") for row in np.packbits(self.entries, axis=1, bitorder="little")]

    def evaluate(self, inputs: IntArray) -> IntArray:
        """Return the outputs, (rows, out_features), for `inputs` of shape (rows, in_features)."""
        bits = inputs.astype(np.uint8)
        addresses = sum(bits[:, indices] << bit for bit, indices in enumerate(self.input_indices.T))
        return np.asarray(self.entries[np.arange(self.out_features), addresses])

    def infer_types(self, input_type: TensorType) -> LayerTypes:
        """Return the layer's types, or raise `NomulError` if an input does not exist or is not one bit."""
        (low, high), count = input_type.value_range.bounds, input_type.shape[0]
        require(low >= 0 and high <= 1, f"truth tables need inputs of 0 or 1, got {low} to {high}")
        is_valid = (self.input_indices >= 0) & (self.input_indices < count)
        require(is_valid.all(), f"a truth table's input indices must be from 0 to {count - 1}")
        bounds = Range(self.entries.min(axis=1), self.entries.max(axis=1))
        return LayerTypes(input_type, bounds, bounds, TensorType((self.out_features,), bounds))
