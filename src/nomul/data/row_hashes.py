"""Row hashes that are identical on every platform. Model files store them, so the function must not change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def hash_rows(columns: Iterable[NDArray[Any]], row_count: int) -> NDArray[np.uint64]:
    """Fold each row's values, as float64 bit patterns, into 64 bits with the SplitMix64 finalizer."""
    hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        # Adding 0.0 normalizes -0.0; NaN has many bit patterns.
        values = column.astype(np.float64) + 0.0
        values[np.isnan(values)] = np.inf
        hashes += values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            hashes ^= hashes >> np.uint64(shift)
            hashes *= np.uint64(multiplier)
        hashes ^= hashes >> np.uint64(31)
    return hashes
