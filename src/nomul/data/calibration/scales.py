"""Choosing the origin and the power of ten that turn a numeric column into integers."""

import math

import numpy as np

from nomul.data.calibration.outliers import find_inlier_bounds
from nomul.ir import FloatArray

MAX_QUANTIZED_MAGNITUDE = 10**9
"""With this bound, no difference of two quantized inputs overflows int32."""

_STEPS_PER_INTERQUARTILE_RANGE = 1000
_STEPS_PER_DENSE_WINDOW = 16
_DENSE_WINDOW_FRACTION = 1 / 8
_MIN_DENSE_WINDOW_COUNT = 8
_ROUNDING_NOISE = 1e-13


def choose_scale(sample: FloatArray, is_integral: bool) -> tuple[float, int]:
    """Return the origin and the fewest decimals that keep `sample` exact, or else resolve it finely."""
    values = _get_distinct_inliers(sample)
    minimum, lower, upper, maximum = np.quantile(values, [0.01, 0.25, 0.75, 0.99], method="nearest").tolist()
    magnitude = max(-minimum, maximum)
    if is_integral and magnitude <= MAX_QUANTIZED_MAGNITUDE:
        return 0.0, 0
    spread = min(
        upper - lower or maximum - minimum or magnitude or 1.0,
        _measure_densest_window(values) * _STEPS_PER_INTERQUARTILE_RANGE / _STEPS_PER_DENSE_WINDOW,
    )
    decimals = min(math.ceil(math.log10(_STEPS_PER_INTERQUARTILE_RANGE) - math.log10(spread)), 300)
    if magnitude <= MAX_QUANTIZED_MAGNITUDE:
        decimals = max(decimals, 0)
    for fewer_decimals in range(0 if is_integral else 1, decimals):
        # The tolerance covers decimals that were stored as float32.
        if np.allclose(np.round(values, fewer_decimals), values, rtol=0, atol=spread * 1e-5):
            decimals = fewer_decimals
            break
    if magnitude * 10.0**decimals <= MAX_QUANTIZED_MAGNITUDE:
        return 0.0, decimals
    origin = lower if (maximum - minimum) * 100 < magnitude else 0.0
    radius = max(origin - minimum, maximum - origin) or 1.0
    return origin, min(decimals, math.floor(math.log10(MAX_QUANTIZED_MAGNITUDE) - math.log10(radius)))


def is_resolved(sample: FloatArray, decimals: int) -> bool:
    """Return whether steps of `10**-decimals` distinguish the values in the densest part of `sample`."""
    return _measure_densest_window(_get_distinct_inliers(sample)) * 10.0**decimals >= 1


def _get_distinct_inliers(sample: FloatArray) -> FloatArray:
    values = np.unique(sample)
    low, high = find_inlier_bounds(values)
    return values[(values >= low) & (values <= high)]


def _measure_densest_window(values: FloatArray) -> float:
    """Return the narrowest width that holds an eighth of the sorted `values`, ignoring floating-point noise."""
    values = values[np.diff(values, prepend=-np.inf) > _ROUNDING_NOISE * (values[-1] - values[0])]
    count = max(_MIN_DENSE_WINDOW_COUNT, round(_DENSE_WINDOW_FRACTION * len(values)))
    return float((values[count:] - values[:-count]).min()) if len(values) > count else math.inf
