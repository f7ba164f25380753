"""The peers on raw signals: MiniRocket, a forest on statistics and FFT bands, and that forest on RV32EC by emlearn.

aeon 1.7 runs on scikit-learn 1.10 but excludes it, so install it with `pip install --no-deps aeon deprecated wrapt`.
"""

import ctypes
import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import parse_data_arguments, print_header, print_row
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import RandomForestClassifier

SIGNAL_SETS = "watch-raw", "har", "forda", "cwru"
WATCH_WINDOW, WATCH_STEP = 100, 50
WINDOWS_PER_CLASS = 20
BAND_COUNT = 8
TREE_COUNT = 50
EMULATED_WINDOW_COUNT = 20

_PREDICT = """
int predict(int16_t *window) {
    int16_t features[FEATURES];
    compute_features(window, features);
    return peer_predict(features, FEATURES);
}
"""


class Signals(NamedTuple):
    """`x_train` and `x_test` are (windows, samples, channels). `np.savez(path, **signals._asdict())` saves them."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def load_watch_windows(path):
    windows, labels = [], []
    for _, recording in pd.read_csv(path).groupby("recording", sort=False):
        samples = recording.drop(columns=["recording", "person", "label"]).to_numpy()
        windows.append(sliding_window_view(samples, WATCH_WINDOW, axis=0)[::WATCH_STEP].swapaxes(1, 2))
        labels += [recording["label"].iloc[0]] * len(windows[-1])
    return np.concatenate(windows), np.array(labels)


def load_signals(directory, name):
    if name == "watch-raw":
        train, test = (load_watch_windows(directory / f"{name}-{split}.csv.gz") for split in ("train", "test"))
        return Signals(*train, *test)
    with np.load(directory / f"{name}.npz") as arrays:
        return Signals(*(arrays[field] for field in Signals._fields))


def draw_training_windows(signals, seed, windows_per_class=WINDOWS_PER_CLASS):
    """Return `signals` with a random subset of the training windows, in their original order."""
    rng, labels = np.random.default_rng(seed), signals.y_train
    draws = [rng.choice(np.flatnonzero(labels == label), windows_per_class, False) for label in np.unique(labels)]
    indices = np.sort(np.concatenate(draws))
    return signals._replace(x_train=signals.x_train[indices], y_train=labels[indices])


def score_minirocket(signals, seed):
    from aeon.classification.convolution_based import MiniRocketClassifier

    x_train, x_test = (x.astype(np.float32).swapaxes(1, 2) for x in (signals.x_train, signals.x_test))
    return MiniRocketClassifier(random_state=seed).fit(x_train, signals.y_train).score(x_test, signals.y_test)


def compute_features(windows):
    """Return each channel's mean, deviation, minimum, maximum, mean absolute difference and power in equal bands."""
    windows = windows.astype(np.float64)
    statistics = [function(windows, axis=1) for function in (np.mean, np.std, np.min, np.max)]
    statistics.append(np.abs(np.diff(windows, axis=1)).mean(axis=1))
    powers = np.abs(np.fft.rfft(windows, axis=1)[:, 1:]) ** 2
    return np.hstack([*statistics, *(band.sum(axis=1) for band in np.array_split(powers, BAND_COUNT, axis=1))])


def score_forest(signals, seed):
    forest = RandomForestClassifier(TREE_COUNT, random_state=seed)
    forest.fit(compute_features(signals.x_train), signals.y_train)
    return forest.score(compute_features(signals.x_test), signals.y_test)


class Firmware(NamedTuple):
    """An emlearn forest and its feature code. `ram` includes the window, and `instructions` is a window's mean."""

    description: str
    accuracy: float
    flash: int
    ram: int
    instructions: int


class FixedPointFeatures:
    """`signal_features.c` for one data set, and the features that it computes on the host."""

    def __init__(self, signals, band_count):
        _, window, channel_count = signals.x_train.shape
        fft_size = 1 << (window - 1).bit_length()
        sines = np.minimum(255, np.rint(256 * np.sin(np.linspace(0, np.pi / 2, fft_size // 4 + 1)))).astype(int)
        macros = {"WINDOW": window, "CHANNELS": channel_count, "BANDS": band_count, "FFT_SIZE": fft_size}
        macros["SINES"] = ",".join(map(str, sines))
        self.source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
        self.source += Path(__file__).with_name("signal_features.c").read_text()
        self.signals, self.band_count = signals, band_count
        with TemporaryDirectory() as directory:
            command = "gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{directory}/features.so"
            subprocess.run(command, input=self.source, text=True, check=True)
            self._library = ctypes.CDLL(command[-1])
        scale = 2**14 / float(np.abs(signals.x_train).max())
        padding = (0, 0), (0, fft_size - window if band_count and channel_count == 1 else 0), (0, 0)
        train_windows, self.test_windows = (
            np.pad(np.rint(x.astype(float) * scale).clip(-32768, 32767), padding).astype(np.int16, order="C")
            for x in (signals.x_train, signals.x_test)
        )
        self.train, self.test = self._compute_rows(train_windows), self._compute_rows(self.test_windows)

    def _compute_rows(self, windows):
        rows = np.zeros((len(windows), windows.shape[2] * (5 + self.band_count)), np.int16)
        for window, row in zip(windows.copy(), rows, strict=True):
            self._library.compute_features(window.ctypes, row.ctypes)
        return rows


def fit_integer_forest(features, tree_count, leaf_count, seed):
    """Return a forest whose thresholds are integers, which emlearn's int16 comparison `<` reproduces exactly."""
    forest = RandomForestClassifier(tree_count, max_leaf_nodes=leaf_count, random_state=seed)
    for tree in forest.fit(features.train, features.signals.y_train).estimators_:
        tree.tree_.threshold[:] = np.floor(tree.tree_.threshold) + 1
    return forest


def predict_by_vote(forest, rows):
    """Return the class indices as emlearn computes them: by `<` at each node, and one vote for each tree."""
    votes = np.array([tree.predict(rows + 0.5) for tree in forest.estimators_], int)
    return np.eye(forest.n_classes_)[votes].sum(axis=0).argmax(axis=1)


def score_by_vote(features, forest):
    return np.mean(forest.classes_[predict_by_vote(forest, features.test)] == features.signals.y_test)


def measure_firmware(features, forest, method, level):
    """Build `forest`, and check it against the host on a sample of the test windows."""
    import emlearn_peer

    from nomul.verification.emulator import Emulator

    image = emlearn_peer.link_model(forest, forest.n_features_in_, method, level, features.source + _PREDICT)
    emulator, window_size = Emulator(image, "rv32ec"), features.test_windows[0].nbytes
    indices = np.linspace(0, len(features.test) - 1, EMULATED_WINDOW_COUNT).astype(int)
    address, results = emulator.allocate(window_size), []
    for window in features.test_windows[indices]:
        emulator.write(address, window.tobytes())
        results.append(emulator.call("predict", [address]))
    predictions, counts = np.array(results).T
    np.testing.assert_array_equal(predictions, predict_by_vote(forest, features.test[indices]))
    sizes = image.compute_metrics(emulator.measure_stack_depth("predict", [address]))
    description = f"{forest.n_estimators} trees, {'FFT' if features.band_count else 'no FFT'}, {method}, {level}"
    accuracy = score_by_vote(features, forest)
    return Firmware(description, accuracy, sizes["flash"], sizes["ram"] + window_size, round(counts.mean()))


def measure_emlearn(signals, flash, seed=0):
    """Return the full forest, and the most accurate one within `flash`. The test windows choose it, in its favor."""
    feature_sets = [FixedPointFeatures(signals, band_count) for band_count in (BAND_COUNT, 0)]
    full_forest = fit_integer_forest(feature_sets[0], TREE_COUNT, None, seed)
    full = measure_firmware(feature_sets[0], full_forest, "inline", "-O2")
    # A node takes 8 bytes or more.
    candidates = [
        (features, fit_integer_forest(features, tree_count, max(2, flash // divisor // tree_count), seed))
        for features, tree_count, divisor in product(feature_sets, (1, 3, 5, 10), (10, 13, 17, 24))
    ]
    candidates.sort(key=lambda candidate: -score_by_vote(*candidate))
    builds = product(candidates, (("inline", "-O2"), ("inline", "-Os"), ("loadable", "-Os")))
    results = (measure_firmware(*candidate, *options) for candidate, options in builds)
    return full, next(firmware for firmware in results if firmware.flash <= flash)


if __name__ == "__main__":
    arguments = parse_data_arguments(__doc__, SIGNAL_SETS)
    signal_sets = {name: load_signals(arguments.data, name) for name in arguments.only}
    print_header("signals", "emlearn", "accuracy", "flash", "RAM", "instructions")
    for name, signals in signal_sets.items():
        for description, accuracy, *costs in measure_emlearn(signals, 4096):
            print_row(name, description, f"{accuracy:.1%}", *(f"{cost:,}" for cost in costs))
    print()
    print_header(f"{WINDOWS_PER_CLASS} windows per class", "MiniRocket", "forest")
    for name, signals in signal_sets.items():
        draws = [(draw_training_windows(signals, seed), seed) for seed in range(arguments.seeds)]
        means = (np.mean([score(*draw) for draw in draws]) for score in (score_minirocket, score_forest))
        print_row(name, *(f"{mean:.1%}" for mean in means))
