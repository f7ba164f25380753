"""The transforms of training windows, against formulas."""

import numpy as np
import pytest

from nomul.ir import ClippedLinearFeature, Encoding, InputSpec, SignalFormat
from nomul.training.signal.augmentation import Augmentation, augment_windows, list_mirrors, mix_windows

WINDOW, ROW_COUNT, SENTINEL = 64, 200, -(2**15)


def augment(samples, augmentation, start=0, span=None):
    """Return the transformed copies of one window, in the units of `samples`, which are from -128 to 127."""
    channels = range(samples.shape[1])
    encoding = Encoding(
        tuple(InputSpec(f"x{index}", -128, 127, SENTINEL, 5) for index in channels),
        "int16",
        signal=SignalFormat(WINDOW, WINDOW),
        features=tuple(ClippedLinearFeature(index, -128, 127) for index in channels),
    )
    starts, spans = np.full(ROW_COUNT, start), np.tile(span or (0, len(samples)), (ROW_COUNT, 1))
    features = augment_windows(
        samples.astype(np.int16), starts, spans, encoding, augmentation, np.random.default_rng(0)
    )
    return features.astype(int) - 128


def test_no_augmentation_gives_the_window_with_missing_values_filled():
    samples = np.random.default_rng(0).integers(-128, 128, (100, 2))
    samples[40, 1] = SENTINEL
    assert (augment(samples, Augmentation(), 20) == np.where(samples == SENTINEL, 5, samples)[20:84]).all()


def test_no_sample_outside_the_span_is_read():
    samples = np.full((300, 1), 100)
    samples[100:170] = -100
    assert (augment(samples, Augmentation(shift=0.9, warp=1), 103, (100, 170)) == -100).all()


def test_warp_scales_the_slope_of_a_ramp():
    windows = augment(np.arange(-128, 128)[:, None], Augmentation(warp=0.3), 96)
    log_slopes = np.log((windows[:, -1, 0] - windows[:, 0, 0]) / (WINDOW - 1))
    assert [log_slopes.min(), log_slopes.max()] == pytest.approx([-0.3, 0.3], abs=0.04)


def test_gain_keeps_the_mean():
    windows = augment(50 + np.tile([[-20], [20]], (WINDOW // 2, 1)), Augmentation(gain=0.2))
    assert np.abs(windows.mean(axis=1) - 50).max() <= 1
    assert np.log(windows.std(axis=1) / 20).std() == pytest.approx(0.2, abs=0.03)


def test_rotation_keeps_lengths_and_the_angle_between_two_sensors():
    windows = augment(np.tile([100, 0, 0, 0, 80, 0], (WINDOW, 1)), Augmentation(rotation=0.3))[:, 0]
    assert np.linalg.norm(windows[:, :3], axis=1) == pytest.approx(100, abs=2)
    assert np.abs((windows[:, :3] * windows[:, 3:]).sum(axis=1)).max() < 250
    assert windows[:, 1].std() == pytest.approx(30, abs=6)


def test_mirror_negates_its_channels_in_half_of_the_windows():
    windows = augment(np.tile([10, 20, 30], (WINDOW, 1)), Augmentation(mirror_signs=(-1, 1, 1)))[:, 0]
    assert np.unique(windows, axis=0).tolist() == [[-10, 20, 30], [10, 20, 30]]


def test_mirrors_include_that_of_an_accelerometer_with_a_gyroscope():
    assert (-1, 1, 1, 1, -1, -1) in list_mirrors(6)
    assert list_mirrors(4) == []


def test_mixup_blends_features_and_targets_alike():
    labels = np.arange(ROW_COUNT) % 2
    features = np.broadcast_to((255 * labels).astype(np.uint8)[:, None, None], (ROW_COUNT, 3, 2))
    mixed, targets = mix_windows(features, np.eye(2, dtype=np.float32)[labels], 0.5, np.random.default_rng(0))
    assert mixed[:, 0, 0] == pytest.approx(255 * targets[:, 1], abs=0.51)
    assert 0.4 < np.abs(targets[:, 1] - labels).max() <= 0.5
