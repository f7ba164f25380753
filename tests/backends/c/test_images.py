"""The C code of image convolutions, compared with the reference and with its estimated costs."""

import dataclasses

import numpy as np
import pytest
from c_flags import SANITIZERS, STRICT, TOOLCHAINS
from msgspec.structs import replace
from random_image_networks import (
    build_image_encoding,
    generate_image_network,
    generate_images,
    generate_trained_image_shape,
)

from nomul import Budget, Model, NomulError
from nomul.backends.c import render_files
from nomul.backends.c.selection import enumerate_programs, estimate_max_resources, select_program
from nomul.cost.budget import estimate_layer_costs, estimate_resources
from nomul.ir import Clamp, ClassificationHead, Conv2d, Dense, Requantize
from nomul.ir.reference import compute_scores
from nomul.targets import MCU_TARGETS
from nomul.util.tools import require_executable, run_tool, write_files
from nomul.verification.compilers import Compiler, find_compiler
from nomul.verification.firmware import run_on_host
from nomul.verification.results import InputVectors
from nomul.verification.verify import verify_c

STRIDED_LAYERS = [((4, 2, 1), 10, 10, 7), ((3, 2, 1), 14, 24, 31)]
POOLED_LAYERS = [((3, 1, 1), 4, 6, 7), ((3, 1, 2), 8, 20, 7), ((3, 1, 1), 7, 20, 31)]


def build_random_program(network, seed):
    """Any dense kernels, chip and mix of accumulations, including those that selection never prefers."""
    rng = np.random.default_rng(seed)
    programs = enumerate_programs(network, budget=Budget(str(rng.choice(list(MCU_TARGETS)))))
    program = programs[rng.integers(len(programs))]
    layers = program.image.driver.operands.convolutions
    accumulations = tuple(layer.accumulations[rng.integers(2)] for layer in layers)
    return program._replace(image=dataclasses.replace(program.image, accumulations=accumulations))


def assert_program_is_exact(network, program, images, directory, flags=STRICT):
    write_files(directory, render_files(network, "model", program))
    compiler = Compiler((*find_compiler("host", "gcc").command, *flags), "-O0")
    result = run_on_host(directory, InputVectors(images, network.output.score_count, len(images)), compiler)
    assert np.array_equal(result.outputs[:, 1:], compute_scores(network, images))


def build_filters(weights, bias, shifts, maximum):
    requantize = Requantize.from_activation(np.resize(shifts, len(bias)), Clamp(0, maximum))
    return Dense(np.asarray(weights), np.asarray(bias), requantize, "small")


def build_checksum_network(encoding, convolutions, input_count):
    """Every output of the last convolution changes the scores."""
    weights = np.random.default_rng(0).choice([-1, 1], (4, input_count))
    layer, head = Dense(weights, np.zeros(4), Requantize(np.zeros(4))), ClassificationHead("label", tuple(range(4)))
    return Model(encoding, (layer,), head, image_convolutions=tuple(convolutions))


@pytest.mark.parametrize("seed", range(24))
def test_random_program_is_exact(seed, tmp_path):
    network, flags = generate_image_network(seed), (*STRICT, *SANITIZERS * (seed % 3 == 0))
    images = generate_images(network.encoding, 30, seed)
    assert_program_is_exact(network, build_random_program(network, seed), images, tmp_path, flags)


@pytest.mark.parametrize(
    ("pixel_shift", "thresholds", "shifts", "maximum", "variant"),
    [
        (1, range(127), [0, 1, 2, 3, 4], 7, "centered"),
        (1, range(-100, 127), [1, 2, 3], 15, "halved"),
        (1, range(-100, 127), [0, 1, 5], 7, "halved low"),
        (0, range(250), [1, 3, 7], 1, "halved odd"),
        (0, range(250), [0, 1], 127, "halved odd low"),
        (0, range(-100, 250), [0, 2], 7, "serial"),
        (0, range(250), [0, 6], 7, "serial"),
        (0, range(250), [0, 1], 100, "serial"),
    ],
)
def test_requantization_is_exact_for_every_lane_value(pixel_shift, thresholds, shifts, maximum, variant, tmp_path):
    thresholds, signs = np.linspace(thresholds[0], thresholds[-1], 30).astype(int), np.resize([1, -1], 30)
    bias = (255 >> pixel_shift) * (signs < 0) - thresholds
    first = Conv2d(build_filters(signs[:, None], bias, shifts, maximum), 1)
    second = Conv2d(build_filters(np.eye(30, dtype=int), [0] * 30, 0, 255), 1)
    network = build_checksum_network(build_image_encoding((1, 4), pixel_shift), [first, second], 120)
    program, rng = select_program(network), np.random.default_rng(0)
    function = program.image.driver.operands.convolutions[0].requantization
    if variant == "serial":
        assert function.kind == "requantize_serial"
    else:
        flags = bool(function.thresholds), function.has_odd_thresholds, function.has_low_bit
        assert flags == tuple(name in variant for name in ("halved", "odd", "low"))
    images = rng.permuted(np.tile(np.arange(256, dtype=np.uint8), (4, 1)), axis=1).T.copy()
    assert_program_is_exact(network, program, images, tmp_path)


@pytest.mark.parametrize(("channel_count", "lane_count"), [(1, 4), (2, 2), (258, 1)])
def test_pooled_sums_that_fill_their_lanes_are_exact(channel_count, lane_count, tmp_path):
    weights = np.array([[1], [-1]]).repeat(channel_count, axis=1)
    filters = build_filters(weights, [0, 255 * channel_count], (channel_count - 1).bit_length(), 255)
    network = build_checksum_network(build_image_encoding((2, 10, channel_count), 0), [Conv2d(filters, 1, 1, 2)], 10)
    images, program = generate_images(network.encoding, 200), build_random_program(network, lane_count)
    assert program.image.driver.layouts[0].input.lane_count == lane_count
    assert_program_is_exact(network, program, images, tmp_path)


@pytest.mark.parametrize(
    ("shape", "geometries"),
    [
        ((40, 50, 3), [(4, 2, 1), (3, 2, 1), (3, 1, 2)]),
        ((9, 4), [(1, 1, 1), (4, 1, 1)]),
        ((30, 33), [(2, 3, 1), (1, 2, 1), (5, 1, 1)]),
        ((5, 5), [(1, 1, 1), (5, 1, 1)]),
        ((1, 1), [(1, 8, 1)]),
    ],
)
def test_extreme_shapes_are_exact(shape, geometries, tmp_path):
    network = generate_trained_image_shape([(geometry, 5, 12, 7) for geometry in geometries], [(10, 200)], shape)
    images = generate_images(network.encoding, 20)
    assert_program_is_exact(network, build_random_program(network, 1), images, tmp_path, (*STRICT, *SANITIZERS))


@pytest.mark.parametrize("seed", range(3))
def test_wide_dense_activations_are_exact(seed, tmp_path):
    network = generate_trained_image_shape(STRIDED_LAYERS, [(6, 30), (10, 4)])
    hidden = replace(network.layers[0], requantize=Requantize.from_activation([0] * 6, Clamp(-300, 300)))
    network = replace(network, layers=(hidden, network.layers[1]))
    program = build_random_program(network, seed)
    assert program.types.activation == "int16"
    assert_program_is_exact(network, program, generate_images(network.encoding, 20), tmp_path)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_image_code_compiles_as_cpp(compiler, tmp_path):
    generate_trained_image_shape(POOLED_LAYERS, [(10, 20)]).export(tmp_path)
    command = [require_executable(compiler, "g++ clang"), "-x", "c++", "-std=c++20", "-fsyntax-only", *STRICT]
    assert not run_tool([*command, "model.c"], tmp_path).stderr


@pytest.mark.parametrize(("chip", "family"), TOOLCHAINS)
def test_chip_is_exact_and_within_tight_bounds(chip, family):
    index = TOOLCHAINS.index((chip, family))
    budget = Budget(chip, flash=2**16 if index % 3 < 2 else None, ram=2048)
    network = generate_trained_image_shape(
        (STRIDED_LAYERS, POOLED_LAYERS)[index % 2], [(12, 30), (10, 8)], budget=budget
    )
    result = verify_c(network, generate_images(network.encoding, 4), chip, family)
    bounds = estimate_max_resources(select_program(network), chip, family)
    assert not result.failures
    assert result.metrics["flash"] <= bounds["flash"] <= 1.25 * result.metrics["flash"]
    # The stack of clang's straight-line code varies more, so its bound has a larger margin.
    assert result.metrics["ram"] <= bounds["ram"] <= result.metrics["ram"] + (150 if family == "gcc" else 200)
    worst_count = result.metrics["worst_cycles" if chip == "avr" else "worst_instructions"]
    assert worst_count <= bounds["instructions"] <= 1.3 * worst_count


@pytest.mark.parametrize(("chip", "constant_time"), [("avr", False), ("cortex-m0", True)])
def test_straight_code_for_every_layer_is_exact_and_within_bounds(chip, constant_time):
    network = generate_trained_image_shape([((4, 2, 1), 6, 10, 7), ((3, 2, 1), 8, 24, 31)], [(12, 30), (10, 8)])
    options = {"kernel": "straight", "constant_time": constant_time}
    result = verify_c(network, generate_images(network.encoding, 2), chip, "gcc", **options)
    program = select_program(network, chip, **options)
    bounds = estimate_max_resources(program, chip, "gcc")
    assert not result.failures
    assert {function.kind for function in program.image.accumulations} == {"accumulate_straight"}
    assert result.metrics["flash"] <= bounds["flash"]
    assert result.metrics["ram"] <= bounds["ram"]
    assert result.metrics[f"worst_{MCU_TARGETS[chip].latency_unit}"] <= bounds["instructions"]


@pytest.mark.parametrize(("chip", "seed"), [("rv32ec", 5), ("cortex-m0", 6)])
def test_constant_time_latency_is_independent_of_image(chip, seed):
    network = generate_image_network(seed, max_width=5)
    result = verify_c(network, generate_images(network.encoding, 9), chip, "gcc", constant_time=True)
    assert not result.failures
    assert result.metrics["mean_instructions"] == result.metrics["worst_instructions"]


def test_constant_time_rejects_32_bit_pixels(tmp_path):
    convolution = Conv2d(build_filters([[1]], [0], 0, 255), 1)
    network = build_checksum_network(build_image_encoding((2, 2), 9, "int32", 0, 70_000), [convolution], 4)
    with pytest.raises(NomulError, match="at most 16 bits"):
        network.export(tmp_path, constant_time=True)


def test_ram_does_not_grow_with_image_height():
    networks = [generate_trained_image_shape(POOLED_LAYERS, [(10, 20)], (height, 16)) for height in (16, 64)]
    short, tall = (estimate_resources(network, Budget(ram=1))["ram"] for network in networks)
    assert abs(tall - short) <= 16


def test_budget_trades_flash_for_instructions():
    network = generate_trained_image_shape([((4, 2, 1), 20, 10, 7), ((3, 2, 1), 48, 32, 31)], [(64, 60), (10, 40)])
    budgets = Budget(flash=9000, instructions=10**6), Budget(flash=13_844, instructions=52_000)
    small, fast = (estimate_resources(network, budget) for budget in budgets)
    assert small["flash"] <= 9000 < fast["flash"] <= 13_844
    assert fast["instructions"] <= 52_000 < small["instructions"]
    layer_costs = estimate_layer_costs(network, budgets[1])
    assert len(layer_costs) == 4
    for name in ("flash", "instructions"):
        assert 0.85 * fast[name] < sum(costs[name] for costs in layer_costs) < fast[name]
