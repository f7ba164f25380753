import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.datasets import load_wine

import nomul
from nomul.cost.statistics import compute_statistics
from nomul.studies.khan import build_integer_model
from nomul.studies.toy import TASKS, get_toy_config, train_toy_task
from nomul.training.discrete import DiscreteConfig, SampleSet, run_restarts
from nomul.training.discrete.convert import compute_float_logits
from nomul.verification.verify import verify_c

MFN_LAYERS = [np.array([[1, -1, 0.37], [0, 1, -2.9]]), np.array([[1, -1, 0.11]])]


def train_toy_model(task, network_type, config, seed):
    layers = train_toy_task(task, network_type, config, seed).get_best_layers()
    return build_integer_model(layers, network_type, config, TASKS[task][0].class_count)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("network_type", ["MFN", "DWN"])
def test_toy_task_is_solved_in_python_and_c(task, network_type):
    samples, config = TASKS[task][0], get_toy_config(task, network_type)
    quantized_inputs = samples.quantize_inputs(config)
    for seed in range(3):
        model = train_toy_model(task, network_type, config, seed)
        assert np.array_equal(model.predict(quantized_inputs), samples.labels)
    assert not verify_c(model, quantized_inputs, "cortex-m0").failures


def test_update_matches_numerical_gradient():
    sample = SampleSet.from_arrays(np.array([[0.5, -1, 0.25]]), np.array([[1.0, -1]]))
    configs = (DiscreteConfig(rate=rate, epochs=1, restarts=1, weight_decay=0) for rate in (1e-30, 0.1))
    initial_layers, updated_layers = (run_restarts(c, "int16", [2], sample, sample).get_best_layers() for c in configs)

    def compute_loss():
        return ((np.tanh(compute_float_logits(initial_layers, sample.inputs)) - sample.targets) ** 2).sum() / 2

    for initial, updated in zip(initial_layers, updated_layers, strict=True):
        for index in np.ndindex(initial.shape):
            initial_loss = compute_loss()
            initial[index] += 1e-6
            gradient = (compute_loss() - initial_loss) / 1e-6
            initial[index] -= 1e-6
            assert initial[index] - updated[index] == pytest.approx(0.1 * gradient, abs=1e-5)


@pytest.mark.parametrize("quantizer", ["tanh", "sin"])
def test_basic_procedure_solves_xor(quantizer):
    config = replace(get_toy_config("XOR", "MFN"), procedure="basic", quantiser=quantizer, pull=0.01, momentum=0)
    model = train_toy_model("XOR", "MFN", config, 0)
    assert model.predict(TASKS["XOR"][0].quantize_inputs(config)).tolist() == [0, 1, 1, 0]


def test_train_fails_if_no_restart_becomes_discrete(cli, trained, tmp_path):
    flags = "--method", "discrete", "--hidden", 3, "--set", "hole=0", "--set", "pull=0", "--set", "epochs=5"
    assert "discrete" in cli("train", trained.data, "-o", tmp_path / "m", *flags, status=1).err.splitlines()[-1]
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("option", "expected_message"), [("speed=1", "no option 'speed'"), ("rate=-1", "rate"), ("rate", "rate")]
)
def test_train_rejects_invalid_options(cli, trained, tmp_path, option, expected_message):
    flags = "--method", "discrete", "--set", option
    assert expected_message in cli("train", trained.data, "-o", tmp_path / "m", *flags, status=2).err


@pytest.mark.parametrize(
    ("method", "weight_dtype"),
    [("discrete", "ternary"), ("discrete", "small"), ("discrete", "int16"), ("gradient", "small")],
)
def test_wine_classifier_is_accurate_and_exportable(method, weight_dtype):
    inputs, labels = load_wine(return_X_y=True)
    classifier = nomul.Classifier(method=method, weights=weight_dtype, effort=0.5).fit(inputs[::2], labels[::2])
    assert classifier.score(inputs[1::2], labels[1::2]) > 0.87
    assert classifier.network_.weight_dtype == weight_dtype
    assert not verify_c(classifier.network_, classifier.network_.encode(inputs), "host").failures


def test_width_search_adds_hidden_layer_for_nonlinear_target():
    inputs = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    targets = inputs[:, 0] * inputs[:, 1]
    searched = nomul.Regressor(method="discrete", options={"restarts": 32}).fit(inputs, targets)
    single_layer = nomul.Regressor(0, method="discrete").fit(inputs, targets)
    assert (len(searched.network_.layers), len(single_layer.network_.layers)) == (2, 1)
    assert searched.score(inputs, targets) > 0.8 > 0.2 > single_layer.score(inputs, targets)


def test_bias_is_rounded_to_offset_bits():
    model = build_integer_model(MFN_LAYERS, "MFN", DiscreteConfig(offset_bits=4), 2)
    assert model.layers[0].bias.tolist() == [64, -384]


def test_statistics_match_khans_counting():
    mfn = compute_statistics(build_integer_model(MFN_LAYERS, "MFN", DiscreteConfig(), 2))
    assert (mfn.zero_weights, mfn.effective_weights, mfn.paper_bits) == (1, 8, 5 + 3 * 16)
    assert (mfn.adders, mfn.multipliers) == (5, 0)
    dwn = compute_statistics(build_integer_model([np.array([[3.0, 0, -2], [1, 2, 0]])], "DWN", DiscreteConfig(), 2))
    assert (dwn.zero_weights, dwn.paper_bits, dwn.adders) == (2, 4 * 3, 3)
