"""Searches for the inputs that take a program the longest, to compare a run with its bound on instructions."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec.structs import replace
from random_image_networks import generate_image_network
from random_networks import MULTIPLIER_FREE, generate_network
from random_signal_networks import fit_requantization, generate_signal_network

from nomul import Budget, Model
from nomul.backends.c import render_files
from nomul.backends.c.selection import enumerate_programs
from nomul.ir import Clamp, ClassificationHead, ClippedLinearFeature, Dense, Encoding, InputSpec
from nomul.ir.reference import compute_dense_inputs
from nomul.ir.test_vectors import generate_boundary_inputs, generate_boundary_streams
from nomul.targets import MCU_TARGETS
from nomul.util.tools import write_files
from nomul.verification.c_build import CBuild
from nomul.verification.compilers import find_compiler
from nomul.verification.results import InputStreams, InputVectors

CHAIN_COUNT, ROUND_COUNT, BOUNDARY_ROW_COUNT = 48, 80, 16


def generate_trained_table_shape(seed):
    """Return a sparse classifier with 8-bit features and activations, as after training."""
    rng = np.random.default_rng([seed, 3])
    sizes = np.exp(rng.uniform(0.8, rng.uniform(2, 5), rng.integers(2, 5))).astype(int).tolist()
    shifts = rng.integers(-2, 5, sizes[0]).tolist() if seed % 4 else [0] * sizes[0]
    inputs = tuple(InputSpec(f"x{index}", 0, int(255 * 2.0**shift), 0, 0) for index, shift in enumerate(shifts))
    features = tuple(ClippedLinearFeature(index, 0, spec.high, shifts[index]) for index, spec in enumerate(inputs))
    encoding, layers = Encoding(inputs, "int16" if seed % 4 else "uint8", features=features), []
    values = rng.integers(256, size=(64, sizes[0]))
    for index, (in_features, out_features) in enumerate(pairwise(sizes), 2):
        weights = rng.choice([-1, 1], (out_features, in_features))
        weights *= (rng.random(weights.shape) < rng.choice([0.1, 0.3, 0.6])) | np.eye(*weights.shape, dtype=bool)
        activation = Clamp(0, 255) if index < len(sizes) else None
        layers.append(Dense(weights, *fit_requantization(rng, values @ weights.T, activation)))
        values = layers[-1].evaluate(values)
    model = Model(encoding, tuple(layers), ClassificationHead("label", tuple(range(sizes[-1]))))
    return replace(model, activation_density=(0.5,) * len(layers))


def generate_case(seed, chip):
    """Return a network and one of its programs. Of 20 seeds, 14 give a dense network, and 3 each the other kinds."""
    rng, kind = np.random.default_rng([seed, 4]), seed % 20
    if kind < 8:
        network = generate_trained_table_shape(seed)
    elif kind < 14:
        network = generate_network(seed, MULTIPLIER_FREE) if kind < 12 else generate_network(seed)
    else:
        network = generate_image_network(seed) if kind < 17 else generate_signal_network(seed, has_frontend=kind == 19)
    has_wide_pixels = network.image_convolutions and network.encoding.input_dtype == "int32"
    constant_time = not (network.multiplies or network.signal or has_wide_pixels) and rng.random() < 0.1
    programs = enumerate_programs(network, constant_time, budget=Budget(chip, instructions=1))
    # Each kernel is equally likely in the first layer.
    kernel = rng.choice(sorted({program.kernels[0] for program in programs}))
    programs = [program for program in programs if program.kernels[0] == kernel]
    return network, programs[rng.integers(len(programs))]


def sum_path_costs(values, low, high, path_costs):
    """Return each row's sum of `path_costs`, (rows, 2), over its `values` below `low` and over those above `high`."""
    return path_costs[:, 0] * (values < low).sum(axis=1) + path_costs[:, 1] * (values > high).sum(axis=1)


def estimate_variable_costs(network, program, chip, rows, path_costs):
    """Return, for each of `rows`, a rough count of the instructions that depend on the input.

    The longer side of a clamp depends on the compiler, so each row has its own guess in `path_costs`, (rows, 5): the
    extra cost of a feature below and above its range, the same for an activation, and that of a new maximum.
    """
    values, table = compute_dense_inputs(network, rows), network.encoding.feature_table
    costs = sum_path_costs(rows[:, table.input_index], table.start + 1, table.stop, path_costs)
    for layer, kernel in zip(network.inference_layers, program.kernels, strict=True):
        if kernel.startswith("scatter"):
            costs += (values != 0) @ (10 * layer.weights.any(axis=0) + 6 * np.abs(layer.weights).sum(axis=0))
        elif kernel == "multiply" and MCU_TARGETS[chip].architecture != "arm":
            costs += layer.out_features * (5 * np.frexp(values)[1] + np.bitwise_count(values)).sum(axis=1)
        requantize = layer.requantize
        accumulators = (values @ layer.weights.T.astype(float) / 2**layer.product_shift).astype(int) + layer.bias
        if requantize.is_clamped:
            limits = requantize.minimum, requantize.maximum
            costs += sum_path_costs(accumulators >> requantize.shift, *limits, path_costs[:, 2:])
        values = layer.evaluate(values)
    return costs + path_costs[:, 4] * (np.diff(np.maximum.accumulate(values, axis=1)) > 0).sum(axis=1)


def generate_donor_rows(rng, network):
    """Return boundary rows, and rows whose inputs are near either end of a feature's range, or anywhere in it."""
    table, boundary_rows = network.encoding.feature_table, generate_boundary_inputs(network, 2 * CHAIN_COUNT)
    rows, limits = np.tile(boundary_rows, (3, 1)), np.iinfo(boundary_rows.dtype)
    shape = len(rows), len(table.start)
    offsets = rng.integers(-1, 3, shape) << table.right_shift
    choices = table.start + offsets, table.stop - offsets, rng.integers(table.start, table.stop + 1, shape)
    values = np.where(table.is_indicator, table.match_code, np.choose(rng.integers(3, size=shape), choices))
    for row, row_values in zip(rows, values.clip(limits.min, limits.max), strict=True):
        order = rng.permutation(len(row_values))
        row[table.input_index[order]] = row_values[order]
    return np.vstack([boundary_rows, rows])


def search_worst_rows(network, program, chip, round_count=ROUND_COUNT):
    """Return boundary rows, and the best row of each chain of simulated annealing on `estimate_variable_costs`."""
    rng, chains = np.random.default_rng(0), np.arange(CHAIN_COUNT)
    donors = generate_donor_rows(rng, network)
    path_costs = np.column_stack([2.0 * rng.integers(-1, 2, (CHAIN_COUNT, 4)), rng.choice([-1, 2, 2], CHAIN_COUNT)])
    estimate_costs = partial(estimate_variable_costs, network, program, chip, path_costs=path_costs)
    rows = best_rows = donors[:CHAIN_COUNT]
    costs = best_costs = estimate_costs(rows)
    for temperature in np.geomspace(0.3, 0.01, round_count) * (1 + costs.std()):
        proposals = rows.copy()
        for _ in range(rng.integers(1, 3 + rows.shape[1] // 30)):
            columns = rng.integers(rows.shape[1], size=CHAIN_COUNT)
            proposals[chains, columns] = donors[rng.integers(len(donors), size=CHAIN_COUNT), columns]
        proposal_costs = estimate_costs(proposals)
        is_accepted = proposal_costs >= costs - rng.exponential(temperature, CHAIN_COUNT)
        rows, costs = np.where(is_accepted[:, None], proposals, rows), np.where(is_accepted, proposal_costs, costs)
        best_rows, best_costs = np.where((costs > best_costs)[:, None], rows, best_rows), np.maximum(costs, best_costs)
    return np.vstack([best_rows, donors[:BOUNDARY_ROW_COUNT]])


def measure_worst_run(network, program, chip, family="gcc", round_count=ROUND_COUNT):
    """Return the most instructions, or on AVR cycles, that `program` takes at -O2 on the inputs that were found."""
    unit, score_count = MCU_TARGETS[chip].latency_unit, network.output.score_count
    with TemporaryDirectory() as name:
        write_files(Path(name), render_files(network, "model", program))
        build = CBuild(Path(name), chip, find_compiler(chip, family))
        if network.signal:
            windows = [stream[: network.signal.window] for stream in generate_boundary_streams(network)]
            return max(
                map(sum, build.run_streams(InputStreams(windows, network.signal, score_count, False)).push_costs[unit])
            )
        rows = search_worst_rows(network, program, chip, round_count)
        return build.run_rows(InputVectors(rows, score_count, len(rows))).metrics[f"worst_{unit}"]
