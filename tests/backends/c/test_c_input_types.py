"""Generated C for every input type, over the type's whole range."""

import numpy as np
import pytest
from c_flags import STRICT
from random_networks import generate_network

from nomul import Model
from nomul.ir import ClassificationHead, ClippedLinearFeature, Dense, Encoding, IndicatorFeature, InputSpec, Requantize
from nomul.ir.network import UINT8_RELU
from nomul.verification.compilers import find_compiler
from nomul.verification.firmware import run_on_host
from nomul.verification.results import InputVectors
from nomul.verification.verify import verify_c, verify_learning

INPUT_DTYPES = ("int8", "uint8", "uint16", "int16")
INPUT_COUNT = 6


def build_network(input_dtype, seed):
    """Return a network with random clipping ranges. Odd seeds add sentinels, indicators and signed features."""
    rng, limits = np.random.default_rng(seed), np.iinfo(input_dtype)
    inputs, features = [], []
    for index in range(INPUT_COUNT):
        has_sentinel = seed % 2 == 1 and index % 2 == 1
        low, high = sorted(rng.integers(limits.min + 1, limits.max + 1, 2).tolist())
        low, high = (limits.min, limits.max) if index == 0 else (low, high)
        fill_value = int(rng.integers(low, high + 1))
        inputs.append(InputSpec(f"x{index}", low, high, limits.min if has_sentinel else fill_value, fill_value))
        features.append(ClippedLinearFeature(index, low, high, (high - low).bit_length() - 8, -128 * (seed % 2)))
        if has_sentinel:
            features += [IndicatorFeature(index, limits.min, 100), IndicatorFeature(index, high, 100)]
    hidden = Dense(
        rng.choice([-1, 1], (8, len(features))),
        np.full(8, 300),
        Requantize.from_activation(np.full(8, 2), UINT8_RELU),
        "ternary",
    )
    last = Dense(rng.choice([-1, 1], (3, 8)), np.zeros(3), Requantize(np.zeros(3)), "ternary")
    return Model(
        Encoding(tuple(inputs), input_dtype, features=tuple(features)),
        (hidden, last),
        ClassificationHead("label", (0, 1, 2)),
    )


def generate_inputs(input_dtype):
    """Return every value of an 8-bit type in each column, or a uniform sample of a 16-bit type."""
    limits, rng = np.iinfo(input_dtype), np.random.default_rng(0)
    values = np.linspace(limits.min, limits.max, 256).astype(input_dtype)
    return np.column_stack([rng.permutation(values) for _ in range(INPUT_COUNT)])


@pytest.mark.parametrize("input_dtype", INPUT_DTYPES)
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("target", ["host", "rv32ec", "cortex-m0", "avr"])
def test_scores_are_exact_over_the_input_type_range(input_dtype, seed, target):
    assert not verify_c(build_network(input_dtype, seed), generate_inputs(input_dtype), target, "gcc").failures


@pytest.mark.parametrize("input_dtype", INPUT_DTYPES)
@pytest.mark.parametrize(("chip", "unit"), [("rv32ec", "instructions"), ("avr", "cycles")])
def test_constant_time_is_exact_over_the_input_type_range(input_dtype, chip, unit):
    result = verify_c(build_network(input_dtype, 3), generate_inputs(input_dtype), chip, "gcc", constant_time=True)
    assert (result.failures, result.metrics[f"mean_{unit}"]) == ([], result.metrics[f"worst_{unit}"])


@pytest.mark.parametrize("input_dtype", ["int8", "uint16"])
def test_learning_is_exact_over_the_input_type_range(input_dtype):
    rows = generate_inputs(input_dtype)
    targets = np.arange(len(rows))[:, None] % 3
    assert not verify_learning(build_network(input_dtype, 1), rows, targets, "cortex-m0", "gcc", updates=300).failures


@pytest.mark.parametrize("input_dtype", INPUT_DTYPES)
@pytest.mark.parametrize("options", [{}, {"constant_time": True}, {"trainable": True}])
def test_input_types_compile_without_warnings(input_dtype, options, tmp_path):
    build_network(input_dtype, 1).export(tmp_path, **options)
    for target, family in (("host", "clang"), ("avr", "gcc")):
        find_compiler(target, family).build(tmp_path, *STRICT, "-c", "model.c")
    assert (tmp_path / "model.o").exists()


def test_input_index_above_65535_is_not_truncated(tmp_path):
    inputs = tuple(InputSpec(f"x{index}", 0, 100, 0, 0) for index in range(66_000))
    layer = Dense(np.eye(2), np.zeros(2), Requantize(np.zeros(2)), "ternary")
    encoding = Encoding(
        inputs, "uint8", features=(ClippedLinearFeature(3, 0, 100), ClippedLinearFeature(65_999, 0, 100))
    )
    Model(encoding, (layer,), ClassificationHead("label", (0, 1))).export(tmp_path)
    rows = np.zeros((1, len(inputs)), np.uint8)
    rows[0, [3, 65_999]] = 7, 42
    result = run_on_host(tmp_path, InputVectors(rows, 2, 1), find_compiler("host", "gcc"))
    assert result.outputs.tolist() == [[1, 7, 42]]


@pytest.mark.parametrize("seed", range(200, 204))
@pytest.mark.parametrize(("chip", "level"), [("rv32ec", "2"), ("rv32ec", "s"), ("cortex-m0", "2")])
def test_zig_emits_no_multiply_or_library_call(seed, chip, level):
    network = generate_network(seed, ("ternary", "small"))
    assert not verify_c(network, np.zeros((1, network.shape[0]), int), chip, "zig", level).failures
