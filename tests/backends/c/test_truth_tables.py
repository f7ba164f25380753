"""Networks with truth tables in C, compiled and compared with the reference and with their estimates."""

import numpy as np
import pytest
from c_flags import SANITIZERS, STRICT, TOOLCHAINS
from msgspec.structs import replace
from random_networks import INPUT_TYPES
from random_truth_table_networks import generate_trained_truth_tables, generate_truth_table_network, replace_readout

from nomul import Learner, NomulError
from nomul.backends.c.footprint import estimate_max_footprint
from nomul.backends.c.selection import select_program
from nomul.ir import ClippedLinearFeature, Encoding, IndicatorFeature, InputSpec
from nomul.ir.test_vectors import compute_expected_outputs, generate_boundary_inputs
from nomul.targets import MCU_TARGETS
from nomul.util.tools import require_executable, run_tool
from nomul.verification.compilers import Compiler, find_compiler
from nomul.verification.firmware import run_on_host
from nomul.verification.results import InputVectors
from nomul.verification.verify import verify_c


def assert_exact_under_sanitizers(network, inputs, output_directory):
    network.export(output_directory)
    compiler = Compiler((*find_compiler("host", "gcc").command, *STRICT, *SANITIZERS), "-O0")
    result = run_on_host(output_directory, InputVectors(inputs, network.output.score_count, 0), compiler)
    assert np.array_equal(result.outputs, compute_expected_outputs(network, inputs))


@pytest.mark.parametrize("seed", range(10))
def test_random_network_is_exact_under_sanitizers(seed, tmp_path):
    network = generate_truth_table_network(seed, 900 if seed < 2 else 60, INPUT_TYPES[seed % 5])
    network = replace_readout(network, seed) if seed % 3 == 2 else network
    assert_exact_under_sanitizers(network, generate_boundary_inputs(network, 200, seed), tmp_path)
    for command in (find_compiler("avr", "gcc").command, (require_executable("clang", "clang"), "-x", "c++")):
        assert not run_tool([*command, *STRICT, "-ffreestanding", "-fsyntax-only", "model.c"], tmp_path).stderr


def test_every_kind_of_one_bit_feature_is_exact_for_every_input(tmp_path):
    thresholds = [ClippedLinearFeature(0, *arguments) for arguments in ((-127, -126), (8, 9), (126, 127), (0, 7, 2))]
    constants = [ClippedLinearFeature(0, 3, 3), ClippedLinearFeature(0, 3, 3, base=1), IndicatorFeature(0, 4, 0)]
    features = (*thresholds, *constants, *(IndicatorFeature(0, code, 1) for code in (-128, -127, 0, 127)))
    encoding = Encoding((InputSpec("x", -127, 127, -128, 9),), "int8", features=features)
    network = replace(generate_trained_truth_tables(0, 1, len(features), 40), encoding=encoding)
    inputs = np.arange(-128, 128, dtype=np.int8)[:, None]
    assert_exact_under_sanitizers(network, inputs, tmp_path)
    assert np.array_equal(network.engine.run_quantized(inputs), compute_expected_outputs(network, inputs)[:, 1:])


@pytest.mark.parametrize(("seed", "platform"), list(enumerate(TOOLCHAINS * 2)))
def test_constant_time_code_is_exact_and_within_its_estimates(seed, platform):
    (chip, family), is_trained_shape = platform, seed < len(TOOLCHAINS)
    network = generate_truth_table_network(seed, input_dtype=INPUT_TYPES[seed % 5])
    network = generate_trained_truth_tables(seed, 20, 40 * seed + 10, 150) if is_trained_shape else network
    result = verify_c(network, generate_boundary_inputs(network, 10), chip, family, constant_time=True)
    metrics, unit = result.metrics, MCU_TARGETS[chip].latency_unit
    assert (result.failures, metrics["multiplies"], metrics[f"mean_{unit}"]) == ([], 0, metrics[f"worst_{unit}"])
    bound = estimate_max_footprint(select_program(network, chip, constant_time=True), chip, family)
    assert (metrics["flash"] <= bound.flash, metrics["ram"] <= bound.ram) == (True, True)
    assert metrics[f"worst_{unit}"] <= metrics["instruction_bound"] <= 1.1 * metrics[f"worst_{unit}"]


def test_bound_covers_a_frame_beyond_the_reach_of_an_immediate():
    network = generate_trained_truth_tables(0, 30, 2100, 20)
    metrics = verify_c(network, generate_boundary_inputs(network, 2), "rv32ec", "gcc", constant_time=True).metrics
    assert metrics["worst_instructions"] <= metrics["instruction_bound"]


def test_learning_is_refused(tmp_path):
    network = generate_truth_table_network(0)
    for learn in (lambda: network.export(tmp_path, trainable=True), lambda: Learner(network)):
        with pytest.raises(NomulError, match="supports only dense networks, not truth tables"):
            learn()
    assert not list(tmp_path.iterdir())
