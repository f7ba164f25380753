"""The quantization of a scanned column in one pass. NumPy takes four times as long, but needs no compiler."""

from typing import Any

import numpy as np

from nomul.simd.jit import Array, allocation_free_kernel, inline_kernel


@inline_kernel
def scale_number(number: Any, origin: float, scale: float) -> Any:
    """Like `scale_values`, for one number in a kernel."""
    return np.rint((np.float64(number) - origin) * scale)


@allocation_free_kernel
def quantize_numbers(numbers: Array, origin: float, scale: float, limits: Array, output: Array) -> int:
    """Fill `output`, and return the count of saturated `numbers`, or -1 if one is infinite.

    `limits` holds the minimum, the maximum and the code for NaN, as floats.
    """
    minimum, maximum, missing_code = limits[0], limits[1], limits[2]
    count, has_infinity = 0, False
    for row in range(len(numbers)):
        scaled = scale_number(numbers[row], origin, scale)
        is_low, is_high = scaled < minimum, scaled > maximum
        count += is_low | is_high
        has_infinity |= abs(numbers[row]) == np.inf
        output[row] = np.int32(
            minimum if is_low else maximum if is_high else scaled if scaled == scaled else missing_code
        )
    return -1 if has_infinity else count
