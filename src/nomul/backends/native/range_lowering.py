"""Lowers an anomaly scorer's normal ranges to bounds on the cells themselves, so that checking needs no scaling."""

from typing import Any

import numpy as np

from nomul.backends.native.input_lowering import build_quantization_table
from nomul.data.quantization import scale_values
from nomul.ir import FloatArray, Network
from nomul.ir.inputs import get_dtype_range
from nomul.simd.jit import Array

START, STOP, SENTINEL, IS_NAN_OUT_OF_RANGE = range(4)
"""The rows of a range table. A cell is normal from its start until before its stop."""
# A table repeats the inputs up to this many columns, so that they fill whole vectors.
_TABLE_WIDTH = 512


def _find_first_cells(bounds: FloatArray, origin: FloatArray, scale: FloatArray, dtype: np.dtype[Any]) -> Array:
    """Return the lowest floats of `dtype` that are quantized to at least `bounds`, by bisection on their bits."""

    def convert_to_floats(ranks: Array) -> Array:
        return np.asarray(np.copysign(np.abs(ranks).astype(f"i{dtype.itemsize}").view(dtype), ranks), dtype)

    high = np.full(bounds.shape, np.inf, dtype).view(f"i{dtype.itemsize}").astype(np.int64)
    low = -high
    for _ in range(8 * dtype.itemsize):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_reached = scale_values(convert_to_floats(middle), origin, scale) >= bounds
        low, high = np.where(is_reached, low, middle + 1), np.where(is_reached, middle, high)
    return np.where(bounds == np.inf, np.inf, convert_to_floats(high))


def build_range_table(network: Network, cell_dtype: np.dtype[Any], is_quantized: bool) -> Array:
    """Return a table with no columns if no input has a normal range. Saturation moves no value across a bound."""
    assert network.anomaly
    encoding, count = network.encoding, len(network.encoding.inputs)
    checks, dtype = network.anomaly.list_range_checks(encoding), np.promote_types(cell_dtype, np.float32)
    low, high, missing_code, origin, scale = build_quantization_table(encoding)
    minimum, maximum, sentinel = (np.full(count, value) for value in (-np.inf, np.inf, np.nan))
    minimum[checks.input_index], maximum[checks.input_index] = checks.minimum, checks.maximum
    minimum[minimum <= low], maximum[maximum >= high] = -np.inf, np.inf
    if is_quantized:
        origin, scale = np.zeros(count), np.ones(count)
        sentinel[checks.input_index[checks.has_sentinel == 1]] = get_dtype_range(encoding.input_dtype)[0]
    is_nan_out_of_range = (missing_code >= low) & ((missing_code < minimum) | (missing_code > maximum))
    start, stop = _find_first_cells(np.array([minimum, maximum + 1]), origin, scale, dtype)
    repeat_count = max(1, _TABLE_WIDTH // count) if len(checks.input_index) else 0
    return np.tile(np.array([start, stop, sentinel, is_nan_out_of_range], dtype), repeat_count)
