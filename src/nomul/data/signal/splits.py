"""Splitting windows without a leak: by group, else by recording, else in time blocks with a gap of one window."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nomul.data.signal.recordings import enumerate_ranges
from nomul.data.splits import Split, SplitStrategy
from nomul.ir import BoolArray, FloatArray, IntArray

SPLIT_DESCRIPTIONS: dict[SplitStrategy, str] = {
    "groups": "whole groups",
    "recordings": "whole recordings",
    "blocks": "time blocks, with a gap of one window",
    "recordings_and_blocks": "whole recordings, and time blocks of the classes that have too few",
}

_MAX_RECORDING_FRACTION = 0.6
"""Whole recordings hold out at most this fraction of a class, unless a larger fraction is requested."""
_MAX_BLOCK_COUNT = 4
_MIN_BLOCK_PERIOD = 50
"""In windows without overlap. A shorter period would lose too many windows to the gaps."""
_MAX_TARGET_TREND = 0.8
_MAX_TRIAL_COUNT, _TRIAL_UNIT_BUDGET = 8, 2000


@dataclass(frozen=True)
class WindowSplitter:
    """Every class keeps a training window in every split.

    Attributes:
        starts: The index of each window's first sample, (windows,), in ascending order.
        targets: Class indices, (windows,), or regression targets, (windows, targets).
        recordings, groups: (windows,). Without `recordings`, all windows are of one recording.
    """

    starts: IntArray
    window: int
    targets: NDArray[Any]
    recordings: IntArray | None = None
    groups: IntArray | None = None

    def split_holdout(self, fraction: float, seed: int) -> Split:
        """Hold out about `fraction` of the windows. Time blocks are the last windows, unless the target has a trend."""
        has_trend = self.targets.ndim > 1 and any(_measure_trend(y) > _MAX_TARGET_TREND for y in self.targets.T)
        return next(self._iterate_splits([fraction], seed, spreads_blocks=has_trend))

    def split_validation(self, fraction: float, seed: int) -> Split:
        """Hold out about `fraction` of the windows. Time blocks come from all periods of a long recording."""
        return next(self._iterate_splits([fraction], seed, spreads_blocks=True))

    def iterate_folds(self, fold_count: int, seed: int) -> Iterator[Split]:
        """Yield at most `fold_count` splits with disjoint, non-empty test sets."""
        splits = self._iterate_splits([1 / fold_count] * fold_count, seed, spreads_blocks=True)
        return (split for split in splits if len(split.test_indices))

    def _iterate_splits(self, fractions: list[float], seed: int, spreads_blocks: bool) -> Iterator[Split]:
        count, rng = len(self.starts), np.random.default_rng([seed, len(self.starts)])
        classes = _renumber(self.targets) if self.targets.ndim == 1 else np.zeros(count, np.int64)
        recordings = np.zeros(count, np.int64) if self.recordings is None else _renumber(self.recordings)
        is_available, is_test, is_blocked = np.ones(count, bool), np.zeros(count, bool), np.zeros(count, bool)
        strategy: SplitStrategy = "groups"
        if self.groups is not None:
            units, max_fraction = _renumber(self.groups), 1.0
            is_test = _select_units(units, classes, is_available, fractions[0], max_fraction, rng)
        if not is_test.any():
            units, max_fraction = recordings, max(_MAX_RECORDING_FRACTION, (1 + fractions[0]) / 2)
            is_test = _select_units(units, classes, is_available, fractions[0], max_fraction, rng)
            # A class of which whole recordings hold out too little is split within its recordings.
            is_blocked = (np.bincount(classes, is_test) < np.bincount(classes) * fractions[0] / 4)[classes]
            is_blocked &= np.bincount(recordings)[recordings] > 1
            strategy = "recordings_and_blocks" if (is_test & ~is_blocked).any() else "blocks"
            strategy = strategy if is_blocked.any() else "recordings"
        positions, elapsed = self._compute_positions(classes, spreads_blocks), 0.0
        for index, fraction in enumerate(fractions):
            if index:
                remainder = is_available[~is_blocked].sum() / max(1, (~is_blocked).sum()) / (len(fractions) - index)
                is_test = _select_units(units, classes, is_available, remainder, max_fraction, rng)
            is_test = np.where(is_blocked, (positions >= elapsed) & (positions < elapsed + fraction), is_test)
            is_available &= ~(is_test & ~is_blocked)
            elapsed += fraction
            yield Split(*self._insert_gaps(is_test, classes, recordings if is_blocked.any() else None), strategy)

    def _compute_positions(self, classes: IntArray, spreads_blocks: bool) -> FloatArray:
        """Return each window's position, from 0 to 1, counted back from the end of its class or of its period."""
        order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
        sorted_classes, ranks = enumerate_ranges(counts)
        positions = 1 - (ranks + 0.5) / counts[sorted_classes]
        if spreads_blocks:
            durations = np.minimum(np.diff(self.starts, append=self.starts[-1] + self.window), self.window)
            block_counts = np.bincount(classes, durations) // (_MIN_BLOCK_PERIOD * self.window)
            positions = positions * block_counts.clip(1, _MAX_BLOCK_COUNT)[sorted_classes] % 1
        return np.asarray(positions[np.argsort(order)])

    def _insert_gaps(
        self, is_test: BoolArray, classes: IntArray, recordings: IntArray | None
    ) -> tuple[IntArray, IntArray]:
        """Return the training and test indices, with a window's length between the two within each of `recordings`."""
        is_train = ~is_test
        if recordings is not None:
            times = self.starts + recordings * (self.starts[-1] + 2 * self.window)
            is_train = ~_find_neighbors(times, is_test, 2 * self.window)
            # A class that the gaps leave untrained takes precedence over the test windows near it.
            is_untrained = ~np.isin(classes, classes[is_train])
            is_test = is_test & ~_find_neighbors(times, is_untrained, 2 * self.window)
            is_train = ~_find_neighbors(times, is_test, 2 * self.window)
        return np.flatnonzero(is_train), np.flatnonzero(is_test)


def _renumber(ids: NDArray[Any]) -> IntArray:
    return np.unique(ids, return_inverse=True)[1]


def _measure_trend(values: FloatArray) -> float:
    return abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) if np.ptp(values) else 0.0


def _find_neighbors(times: IntArray, is_selected: BoolArray, distance: int) -> BoolArray:
    """Return a mask of the `times` that are less than `distance` from a selected one."""
    selected = np.sort(times[is_selected])
    return np.searchsorted(selected, times - distance, side="right") < np.searchsorted(selected, times + distance)


def _select_units(
    units: IntArray,
    classes: IntArray,
    is_available: BoolArray,
    fraction: float,
    max_fraction: float,
    rng: np.random.Generator,
) -> BoolArray:
    """Return a mask of whole available `units` that hold about `fraction` of each class, and under `max_fraction`."""
    from scipy.sparse import coo_array

    totals = np.bincount(classes)
    counts = coo_array((np.ones(len(units)), (units, classes))).tocsr()
    candidates, trials = np.unique(units[is_available]), []

    def compute_loss(selected_counts: FloatArray, class_totals: IntArray) -> float:
        return float((np.abs(selected_counts / class_totals - fraction) + (selected_counts == 0)).sum())

    for _ in range(min(_MAX_TRIAL_COUNT, 1 + _TRIAL_UNIT_BUDGET // (1 + len(candidates)))):
        selected, selected_counts = [], np.zeros(len(totals))
        for unit in rng.permutation(candidates).tolist():
            entries = slice(*counts.indptr[unit : unit + 2])
            indices = counts.indices[entries]
            before, sizes = selected_counts[indices], totals[indices]
            after = before + counts.data[entries]
            if (after < max_fraction * sizes).all() and compute_loss(after, sizes) < compute_loss(before, sizes):
                selected.append(unit)
                selected_counts[indices] = after
        trials.append((compute_loss(selected_counts, totals), selected))
    return np.isin(units, min(trials, key=lambda trial: trial[0])[1])
