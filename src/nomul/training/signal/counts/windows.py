"""The windows that the count family learns from, as features."""

import numpy as np
from msgspec.structs import replace

from nomul.ir import Encoding, FloatArray, IntArray
from nomul.training.signal_set import SignalSet

_BLOCK_CELLS = 2**19


def select_coarse_features(encoding: Encoding) -> Encoding:
    """Return `encoding` with only the first feature of each input."""
    indices = np.unique(encoding.feature_table.input_index, return_index=True)[1]
    return replace(encoding, features=tuple(encoding.features[index] for index in indices))


def subsample_rows(training_set: SignalSet, max_count: int, rng: np.random.Generator) -> tuple[IntArray, FloatArray]:
    """Return at most `max_count` ascending row indices, and their weights, whose mean is 1.

    Frequent classes lose rows first, and each class keeps its total weight.
    """
    order = rng.permutation(np.flatnonzero(training_set.sample_weights))
    classes = training_set.targets if training_set.is_classification else np.zeros(len(training_set), np.int64)
    order = order[np.argsort(classes[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    indices = np.sort(order[np.argsort(ranks, kind="stable")[:max_count]])
    classes, totals = classes[indices], np.bincount(classes, training_set.sample_weights)
    weights = training_set.sample_weights[indices]
    weights = weights * totals[classes] / np.bincount(classes, weights)[classes]
    return indices, weights / weights.mean()


def encode_windows(training_set: SignalSet, encoding: Encoding, row_indices: IntArray) -> IntArray:
    """Return the uint8 features, (rows, window, features), of the windows at `row_indices`."""
    window, channel_count = training_set.signal.window, len(encoding.inputs)
    blocks = np.array_split(row_indices, len(row_indices) * window * channel_count // _BLOCK_CELLS + 1)
    features = [encoding.compute_features(training_set.get_windows(rows).reshape(-1, channel_count)) for rows in blocks]
    return np.concatenate(features).reshape(len(row_indices), window, -1)
