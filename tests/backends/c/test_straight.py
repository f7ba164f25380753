"""Straight-line code, compared with the reference and with its estimated costs."""

import math
from pathlib import Path

import numpy as np
import pytest
from c_flags import SANITIZERS, STRICT, TOOLCHAINS
from msgspec.structs import replace
from random_image_networks import generate_image_network
from random_networks import MULTIPLIER_FREE, generate_network
from random_signal_networks import generate_signal_network
from worst_inputs import generate_trained_table_shape, measure_worst_run

from nomul import Budget, Model
from nomul.backends.c import render_files
from nomul.backends.c.selection import enumerate_programs, estimate_max_resources, select_program
from nomul.ir import Requantize
from nomul.ir.test_vectors import compute_expected_outputs, generate_boundary_inputs
from nomul.targets import MCU_TARGETS
from nomul.util.tools import write_files
from nomul.verification.compilers import Compiler, find_compiler
from nomul.verification.firmware import run_on_host
from nomul.verification.results import InputVectors
from nomul.verification.verify import verify_c

CHIPS = list(MCU_TARGETS)


def list_straight_programs(network, chip):
    """One call for each layer comes first, and one call for all layers last."""
    return enumerate_programs(network, kernel="straight", budget=Budget(chip), max_code_flash=math.inf)


def replace_activations(network, maximum):
    *hidden, last = network.layers
    hidden = [replace(layer, requantize=Requantize(layer.requantize.shift, 0, np.array(maximum))) for layer in hidden]
    return replace(network, layers=(*hidden, replace(last, requantize=Requantize(last.requantize.shift))))


def assert_exact_on_host(network, program, directory: Path):
    write_files(directory, render_files(network, "model", program))
    inputs = generate_boundary_inputs(network, 200)
    compiler = Compiler((*find_compiler("host", "gcc").command, *STRICT, *SANITIZERS), "-O0")
    result = run_on_host(directory, InputVectors(inputs, network.output.score_count, 0), compiler)
    assert np.array_equal(result.outputs, compute_expected_outputs(network, inputs))


@pytest.mark.parametrize("seed", range(16))
def test_code_for_any_chip_is_exact_with_inline_features(seed, tmp_path):
    network = replace_activations(generate_network(seed, MULTIPLIER_FREE, 14), 65535 if seed % 3 else 100)
    program = list_straight_programs(network, CHIPS[seed % 4])[-1]
    assert program.standalone_code
    assert_exact_on_host(network, program, tmp_path)


@pytest.mark.parametrize("index", [0, -1])
def test_code_is_exact_after_image_convolutions(index, tmp_path):
    network = replace_activations(generate_image_network(1), 255)
    assert_exact_on_host(network, list_straight_programs(network, "cortex-m0")[index], tmp_path)


def test_code_is_exact_after_a_pool():
    network = generate_signal_network(1)
    assert set(select_program(network, kernel="straight").kernels) == {"straight"}
    samples = np.random.default_rng(0).integers(0, 100, (3 * network.signal.window, len(network.encoding.inputs)))
    assert not verify_c(network, [samples], "host", kernel="straight").failures


@pytest.mark.parametrize("chip", CHIPS)
def test_lowest_class_wins_a_tie_across_groups(chip, tmp_path):
    weights = np.tile([[1, 0], [0, 1], [-1, 1]], (7, 1))
    network = Model.from_arrays([weights], [np.arange(21) // 9 % 2], classes=range(21))
    assert_exact_on_host(network, list_straight_programs(network, chip)[-1], tmp_path)


@pytest.mark.parametrize(("seed", "platform"), list(enumerate(TOOLCHAINS, 20)))
def test_measured_costs_are_within_the_estimates(seed, platform):
    network = generate_trained_table_shape(seed)
    program = select_program(network, platform[0], kernel="straight")
    limits = estimate_max_resources(program, *platform)
    result = verify_c(network, generate_boundary_inputs(network, 4), *platform, kernel="straight")
    assert (result.failures, result.metrics["multiplies"]) == ([], 0)
    assert 0.6 * limits["flash"] < result.metrics["flash"] <= limits["flash"]
    assert result.metrics["ram"] <= limits["ram"]
    assert measure_worst_run(network, program, *platform, round_count=3) <= limits["instructions"]


def test_large_network_gets_straight_code_only_if_its_budget_allows():
    weights = np.random.default_rng(0).integers(-1, 2, (60, 60))
    network = Model.from_arrays([weights], [np.zeros(60)], classes=range(60))
    assert "straight" not in select_program(network).kernels
    assert select_program(replace(network, budget=Budget(flash=16_000))).kernels == ("straight",)
