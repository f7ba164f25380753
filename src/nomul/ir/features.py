"""Features, which the first layer reads, and their one lowering, which the reference and every back end consume."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from nomul.errors import NomulError, require
from nomul.ir.arrays import IntArray, IrNode
from nomul.ir.inputs import InputSchema, InputSpec
from nomul.ir.types import Range, TensorType, require_16_bit_range


class FeatureTable(NamedTuple):
    """Every feature in one form, as columns of shape (features,). No intermediate value exceeds 32 bits.

        x = inputs[input_index]
        match_value if x == match_code else base + ((clamp(x, start, stop) - start) >> right_shift << left_shift)

    Attributes:
        has_match: 0 where both branches agree, so that a back end may omit the comparison.
        is_indicator: 1 where the second branch is the constant 0.
    """

    input_index: IntArray
    start: IntArray
    stop: IntArray
    right_shift: IntArray
    left_shift: IntArray
    base: IntArray
    match_code: IntArray
    match_value: IntArray
    has_match: IntArray
    is_indicator: IntArray

    def evaluate(self, quantized_inputs: IntArray) -> IntArray:
        """Return the features, (rows, features), for `quantized_inputs` of shape (rows, inputs)."""
        inputs = quantized_inputs[:, self.input_index].astype(np.int64)
        clipped = np.clip(inputs, self.start, self.stop) - self.start
        linear = self.base + (clipped >> self.right_shift << self.left_shift)
        return np.where(inputs == self.match_code, self.match_value, linear)


class ComparisonTable(NamedTuple):
    """Features of one bit, as columns of shape (features,). A feature with neither condition is the constant 0.

    x = inputs[input_index]
    (has_threshold and x >= threshold) or (has_match and x == match_code)
    """

    input_index: IntArray
    threshold: IntArray
    has_threshold: IntArray
    match_code: IntArray
    has_match: IntArray


class ClippedLinearFeature(IrNode, frozen=True):
    """`base + ((clamp(input, start, stop) - start) >> shift)`. A negative shift is a left shift."""

    input_index: int
    start: int
    stop: int
    shift: int = 0
    base: int = 0

    def __post_init__(self) -> None:
        require(self.start <= self.stop, f"a feature's stop ({self.stop}) must not precede its start ({self.start})")
        require(-15 <= self.shift <= 30, f"a feature's shift must be from -15 to 30, got {self.shift}")

    @property
    def max_value(self) -> int:
        return self._evaluate(self.stop)

    def lower(self, spec: InputSpec) -> tuple[int, ...]:
        """Return this feature's row of a `FeatureTable`."""
        require(spec.low <= self.start and self.stop <= spec.high, f"a feature exceeds the range of {spec.name!r}")
        linear = self.start, self.stop, max(self.shift, 0), max(-self.shift, 0), self.base
        return self.input_index, *linear, spec.missing_code, self._evaluate(spec.fill_value), spec.has_sentinel, False

    def _evaluate(self, value: int) -> int:
        clipped = min(max(value, self.start), self.stop) - self.start
        return self.base + (clipped >> max(self.shift, 0) << max(-self.shift, 0))


class IndicatorFeature(IrNode, frozen=True):
    """`max_value if input == code else 0`, for a category or a missing value."""

    input_index: int
    code: int
    max_value: int

    @property
    def base(self) -> int:
        return 0

    def lower(self, spec: InputSpec) -> tuple[int, ...]:
        """Return this feature's row of a `FeatureTable`."""
        is_valid = spec.low <= self.code <= spec.high or self.code == spec.missing_code
        require(is_valid, f"a feature's code {self.code} is outside the range of {spec.name!r}")
        return self.input_index, 0, 0, 0, 0, 0, self.code, self.max_value, True, True


type Feature = ClippedLinearFeature | IndicatorFeature


class Encoding(InputSchema, frozen=True, kw_only=True):
    """The inputs, and the features computed from them."""

    features: tuple[Feature, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.features, "a network needs at least one feature")
        for feature in self.features:
            index = feature.input_index
            require(0 <= index < len(self.inputs), f"a feature reads input {index}, which does not exist")
            require_16_bit_range(feature.base, feature.max_value, "a feature")
        _ = self.feature_table  # Lowering checks each feature against its input's range.
        require_16_bit_range(*self.output_type.value_range.bounds, "the features")

    @classmethod
    def from_schema(cls, schema: InputSchema, features: Iterable[Feature]) -> Self:
        return cls(*(getattr(schema, name) for name in InputSchema.__struct_fields__), features=tuple(features))

    @cached_property
    def feature_table(self) -> FeatureTable:
        rows = [feature.lower(self.inputs[feature.input_index]) for feature in self.features]
        return FeatureTable(*np.array(rows, np.int64).T.copy())

    @cached_property
    def comparison_table(self) -> ComparisonTable:
        """`feature_table` for features that are all 0 or 1. The constant 1 has the threshold `-2**31`."""
        table, (low, high) = self.feature_table, self.output_type.value_range
        assert low.min() >= 0 and high.max() <= 1
        threshold = np.where(low, -(2**31), table.start + (high << table.right_shift))
        # A sentinel is below every threshold, so it needs a comparison only where it gives 1.
        has_match = table.has_match & table.match_value & ~low
        return ComparisonTable(table.input_index, threshold, high & ~table.is_indicator, table.match_code, has_match)

    @cached_property
    def output_type(self) -> TensorType:
        low, high = np.array([(feature.base, feature.max_value) for feature in self.features]).T
        return TensorType(low.shape, Range(low, high))

    @cached_property
    def pixel_type(self) -> TensorType:
        """The features as an image of shape (height, width, channels), which a convolution reads.

        Raises:
            NomulError: The inputs are no image, or the features differ in more than their input.
        """
        if not (shape := self.image_dimensions):
            raise NomulError("an image convolution needs inputs that are an image")
        first, table = self.features[0], self.feature_table
        is_uniform = self.features == tuple(replace(first, input_index=index) for index in range(len(self.inputs)))
        require(
            is_uniform and not table.has_match.any(), "an image convolution needs one linear feature for all pixels"
        )
        require(first.base == 0 and first.max_value <= 255, "an image convolution needs features from 0 to at most 255")
        return TensorType(shape, Range(*(bound[: shape[2]] for bound in self.output_type.value_range)))

    def center_features(self, indicator_value: int) -> Self:
        """Return a copy whose linear features are centered on 0, and whose indicators give `indicator_value`."""
        features = (
            replace(feature, max_value=indicator_value)
            if isinstance(feature, IndicatorFeature)
            else replace(feature, base=-((feature.max_value + 1) // 2))
            for feature in self.features
        )
        return self.from_schema(self, features)

    def compute_features(self, quantized_inputs: IntArray) -> IntArray:
        """Return the features, (rows, features), in the narrowest dtype that holds them."""
        dtype = np.result_type(*map(np.min_scalar_type, self.output_type.value_range.bounds))
        features = np.empty((len(quantized_inputs), len(self.features)), dtype)
        block_size = 1 + 2**16 // len(self.features)
        for start in range(0, len(features), block_size):
            block = slice(start, start + block_size)
            features[block] = self.feature_table.evaluate(quantized_inputs[block])
        return features
