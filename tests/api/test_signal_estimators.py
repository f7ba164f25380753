import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

import nomul

EFFORT = 0.02


def generate_recording(rng, label, length):
    """Return (length, 2): a fast or a slow sine of random phase, and noise."""
    sine = np.sin(np.arange(length) * {"fast": 1.5, "slow": 0.3}[label] + rng.uniform(0, 7))
    return np.column_stack([sine, np.zeros(length)]) + rng.normal(0, 0.1, (length, 2))


def generate_recordings(seed, lengths):
    rng, labels = np.random.default_rng(seed), np.resize(["fast", "slow"], len(lengths))
    return [generate_recording(rng, *pair) for pair in zip(labels, lengths, strict=True)], labels


def generate_log(seed, recording_count=8, length=210):
    recordings, labels = generate_recordings(seed, [length] * recording_count)
    frame = pd.DataFrame(np.concatenate(recordings), columns=["current", "noise"])
    return frame.assign(run=np.arange(recording_count).repeat(length)), labels.repeat(length)


def test_classifier_fits_windows_and_survives_clone_and_pickle():
    (train, labels), (test, test_labels) = (generate_recordings(seed, [32] * 60) for seed in (0, 1))
    model = clone(nomul.Classifier(signal=True, rate=100, effort=EFFORT))
    model.fit(np.array(train), labels, groups=np.arange(60) // 10)
    assert (model.network_.signal.window, model.network_.signal.rate, model.n_features_in_) == (32, 100, 2)
    assert model.score(np.array(test), test_labels) > 0.9
    assert pickle.loads(pickle.dumps(model)).predict(test).tolist() == model.network_.predict(test).tolist()
    assert np.array_equal(model.predict_proba(test), model.network_.predict_proba(test))
    with pytest.raises(ValueError, match=r"shape \(rows, 32, 2\), got shape \(60, 2, 32\)"):
        model.predict(np.swapaxes(test, 1, 2))


def test_classifier_fits_windows_of_unequal_length():
    (train, labels), (test, test_labels) = (generate_recordings(seed, [*range(25, 33)] * 8) for seed in (0, 1))
    model = nomul.Classifier(signal=True, effort=EFFORT).fit(train, labels)
    assert model.score(test, test_labels) > 0.9
    widths = [((0, 32 - len(recording)), (0, 0)) for recording in test]
    repeated = [np.pad(*pair, "edge") for pair in zip(test, widths, strict=True)]
    nan_padded = [np.pad(*pair, constant_values=np.nan) for pair in zip(test, widths, strict=True)]
    for data in (test, np.array(nan_padded)):
        assert np.array_equal(model.network_.scores(data), model.network_.scores(repeated))


@pytest.fixture(scope="module")
def log_classifier():
    return nomul.Classifier(window=32, step=16, recording="run", effort=EFFORT).fit(*generate_log(0))


def test_classifier_fits_log_and_restarts_windows_at_each_recording(log_classifier):
    (log, labels), network = generate_log(1, 4), log_classifier.network_
    assert [spec.name for spec in network.encoding.inputs] == ["current", "noise"]
    expected = np.concatenate([network.predict_stream(recording) for _, recording in log.groupby("run")])
    assert log_classifier.predict(log).tolist() == expected.tolist()
    assert len(expected) == 4 * 12
    accuracy = np.mean(expected == labels[::210].repeat(12))
    assert accuracy > 0.9
    # Without the recording column, the windows still restart where the class changes.
    assert log_classifier.score(log, labels) == log_classifier.score(log.drop(columns="run"), labels) == accuracy
    assert log_classifier.score(log, labels[::-1]) == pytest.approx(1 - accuracy)


def test_recording_is_classified_by_the_mean_scores_of_its_windows(log_classifier):
    recordings, network = generate_recordings(2, [32, 100, 47, 300])[0], log_classifier.network_
    means = np.array([network.compute_stream_scores(recording).mean(axis=0) for recording in recordings])
    assert np.allclose(log_classifier.predict_proba(recordings), network.output.compute_probabilities(means))
    assert log_classifier.predict(recordings).tolist() == ["fast", "slow"] * 2
    with pytest.raises(ValueError, match="a window has 32 samples, but recording 2 has only 31"):
        log_classifier.predict([recordings[1], recordings[0][1:]])


def test_cross_validation_scores_a_log():
    log, labels = generate_log(0)
    model = nomul.Classifier(window=32, step=16, recording="run", effort=EFFORT)
    scores = cross_val_score(model, log, labels, groups=log.run // 2, cv=GroupKFold(2), error_score="raise")
    assert scores.min() > 0.9


def test_regressor_fits_log_of_one_channel():
    rng, times = np.random.default_rng(0), np.arange(6000)
    amplitudes = 2 + np.sin(times / 150)
    samples = amplitudes * np.sin(1.5 * times) + rng.normal(0, 0.05, len(times))
    model = nomul.Regressor(window=32, step=16, effort=EFFORT).fit(samples[:4000], amplitudes[:4000])
    errors = model.predict(samples[4000:]) - (expected := amplitudes[4031::16])
    assert model.score(samples[4000:], amplitudes[4000:]) == pytest.approx(1 - np.mean(errors**2) / expected.var())
    assert np.abs(errors).mean() < 0.2


def test_regressor_fits_windows_of_one_channel():
    rng = np.random.default_rng(0)
    amplitudes = rng.uniform(1, 3, 300)
    windows = amplitudes[:, None] * np.sin(1.5 * np.arange(32) + rng.uniform(0, 7, (300, 1)))
    model = nomul.Regressor(signal=True, effort=EFFORT).fit(windows[:200], amplitudes[:200])
    assert model.score(windows[200:], amplitudes[200:]) > 0.8
    assert model.predict(windows).tolist() == model.network_.predict(windows[..., None]).tolist()


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"step": 4}, "step applies only to signals"),
        ({"window": 32, "signal": True}, "not both"),
        ({"window": 32.5}, "window must be an integer"),
        ({"window": 5000}, "longer than every recording"),
        ({"window": 32, "recording": "take"}, "recording must be the name of a column of X, got 'take'"),
        ({"window": 32, "resize": (4, 4)}, "resize applies only to images"),
        ({"window": 32, "model_type": "tree"}, "model_type must be one of"),
    ],
)
def test_fit_rejects_invalid_signal_parameters(parameters, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        nomul.Classifier(**parameters).fit(*generate_log(0))


def test_partial_fit_rejects_signals():
    with pytest.raises(nomul.NomulError, match="not signals"):
        nomul.Classifier(method="integer", window=32).partial_fit(*generate_log(0))
