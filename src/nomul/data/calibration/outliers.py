"""Values far outside the rest of a column, such as the sentinels -9999 and 65535."""

from itertools import product

import numpy as np

from nomul.data.table import Table
from nomul.ir import FloatArray, IntArray

SAMPLE_ROW_COUNT = 50_000

_MAX_OUTLIERS_PER_SIDE = 3
_MIN_REPORTED_DISTANCE_RATIO = 5
_MIN_REPORTED_ROW_COUNT = 3
_MAX_NOTE_COUNT = 5


def find_inlier_bounds(sorted_values: FloatArray | IntArray, distance_ratio: float = 2) -> tuple[float, float]:
    """Return the bounds of `sorted_values`, all distinct, without the few over `distance_ratio` ranges outside."""
    values, count = sorted_values.astype(np.float64), len(sorted_values)
    for below, above in sorted(product(range(_MAX_OUTLIERS_PER_SIDE + 1), repeat=2), key=sum, reverse=True):
        first, last = below, count - 1 - above
        if last - first < 2 * (below + above) - 1:
            continue
        min_distance = distance_ratio * (values[last] - values[first])
        is_isolated_below = not below or values[first] - values[first - 1] > min_distance
        if is_isolated_below and (not above or values[last + 1] - values[last] > min_distance):
            return float(values[first]), float(values[last])
    return float(values[0]), float(values[-1])


def describe_sentinels(table: Table) -> list[str]:
    """Return a note for each far outlier that repeats, since it may be a sentinel for a missing value."""
    notes = []
    for column in table.columns if not table.image_shape else ():
        if not column.is_numeric:
            continue
        numbers = column.to_numbers()
        sample = numbers[:: len(numbers) // SAMPLE_ROW_COUNT + 1]
        values, counts = np.unique(sample[sample == sample], return_counts=True)
        if not len(values):
            continue
        low, high = find_inlier_bounds(values, _MIN_REPORTED_DISTANCE_RATIO)
        for value in values[((values < low) | (values > high)) & (counts >= _MIN_REPORTED_ROW_COUNT)]:
            notes.append(
                f"{column.name!r} is {value:.10g} in {int((numbers == value).sum()):,} rows, far from its other values "
                f"({low:g} to {high:g}); if that marks a missing value, set --missing {value:.10g}"
            )
    return notes[:_MAX_NOTE_COUNT]
