"""Runs an anomaly scorer on the outputs of `embedding_network`."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nomul.backends.native.anomaly_kernel import COORDINATE_LANES, PROTOTYPE_LANES, score_rows
from nomul.backends.native.batch import NO_INDICES
from nomul.backends.native.range_lowering import build_range_table
from nomul.ir import AnomalyScorer, IntArray, Network
from nomul.ir.anomaly import MAX_DEVIATION, MAX_SCALE_SHIFT, compute_terms
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned


class TermTable(NamedTuple):
    """Every term of the distances, precomputed. Copies of the last prototype pad the last block of prototypes.

    Attributes:
        coordinates: A column for each, padded to `COORDINATE_LANES`: the index and the shift of its output; the shifted
            outputs beyond which no term changes; and its first entry.
        terms: For each coordinate and each of those outputs, an entry with one byte for each prototype.
        prototype_offsets: For each block, those of the even prototypes and then those of the odd.
    """

    coordinates: IntArray
    terms: Array
    prototype_offsets: Array


def _build_term_table(scorer: AnomalyScorer, output_count: int) -> TermTable:
    padded = np.pad(np.arange(scorer.prototype_count), (0, -scorer.prototype_count % PROTOTYPE_LANES), "edge")
    centers, shifts = scorer.centers[padded].T, scorer.scale_shifts[padded].T
    low, high = (centers - (MAX_DEVIATION << shifts)).min(axis=1), (centers + (MAX_DEVIATION << shifts)).max(axis=1)
    edges, max_difference = np.append(0, np.cumsum(high - low + 1)), (high - low).max()
    differences = np.arange(-max_difference, max_difference + 1)
    terms_by_shift = compute_terms(differences, np.arange(MAX_SCALE_SHIFT + 1)[:, None]).astype(np.uint8)
    terms = allocate_aligned(edges[-1] * len(padded), np.uint8)
    for index, entries in enumerate(np.split(terms.reshape(edges[-1], -1), edges[1:-1])):
        windows = sliding_window_view(terms_by_shift, len(entries), axis=1)
        entries[:] = windows[shifts[index], low[index] - centers[index] + max_difference].T
    output_indices = np.arange(output_count - len(centers), output_count)
    coordinates = np.array([output_indices, scorer.shifts, low - scorer.bias, high - scorer.bias, edges[:-1]], np.int32)
    coordinates = np.pad(coordinates, ((0, 0), (0, -len(centers) % COORDINATE_LANES)))
    offsets = scorer.offsets[padded].reshape(-1, PROTOTYPE_LANES // 2, 2).mT.ravel()
    return TermTable(coordinates, terms.view("<u2").astype(np.uint16, copy=False), offsets.astype(np.uint16))


class ScorerRunner:
    """A network's `anomaly`, lowered for the native kernels. It is thread-safe."""

    def __init__(self, network: Network) -> None:
        scorer = network.anomaly
        assert scorer
        self._no_scores, window = (
            np.zeros((0, network.score_count), np.int32),
            network.signal.window if network.signal else 1,
        )
        table = _build_term_table(scorer, network.layers[-1].out_features)
        self._plan = window, scorer.threshold, scorer.coordinate_count, *table
        self._get_range_table = cache(partial(build_range_table, network))
        self.work_per_row = scorer.coordinate_count * len(table.prototype_offsets) + 8 * network.shape[0]

    def run(
        self,
        outputs: IntArray,
        samples: Array,
        starts: IntArray,
        is_quantized: bool,
        scores: IntArray | None,
        indices: Array = NO_INDICES,
    ) -> int:
        """Fill any `scores`, (rows, scores), and any `indices` into the engine's `labels`. Return the last index.

        Args:
            outputs: Those of `embedding_network`, (rows, outputs).
            samples: A table's rows or a signal's samples, (samples, inputs), in C order.
            starts: The index in `samples` of each row or window.
        """
        range_table, scores = (
            self._get_range_table(samples.dtype, is_quantized),
            self._no_scores if scores is None else scores,
        )
        return score_rows(outputs, samples, starts, scores, indices, range_table, *self._plan)
