"""The one-bit features from which truth tables select their inputs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from nomul.ir import ClippedLinearFeature, Feature, IndicatorFeature, InputSchema, InputSpec, IntArray

_SAMPLE_ROW_COUNT = 10_000
# The search for a table's inputs takes time in proportion to the number of features.
_THRESHOLDS_PER_INPUT, _TOTAL_THRESHOLD_RANGE, _MAX_CATEGORY_COUNT = 32, (255, 1024), 64


@dataclass(frozen=True)
class Thresholds:
    """Features in groups, each an indicator or the increasing thresholds of one input.

    A row's *level* in a group is the number of the group's features that are 1.

    Attributes:
        group_starts: The index of each group's first feature, and then the number of features.
    """

    schema: InputSchema
    features: list[Feature]
    group_starts: IntArray

    @classmethod
    def from_inputs(cls, schema: InputSchema, inputs: IntArray) -> Self:
        """Return the features that vary in `inputs`, (rows, inputs), which are in random order."""
        total_count = int(np.clip(_THRESHOLDS_PER_INPUT * len(schema.inputs), *_TOTAL_THRESHOLD_RANGE))
        threshold_count = max(1, total_count // len(schema.inputs))
        groups = list[list[Feature]]()
        for index, (spec, values) in enumerate(zip(schema.inputs, inputs[:_SAMPLE_ROW_COUNT].T, strict=True)):
            codes, counts = np.unique(values, return_counts=True)
            if spec.categories:
                # The indicator of one of two categories determines the other.
                frequent_codes = codes[np.argsort(-counts, kind="stable")][: len(codes) - (len(codes) <= 2)]
                groups += [[IndicatorFeature(index, code, 1)] for code in frequent_codes[:_MAX_CATEGORY_COUNT].tolist()]
                continue
            if spec.has_sentinel and codes[0] == spec.missing_code:
                groups.append([IndicatorFeature(index, spec.missing_code, 1)])
            if thresholds := _choose_thresholds(_impute_values(spec, values), threshold_count):
                groups.append([ClippedLinearFeature(index, threshold - 1, threshold) for threshold in thresholds])
        groups = groups or [[IndicatorFeature(0, schema.inputs[0].low, 1)]]
        return cls(schema, [feature for group in groups for feature in group], np.cumsum([0, *map(len, groups)]))

    def compute_levels(self, inputs: IntArray) -> IntArray:
        """Return the uint8 levels, (groups, rows), of `inputs`, (rows, inputs)."""
        levels, columns = np.zeros((len(self.group_starts) - 1, len(inputs)), np.uint8), inputs.T
        for group_levels, (start, stop) in zip(levels, pairwise(self.group_starts), strict=True):
            index = self.features[start].input_index
            values = np.ascontiguousarray(columns[index])
            imputed = _impute_values(self.schema.inputs[index], values)
            for feature in self.features[start:stop]:
                group_levels += (
                    values == feature.code if isinstance(feature, IndicatorFeature) else imputed >= feature.stop
                )
        return levels


def _impute_values(spec: InputSpec, values: IntArray) -> IntArray:
    values = np.where(values == spec.missing_code, spec.fill_value, values) if spec.has_sentinel else values
    return values.clip(spec.low, spec.high)


def _choose_thresholds(values: IntArray, count: int) -> list[int]:
    """Divide `values` into `count` intervals, and return the roundest integer of each. It needs the fewest LUTs."""
    distinct, counts = np.unique(values, return_counts=True)
    # A frequent value would otherwise take the thresholds of the others.
    cumulative = np.minimum(counts, max(1, (len(values) - int(counts.max())) // (count + 1))).cumsum()
    # The quantiles are denser in the tails, where rare classes are.
    quantiles = np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2
    indices = np.searchsorted(cumulative, quantiles * cumulative[-1]).clip(max=len(distinct) - 1)
    return [_find_roundest(low, high) for low, high in pairwise(np.unique(distinct[indices]).tolist())]


def _find_roundest(low: int, high: int) -> int:
    """Return the integer above `low`, and at most `high`, that has the most trailing zero bits."""
    shift = (low ^ high).bit_length() - 1
    return 0 if low < 0 <= high else high >> shift << shift
