"""The native kernel that evaluates and pools thousands of sparse filters, with one window in each vector lane."""

import numpy as np

from nomul.simd.jit import Array, kernel
from nomul.simd.vectors import load, maximum, minimum, splat, store

LANES = 32


@kernel
def pool_block(inputs: Array, taps: Array, thresholds: Array, advance: int, position_count: int, pooled: Array) -> None:
    """Fill `pooled` with the number of responses above each threshold, and then the maximum response.

    Args:
        inputs: int16 (length * channels, LANES).
        taps: int32 (kernels, taps, 2): the row of `inputs` at the first position, and the weight.
        thresholds: int16 (kernels, thresholds).
        advance: The number of rows of `inputs` between two positions.
        pooled: int16 (kernels, thresholds + 1, LANES).
    """
    kernel_count, threshold_count = thresholds.shape
    responses = np.empty(position_count * LANES, np.int16)
    for index in range(kernel_count):
        responses[:] = 0
        for tap in range(taps.shape[1]):
            row, weight = taps[index, tap, 0], taps[index, tap, 1]
            for position in range(position_count if weight else 0):
                term = load(inputs, (row + position * advance) * LANES, LANES) * weight
                store(responses, position * LANES, load(responses, position * LANES, LANES) + term)
        first_output = index * (threshold_count + 1)
        for output in range(threshold_count):
            counts, threshold = splat(0, np.int16, LANES), thresholds[index, output]
            for position in range(position_count):
                counts = counts + minimum(maximum(load(responses, position * LANES, LANES) - threshold, 0), 1)
            store(pooled, (first_output + output) * LANES, counts)
        maxima = load(responses, 0, LANES)
        for position in range(1, position_count):
            maxima = maximum(maxima, load(responses, position * LANES, LANES))
        store(pooled, (first_output + threshold_count) * LANES, maxima)
