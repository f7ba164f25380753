"""No split of windows leaks, and the constructors of `SignalSet` cut what the splits need."""

import numpy as np
import pytest
from signal_data import generate_samples

from nomul.data.signal.options import SignalOptions
from nomul.data.signal.splits import WindowSplitter
from nomul.errors import NomulError
from nomul.ir import ClassificationHead
from nomul.training.signal_set import SignalSet

HEAD = ClassificationHead("label", ("a", "b"))
WINDOW, STEP = 20, 5


def build_splitter(recording_classes, window_counts, groups=None):
    recordings = np.repeat(np.arange(len(recording_classes)), window_counts)
    starts = np.arange(len(recordings)) * STEP + recordings * WINDOW
    groups = None if groups is None else np.array(groups)[recordings]
    return WindowSplitter(starts, WINDOW, np.array(recording_classes)[recordings], recordings, groups)


def assert_no_leak(splitter, train_indices, test_indices):
    assert set(splitter.targets[train_indices]) == set(splitter.targets)
    is_same_recording = splitter.recordings[train_indices, None] == splitter.recordings[test_indices]
    distances = np.abs(splitter.starts[train_indices, None] - splitter.starts[test_indices])
    assert (distances[is_same_recording] >= 2 * WINDOW).all()


@pytest.mark.parametrize(
    ("classes", "counts", "groups", "expected_strategy"),
    [
        ([0, 1] * 5, 40, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4], "groups"),
        ([0, 1] * 5, 40, None, "recordings"),
        ([0, 1] * 5, 40, [0, 1] * 5, "recordings"),
        ([0, 1], 200, None, "blocks"),
        ([0, 0, 1, 1], [198, 2, 2, 198], None, "blocks"),
        ([0, 1, 1, 1, 1, 1], [200, 40, 40, 40, 40, 40], None, "recordings_and_blocks"),
    ],
)
def test_the_first_possible_strategy_holds_out_a_fifth_of_each_class(classes, counts, groups, expected_strategy):
    splitter = build_splitter(classes, counts, groups)
    train_indices, test_indices, strategy = splitter.split_holdout(0.2, 0)
    assert strategy == expected_strategy
    assert np.bincount(splitter.targets[test_indices]).tolist() == [40, 40]
    assert_no_leak(splitter, train_indices, test_indices)
    folds = [split.test_indices for split in splitter.iterate_folds(5, 0)]
    assert sorted(np.concatenate(folds)) == list(range(400))


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts_split_without_a_leak(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 12)
    groups = rng.integers(0, 4, count) if seed % 2 else None
    splitter = build_splitter(rng.integers(0, 3, count), rng.choice([1, 2, 9, 80], count), groups)
    folds = list(splitter.iterate_folds(4, seed))
    for train_indices, test_indices, strategy in [splitter.split_holdout(0.3, seed), *folds]:
        assert_no_leak(splitter, train_indices, test_indices)
        assert strategy != "groups" or set(splitter.groups[train_indices]).isdisjoint(splitter.groups[test_indices])
    tested = [index for fold in folds for index in fold.test_indices]
    assert len(tested) == len(set(tested))


@pytest.mark.parametrize("step", [8, 16, 27])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_overlapping_entries_are_joined_into_their_recordings(step, is_shuffled):
    recordings = [generate_samples(32 + 5 * step, seed) for seed in range(10)]
    entries = np.array([samples[start : start + 32] for samples in recordings for start in range(0, 6 * step, step)])
    order = np.random.default_rng(0).permutation(60) if is_shuffled else np.arange(60)
    targets = np.arange(60) // 6 % 2
    windows = SignalSet.from_entries(entries[order], HEAD, targets[order])
    assert len(windows.samples) == 10 * (32 + 5 * step)
    expected = sorted(zip(np.rint(entries * 1000).tolist(), targets, strict=True))
    assert sorted(zip(windows.get_windows(slice(None)).tolist(), windows.targets, strict=True)) == expected
    assert (np.diff(windows.compute_spans()) == 32 + 5 * step).all()
    train_indices, validation_indices = windows.split_validation(0)
    assert np.abs(windows.starts[train_indices, None] - windows.starts[validation_indices]).min() >= 32


def test_copies_of_an_entry_stay_on_one_side():
    entries = np.tile(generate_samples(20 * 32).reshape(20, 32, 3), (2, 1, 1))
    windows = SignalSet.from_entries(entries, HEAD, np.arange(40) % 2)
    train_values, validation_values = (
        windows.get_windows(rows).sum(axis=(1, 2)) for rows in windows.split_validation(0)
    )
    assert (len(train_values), len(validation_values)) == (32, 8)
    assert set(train_values).isdisjoint(validation_values)


def test_silence_at_the_ends_of_entries_is_no_overlap():
    entries = generate_samples(20 * 32).reshape(20, 32, 3)
    entries[:, :12] = entries[:, -12:] = 0
    assert len(set(SignalSet.from_entries(entries, HEAD, np.arange(20) % 2).recordings)) == 20


def test_entries_in_runs_of_one_class_split_in_blocks():
    windows = SignalSet.from_entries(generate_samples(100 * 16).reshape(100, 16, 3), HEAD, np.arange(100) // 50)
    train_indices, validation_indices = windows.split_validation(0)
    assert np.count_nonzero(np.diff(validation_indices) > 1) == 1
    assert len(train_indices) == 78
    assert (np.diff(windows.compute_spans()) == 16).all()


def test_a_log_is_cut_at_labels_groups_and_recordings_and_drops_zero_weights():
    index = np.arange(200)
    targets, weights = np.repeat([0, -1, 1], [90, 20, 90]), (index < 180) * 2.0
    options = SignalOptions(window=20)
    windows = SignalSet.from_log(
        generate_samples(200), HEAD, targets, options, weights, index // 50, recordings=index // 125
    )
    assert windows.starts.tolist() == [0, 20, 50, 70, 125, 150]
    assert windows.sample_weights.tolist() == [2] * 6


@pytest.mark.parametrize(
    ("entries", "window", "expected_message"),
    [
        ([np.ones((9, 2)), np.ones((9, 3))], None, "recording 2 has 3 channels, but the first has 2"),
        ([np.ones((9, 2)), np.ones((0, 2))], None, "recording 2 has no samples"),
        ([np.ones((9, 2)), np.ones((5, 2))], 6, "the class 'b' has no whole window of 6 samples"),
        (np.ones((2, 3, 4, 5)), None, r"got \(2, 3, 4, 5\)"),
        (np.ones((2, 3, 50)), None, "3 samples of 50 channels, so its axes look swapped"),
        (np.ones((3, 9)), None, "there are 3 recordings, but 2 targets"),
    ],
)
def test_invalid_entries_name_the_cause(entries, window, expected_message):
    with pytest.raises(NomulError, match=expected_message):
        SignalSet.from_entries(entries, HEAD, np.arange(2), SignalOptions(window))
