"""Fitting features to the quantized training rows. Each interval of a numeric input becomes one linear feature."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from nomul.data.calibration.outliers import SAMPLE_ROW_COUNT, find_inlier_bounds
from nomul.ir import ClippedLinearFeature, Feature, IndicatorFeature, InputSchema, InputSpec, IntArray

type Interval = tuple[int, int]

_MAX_CATEGORY_FEATURES = 64
_MIN_OUTLIER_ROW_COUNT = 3
# An interval is refined where this fraction of the rows, and at least this many, fall within 1/256 of its width.
_DENSE_FRACTION, _MIN_DENSE_ROW_COUNT = 1 / 6, 8


@dataclass(frozen=True)
class FeatureConfig:
    """The options of `fit_features`.

    Attributes:
        bits: The bit width of each feature.
        piece_count: If above 1, each numeric input also gets this many features, between equally spaced quantiles.
        has_tails: Whether a long tail gets its own features.
        allows_trimming: Whether an interval may shrink by up to 7% if that doubles the feature's slope.
        is_aligned: Whether intervals start at multiples of a power of two, so that hardware can ignore low bits.
        is_identity: Whether each input is one feature over its full range, as for pixels.
    """

    bits: int = 8
    piece_count: int = 1
    has_tails: bool = True
    allows_trimming: bool = True
    is_aligned: bool = False
    is_identity: bool = False

    @classmethod
    def from_schema(cls, schema: InputSchema, bits: int = 8) -> Self:
        """Return the default. Ternary weights over few inputs span few directions, so those get more pieces."""
        if schema.image_shape and schema.input_dtype == "uint8":
            return cls(bits, is_identity=True)
        count = len(schema.inputs)
        return cls(bits, piece_count=6 if count <= 4 else 4 if count <= 12 else 3 if count <= 40 else 1)


def fit_features(specs: tuple[InputSpec, ...], quantized_inputs: IntArray, config: FeatureConfig) -> list[Feature]:
    """Return at least one feature, fitted to `quantized_inputs` of shape (rows, inputs)."""
    sample = quantized_inputs[:: len(quantized_inputs) // SAMPLE_ROW_COUNT + 1].astype(np.int64)
    features: list[Feature] = []
    indicator_value = 1 << config.bits >> 1
    for index, (spec, values) in enumerate(zip(specs, sample.T, strict=True)):
        if spec.categories:
            codes, counts = np.unique(values, return_counts=True)
            frequent_codes = np.sort(codes[np.argsort(-counts, kind="stable")[:_MAX_CATEGORY_FEATURES]])
            features += [IndicatorFeature(index, code, indicator_value) for code in frequent_codes.tolist()]
            continue
        if spec.has_sentinel:
            features.append(IndicatorFeature(index, spec.missing_code, indicator_value))
            values = values[values != spec.missing_code]
        intervals = [(spec.low, spec.high)] if config.is_identity or not len(values) else _fit_intervals(values, config)
        if config.is_aligned:
            intervals = [(_align_start(start, stop, spec.low), stop) for start, stop in intervals]
        features += [build_linear_feature(index, start, stop, config) for start, stop in intervals]
    return features or [ClippedLinearFeature(0, specs[0].low, specs[0].low)]


def _fit_intervals(values: IntArray, config: FeatureConfig) -> list[Interval]:
    """Return one input's intervals. A repeated far outlier gets its own interval, and widens no other."""
    low, high = map(int, find_inlier_bounds(np.unique(values)))
    intervals = _fit_inlier_intervals(values[(values >= low) & (values <= high)], config)
    below, above = values[values < low], values[values > high]
    min_row_count = min(_MIN_OUTLIER_ROW_COUNT, 1 + len(values) // 50)
    # These intervals end halfway to the inliers, so that a value just outside their range is still an inlier.
    if len(below) >= min_row_count:
        intervals.append((int(below.min()), (int(below.max()) + low + 1) // 2))
    if len(above) >= min_row_count:
        intervals.append(((int(above.min()) + high) // 2, int(above.max())))
    return intervals


def _fit_inlier_intervals(values: IntArray, config: FeatureConfig) -> list[Interval]:
    """Return the central interval, then its pieces, any long tails, and any unresolved dense regions."""
    minimum, maximum = int(values.min()), int(values.max())
    # Capping the count of the mode keeps the signal of a mostly constant column out of the tails.
    distinct, counts = np.unique(values, return_counts=True)
    capped = np.repeat(distinct, np.minimum(counts, max(1, (len(values) - int(counts.max())) // 4)))
    lower, upper = np.quantile(capped, [0.1, 0.9], method="nearest").tolist()
    margin = (upper - lower) or maximum - minimum
    start, stop = max(minimum, int(lower - margin)), min(maximum, int(upper + margin))
    intervals = [(start, stop)]
    if config.piece_count > 1 and len(distinct) > 2:
        knots = np.quantile(capped, np.arange(1, config.piece_count) / config.piece_count, method="nearest").tolist()
        intervals += pairwise(sorted({start, stop, *np.clip(knots, start, stop).tolist()}))
    for sign, edge in ((1, stop), (-1, start)) * config.has_tails:
        distances = np.sort(sign * (values - edge))
        # Each interval of a tail extends eight times as far as the previous one, while enough rows remain.
        near, far = 0, 4 * (stop - start)
        while (distances > near + (stop - start) // 4).sum() >= max(3, len(values) // 200):
            far = min(far, int(distances[-1]))
            intervals.append((edge + near, edge + far) if sign > 0 else (edge - far, edge - near))
            near, far = far, far * 8
    intervals += _refine_interval(capped, start, stop, max(_DENSE_FRACTION * len(capped), _MIN_DENSE_ROW_COUNT))
    return [(start, stop) for start, stop in dict.fromkeys(intervals) if start < stop]


def _refine_interval(sorted_values: IntArray, start: int, stop: int, min_row_count: float) -> list[Interval]:
    """Return nested intervals over the dense regions that one feature from `start` to `stop` cannot resolve."""
    inside = sorted_values[(sorted_values >= start) & (sorted_values <= stop)]
    intervals: list[Interval] = []
    while len(inside) >= min_row_count:
        row_counts = np.searchsorted(inside, inside + (stop - start) // 256, side="right") - np.arange(len(inside))
        first = int(row_counts.argmax())
        dense = inside[first : first + row_counts[first]]
        # A point mass needs no resolution.
        if len(dense) - np.unique(dense, return_counts=True)[1].max() < min_row_count:
            break
        is_near = np.abs(inside - dense[len(dense) // 2]) <= (stop - start) // 24
        low, high = int(inside[is_near].min()), int(inside[is_near].max())
        intervals += [(low, high), *_refine_interval(inside, low, high, max(min_row_count / 2, _MIN_DENSE_ROW_COUNT))]
        inside = inside[~is_near]
    return intervals


def _align_start(start: int, stop: int, minimum: int) -> int:
    alignment = 1 << max(0, (stop - start).bit_length() - 3)
    return max((start + alignment // 2) // alignment, -(-minimum // alignment)) * alignment


def build_linear_feature(input_index: int, start: int, stop: int, config: FeatureConfig) -> ClippedLinearFeature:
    """Return the feature from `start` to `stop` with the largest slope that fits `config.bits`."""
    width = stop - start
    shift, trimmed_width = width.bit_length() - config.bits, (1 << width.bit_length() >> 1) - 1
    if config.allows_trimming and width >= 16 and trimmed_width >= 0.93 * width:
        return ClippedLinearFeature(input_index, start, start + trimmed_width, shift - 1)
    return ClippedLinearFeature(input_index, start, stop, shift)
