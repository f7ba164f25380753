"""The bound on instructions, compared with emulated runs on the worst inputs that a search finds."""

from itertools import product

import numpy as np
import pytest
from c_flags import TOOLCHAINS
from msgspec.structs import replace
from random_networks import generate_network
from random_signal_networks import generate_signal_network, generate_trained_shape
from worst_inputs import generate_case, generate_trained_table_shape, measure_worst_run

from nomul import Budget, Model
from nomul.backends.c.latency import bound_instructions
from nomul.backends.c.selection import enumerate_programs, estimate_max_resources, select_program
from nomul.cost.budget import estimate_resources
from nomul.ir import (
    Band,
    ClassificationHead,
    Dense,
    Encoding,
    FilterBank,
    IndicatorFeature,
    InputSpec,
    Requantize,
    SignalFormat,
)


@pytest.mark.parametrize(("seed", "platform"), list(enumerate(TOOLCHAINS, 500)))
def test_dense_bound_is_within_15_percent_of_the_worst_run(seed, platform):
    network, program = generate_case(seed, platform[0])
    worst = measure_worst_run(network, program, *platform)
    assert worst <= bound_instructions(program, *platform) <= 1.15 * worst


@pytest.mark.parametrize(("seed", "chip"), [(513, "avr"), (515, "cortex-m0"), (517, "rv32ec"), (519, "cortex-m4")])
def test_no_run_of_another_kind_of_network_exceeds_the_bound(seed, chip):
    network, program = generate_case(seed, chip)
    assert measure_worst_run(network, program, chip, round_count=10) <= bound_instructions(program, chip)


@pytest.mark.parametrize("chip", ["rv32ec", "avr"])
def test_stream_bound_covers_a_filter_bank_that_is_pooled_without_a_convolution(chip):
    frontend = FilterBank(8, (Band(0, 1, 2, 2),) * 4, 64)
    network = generate_trained_shape(1, SignalFormat(192, 192), [], bin_count=4, frontend=frontend)
    program = select_program(network)
    worst = measure_worst_run(network, program, chip)
    assert worst <= bound_instructions(program, chip) <= 1.5 * worst


def test_stream_bound_covers_the_functions_that_avr_gcc_optimizes_for_size():
    network = generate_signal_network(5095, is_typical=True)
    program = next(p for p in enumerate_programs(network) if set(p.stream.block_sizes) == {1} and "fused" in p.kernels)
    assert measure_worst_run(network, program, "avr") <= bound_instructions(program, "avr")


@pytest.mark.parametrize("weight_dtype", ["ternary", "int8"])
def test_bound_counts_one_indicator_of_each_input_as_non_zero(weight_dtype):
    inputs = tuple(InputSpec(name, -1, 5, -1, -1, categories=tuple("abcdef")) for name in "xy")
    features = tuple(IndicatorFeature(index, code, 127) for index in range(2) for code in range(6))
    weights = np.random.default_rng(0).integers(-1, 2, (30, len(features)))
    layer = Dense(weights, np.zeros(30), Requantize(np.zeros(30)), weight_dtype)
    network = Model(Encoding(inputs, "int16", features=features), (layer,), ClassificationHead("label", (*range(30),)))
    program = select_program(network, kernel=None if layer.multiplies else "scatter")
    worst = measure_worst_run(network, program, "rv32ec")
    assert worst <= bound_instructions(program, "rv32ec") <= 1.15 * worst


def test_every_variant_of_a_function_has_costs_on_every_chip():
    for network in map(generate_network, range(40)):
        programs = [select_program(network, constant_time=flag) for flag in {False, not network.multiplies}]
        for program, (chip, family) in product(programs, TOOLCHAINS):
            assert 0 < bound_instructions(program, chip, family) <= bound_instructions(program, chip, None)


def test_export_meets_each_pair_of_limits_that_a_program_meets():
    network = generate_trained_table_shape(1)
    for program in enumerate_programs(network, budget=Budget("rv32ec", instructions=1))[::4]:
        budget = Budget("rv32ec", **estimate_max_resources(program, "rv32ec"))
        selected = select_program(replace(network, budget=budget))
        for usage in (estimate_resources(network, budget), estimate_max_resources(selected, "rv32ec")):
            assert all(usage[name] <= limit for name, limit in budget.limits.items())
