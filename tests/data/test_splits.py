import itertools

import numpy as np
import pytest

from nomul.data.dependence import detect_dependence
from nomul.data.splits import iterate_folds, split_rows

SEEDS = range(20)


def split_table(inputs, targets, groups=None):
    classes = targets if targets.ndim == 1 else None
    return split_rows(len(targets), 0.2, 0, classes, groups, detect_dependence(list(inputs.T), targets))


def generate_independent_rows(seed, row_count=400):
    """Correlated, rounded, skewed and sparse columns, with a regression target and a class that depend on them."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    noise = rng.normal(size=row_count)
    inputs = np.c_[a, a + 0.1 * b, (2 * b).round(), rng.poisson(1, row_count), rng.random(row_count) < 0.01, b**3]
    target = 2 * a + b + 0.1 * noise
    return inputs, target[:, None], np.digitize(target, [-1, 1])


def generate_random_walks(seed, row_count=400, column_count=4):
    return np.random.default_rng(seed).normal(size=(row_count, column_count)).cumsum(axis=0)


@pytest.mark.parametrize("row_count", [30, 400, 5000])
def test_shuffled_rows_get_the_split_of_independent_rows(row_count):
    for seed in SEEDS:
        inputs, targets, classes = generate_independent_rows(seed, row_count)
        assert split_table(inputs, targets).strategy == "random"
        expected = split_rows(row_count, 0.2, 0, classes, None).test_indices
        assert split_table(inputs, classes).test_indices.tolist() == expected.tolist()


def test_random_split_equals_the_released_split():
    assert split_rows(30, 0.2, 0, np.arange(30) % 3, None).test_indices.tolist() == [4, 6, 8, 15, 25, 26]


@pytest.mark.parametrize("key", ["input", "rounded input", "target", "class", "class and input"])
@pytest.mark.parametrize("direction", [1, -1])
def test_sorted_rows_are_split_at_random(key, direction):
    for seed in SEEDS:
        inputs, targets, classes = generate_independent_rows(seed)
        keys = {
            "input": [inputs[:, 0]],
            "rounded input": [inputs[:, 2]],
            "target": [targets[:, 0]],
            "class": [classes],
            "class and input": [inputs[:, 0], classes],
        }[key]
        order = np.lexsort(keys)[::direction]
        assert split_table(inputs[order], (targets if key == "target" else classes)[order]).strategy == "random"
        if "class" not in key:
            assert split_table(inputs[order], targets[order]).strategy == "random"


@pytest.mark.parametrize("shape", [(300,), (20, 20), (5, 5, 5, 5), (2,) * 8])
def test_parameter_sweep_is_split_at_random(shape):
    inputs = np.array(list(itertools.product(*map(range, shape))))
    assert split_table(inputs, np.sin(inputs / 9).sum(axis=1, keepdims=True)).strategy == "random"


def test_time_series_holds_out_its_last_rows():
    for seed in SEEDS:
        walks, classes = generate_random_walks(seed), np.random.default_rng(seed).integers(3, size=400)
        for targets in (walks[:, :1], classes):
            assert split_table(walks[:, 1:], targets).test_indices.tolist() == list(range(320, 400))


def test_time_series_with_a_counter_column_holds_out_its_last_rows():
    inputs = np.c_[np.arange(400), generate_random_walks(0)]
    assert split_table(inputs, np.arange(400) % 2).test_indices.tolist() == list(range(320, 400))


def test_time_series_sorted_by_class_holds_out_the_end_of_each_class():
    expected = [*range(160, 200), *range(320, 350), *range(390, 400)]
    assert split_table(generate_random_walks(0), np.repeat([2, 0, 1], [200, 150, 50])).test_indices.tolist() == expected


def test_time_series_trains_on_a_class_that_occurs_only_at_its_end():
    classes = np.r_[np.arange(380) % 2, np.full(20, 2)]
    assert (classes[split_table(generate_random_walks(0), classes).train_indices] == 2).sum() == 16


def test_time_series_with_a_monotonic_target_holds_out_interior_blocks():
    split = split_table(generate_random_walks(0), np.arange(400.0)[:, None])
    assert split.test_indices.tolist() == [start + offset for start in (40, 140, 240, 340) for offset in range(20)]


@pytest.mark.parametrize("classes", [np.arange(400) % 2, np.arange(400) // 50 % 2])
def test_validation_blocks_come_from_every_quarter_of_a_time_series(classes):
    dependence = detect_dependence(list(generate_random_walks(0).T), classes)
    test_indices = split_rows(400, 0.2, 0, classes, None, dependence, spread_blocks=True).test_indices
    assert np.bincount(test_indices // 100).tolist() == [20] * 4
    assert np.count_nonzero(np.diff(test_indices) > 1) < 8


@pytest.mark.parametrize("layout", ["consecutive", "tiled", "shuffled"])
@pytest.mark.parametrize("has_groups", [False, True])
def test_copies_stay_on_one_side_of_every_fold(layout, has_groups):
    rng = np.random.default_rng(0)
    ids = np.tile(np.arange(200), 2) if layout == "tiled" else np.repeat(np.arange(200), 2)
    ids = rng.permutation(ids) if layout == "shuffled" else ids
    inputs, classes = rng.normal(size=(200, 4))[ids], rng.integers(2, size=200)[ids]
    dependence = detect_dependence(list(inputs.T), classes)
    assert (dependence.duplicate_count, dependence.order) == (200, "independent")
    groups = np.arange(400) if has_groups else None
    folds = list(iterate_folds(0.2, 0, classes, groups, dependence))
    assert sorted(np.concatenate([fold.test_indices for fold in folds])) == list(range(400))
    for fold in folds:
        assert len(fold.test_indices) == 80
        assert not set(ids[fold.train_indices]) & set(ids[fold.test_indices])


@pytest.mark.parametrize("bit_count", [2, 3, 6])
@pytest.mark.parametrize("repeat", [np.repeat, lambda rows, count, axis: np.tile(rows, (count, 1))])
def test_truth_table_keeps_every_pattern_in_training(bit_count, repeat):
    inputs = repeat(np.array(list(itertools.product([0, 1], repeat=bit_count))), 25, axis=0)
    split = split_table(inputs, inputs.sum(axis=1) % 2)
    assert len(np.unique(inputs[split.train_indices], axis=0)) == 2**bit_count
    assert len(split.test_indices) == pytest.approx(len(inputs) / 5, abs=2)


def test_frequent_idle_row_is_split_like_other_rows():
    inputs, _, classes = generate_independent_rows(0)
    inputs[::2], classes[::2] = 0, 3
    assert (classes[split_table(inputs, classes).test_indices] == 3).sum() == 40
