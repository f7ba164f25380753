import numpy as np
import pytest
from sklearn.datasets import load_digits

import nomul
from nomul.studies.sine import Simulation


@pytest.mark.parametrize("hidden_width", [8, 16])
def test_sine_task_converges(hidden_width):
    runs = [Simulation("ibp", hidden_width, seed).train_to_convergence() for seed in range(15)]
    update_count, _, test_error = np.median(runs, axis=0)
    assert update_count <= 1000
    assert test_error <= 0.011


@pytest.mark.parametrize(
    ("weight_dtype", "options"),
    [("int16", {}), ("int8", {}), ("int16", {"activation": "sigmoid", "table_bits": 8, "rounding": "nearest"})],
)
def test_digits_classifier_is_accurate(weight_dtype, options):
    inputs, labels = load_digits(return_X_y=True)
    classifier = nomul.Classifier(32, method="integer", weights=weight_dtype, options=options)
    assert classifier.fit(inputs[::2], labels[::2]).score(inputs[1::2], labels[1::2]) > 0.93


def test_fit_rejects_multiplier_free_weights():
    with pytest.raises(nomul.NomulError, match="int16 or int8 weights, got ternary"):
        nomul.Classifier(method="integer", weights="ternary").fit(*load_digits(return_X_y=True))


def test_partial_fit_converges_and_requires_integer_method():
    inputs = np.random.default_rng(0).uniform(0, 10, (20_000, 2))
    targets = inputs[:, 0] * inputs[:, 1]
    regressor, classifier = nomul.Regressor(method="integer"), nomul.Classifier(method="integer")
    for batch_indices in np.split(np.arange(20_000), 10):
        regressor.partial_fit(inputs[batch_indices], targets[batch_indices])
        classifier.partial_fit(inputs[batch_indices], targets[batch_indices] > 20, classes=[False, True])
    assert regressor.score(inputs, targets) > 0.97
    assert classifier.score(inputs, targets > 20) > 0.93
    assert not hasattr(nomul.Classifier(), "partial_fit")
