"""Measure the cost of each trip count under each compiler at -O2, and merge the results into instruction_costs.json.

A linear program finds the smallest costs whose sum is at least every measurement, and at least every measured
increment from one more trip of a loop. The sum therefore also bounds longer loops than those measured.
Run it after changing the C templates, or with --chip after adding a chip to targets.py.
"""

import argparse
import json
from collections import defaultdict
from functools import partial
from importlib.resources import files
from itertools import chain
from pathlib import Path

import numpy as np
from calibrate import compile_model, sample_program
from latency_cases import enumerate_case_groups, enumerate_truth_table_case_groups
from latency_convolutions import measure_convolutions
from latency_runs import ITERATION_COUNTS, measure_runs, pack_runs
from latency_streams import list_stream_samples, measure_window
from longest_paths import AVR_CYCLES
from scipy import sparse
from scipy.optimize import linprog

from nomul.backends.c import render_files
from nomul.backends.c.latency import (
    BUDGET_COMPILER,
    count_frame_trips,
    format_variant_key,
    list_option_keys,
)
from nomul.backends.c.trip_counts import count_argument_trips
from nomul.targets import MCU_TARGETS

CALIBRATION_PATH = Path(files("nomul.backends.c") / "instruction_costs.json")
# The factor on the costs of options, for the combinations of options that were not measured.
OPTION_MARGIN = 1.06
ENTRY_SAMPLE_COUNT, ENTRY_MARGIN = 36, 2
# The factor on the costs of a stream's functions, whose code depends on the network's constants.
STREAM_MARGIN = 1.05
AVR_HARNESS_CYCLES = 14
"""`verify` times the call too: its arguments, its jump and the reading of the timer."""


def fit_upper_envelope(counts, measurements, bounds=(0, None)):
    """Return the costs that minimize the mean of `counts @ costs / measurements`, none of which may be below 1."""
    counts = sparse.csr_array(counts)
    result = linprog(counts.T @ (1 / np.maximum(measurements, 1)), -counts, -np.asarray(measurements), bounds=bounds)
    assert result.success, result.message
    return result.x


def round_costs(costs):
    return [round(cost) if cost == round(cost) else cost for cost in (np.ceil(100 * costs - 1e-4) / 100).tolist()]


def collect_constraints(cases, costs):
    """Return, for each function, the largest measurement for each tuple of trip counts or of their increments."""
    constraints, measured = defaultdict(dict), {}
    parts = np.split(costs.reshape(-1, len(ITERATION_COUNTS)), np.cumsum([len(case.sources) for case in cases])[:-1])
    for case, part in zip(cases, parts, strict=True):
        trips, measured[id(case)] = np.array(list(case.call.trip_counts.values())), part
        iteration = np.array([0, *trips[1:]])
        rows = [(trips, part[:, 0]), (trips + iteration, part[:, 1]), (iteration, part[:, 2] - part[:, 1])]
        if case.previous:
            increment = trips - list(case.previous.call.trip_counts.values())
            rows.append((increment, part[:, 0].max() - measured[id(case.previous)][:, 0].max()))
        for counts, values in rows:
            maxima, key = constraints[case.call.function], tuple(counts.tolist())
            maxima[key] = max(maxima.get(key, 0), float(values.max()))
    return constraints


def fit_variant_costs(trip_names, maxima):
    """Return the costs of one function. Entering a loop can be quicker than the jump around it, and cost below 0."""
    bounds = [(-9 * name.endswith("_loops"), None) for name in trip_names]
    return fit_upper_envelope(np.array(list(maxima)), list(maxima.values()), bounds)


def fit_option_costs(samples):
    """Return costs by option key, from the keys and the constraints of several variants of one function."""
    keys = sorted({key for sample_keys, _ in samples for key in sample_keys})
    blocks = [sparse.kron([np.isin(keys, names)], np.array(list(maxima), float)) for names, maxima in samples]
    costs = fit_upper_envelope(sparse.vstack(blocks), [value for _, maxima in samples for value in maxima.values()])
    return dict(zip(keys, OPTION_MARGIN * costs.reshape(len(keys), -1), strict=True))


def fit_function_costs(groups, measurements):
    costs, samples = {}, defaultdict(list)
    for (types, is_exact, cases), measured in zip(groups, measurements, strict=True):
        trip_names = {case.call.function: list(case.call.trip_counts) for case in cases}
        for function, maxima in collect_constraints(cases, measured).items():
            keys = list_option_keys(function, types)
            samples[keys[0].partition(":")[0]].append((keys, maxima, is_exact))
            if is_exact:
                costs[format_variant_key(function, types)] = fit_variant_costs(trip_names[function], maxima)
    for variants in samples.values():
        if not all(is_exact for *_, is_exact in variants):
            costs |= fit_option_costs([variant[:2] for variant in variants])
    return costs


def calibrate_functions(platforms, enumerate_groups=enumerate_case_groups):
    groups = list(enumerate_groups())
    packed = [(types, *pack_runs(cases)) for types, _, cases in groups]
    for platform in platforms:
        yield fit_function_costs(groups, [measure_runs(*platform, *group) for group in packed])


def measure_entry(chip, family, network, program):
    """Return the cost of `model_predict` itself, which has no branch."""
    image, _ = compile_model(render_files(network, "model", program), chip, family, "-O2")
    mnemonics = [item.mnemonic for item in image.instructions if item.address in image.functions["model_predict"]]
    if MCU_TARGETS[chip].architecture == "avr":
        return AVR_HARNESS_CYCLES + sum(AVR_CYCLES.get(mnemonic, 1) for mnemonic in mnemonics)
    return len(mnemonics)


def calibrate_entries(platforms):
    samples = [sample_program(seed, "small" if seed % 3 else "large") for seed in range(ENTRY_SAMPLE_COUNT)]
    arguments = [np.sum([list(count_argument_trips(c).values()) for c in p.calls], axis=0) for _, p in samples]
    counts = np.hstack([arguments, [list(count_frame_trips(program).values()) for _, program in samples]])
    for platform in platforms:
        measured = [measure_entry(*platform, *sample) + ENTRY_MARGIN for sample in samples]
        yield dict(
            zip(
                ("arguments", "frame"), np.split(fit_upper_envelope(counts, measured), [len(arguments[0])]), strict=True
            )
        )


def fit_convolution_costs(measurements):
    """Return costs by key, from the results of `measure_convolutions`. They also bound each measured increment."""
    constraints, costs = defaultdict(dict), {}
    for key, trips, measured in measurements:
        counts, maxima = np.array([list(row.values()) for row in trips]), constraints[key]
        increments = (counts[:, None] - counts).reshape(-1, counts.shape[1])
        rows, values = np.vstack([counts, increments]), np.append(measured, measured[:, None] - measured)
        is_valid = (rows >= 0).all(axis=1)
        for row, value in zip(map(tuple, rows[is_valid].tolist()), values[is_valid], strict=True):
            maxima[row] = max(maxima.get(row, 0), value)
        costs[key] = list(trips[0])
    return {key: fit_variant_costs(trip_names, constraints[key]) for key, trip_names in costs.items()}


def calibrate_convolutions(platforms):
    for platform in platforms:
        yield fit_convolution_costs(measure_convolutions(*platform))


def fit_stream_costs(chip, windows):
    """Return costs by key, from the results of `measure_window` for each network."""
    samples, costs = defaultdict(list), {}
    for key, counts, measured in chain.from_iterable(windows):
        samples[key].append((list(counts.values()), measured))
    for key, rows in samples.items():
        counts, measured = map(np.array, zip(*rows, strict=True))
        costs[key] = STREAM_MARGIN * fit_upper_envelope(counts, measured)
        # The first count of `push` is its calls.
        costs[key][0] += AVR_HARNESS_CYCLES * (key.startswith("push") and MCU_TARGETS[chip].architecture == "avr")
    return costs


def calibrate_streams(platforms):
    samples = list_stream_samples()
    for chip, family in platforms:
        yield fit_stream_costs(chip, [measure_window(chip, family, *sample) for sample in samples])


STREAM_STEPS = {"convolutions": calibrate_convolutions, "streams": calibrate_streams}
STEPS = {
    "functions": calibrate_functions,
    "truth-tables": partial(calibrate_functions, enumerate_groups=enumerate_truth_table_case_groups),
    "entries": calibrate_entries,
} | STREAM_STEPS


def save_costs(platform, costs):
    """Merge `costs` into the file, which has one line for each key."""
    calibration = json.loads(CALIBRATION_PATH.read_text())
    for key, values in costs.items():
        calibration.setdefault(key, {})[" ".join(platform)] = round_costs(values)
    lines = (f"{json.dumps(key)}: {json.dumps(row, separators=(',', ':'))}" for key, row in sorted(calibration.items()))
    CALIBRATION_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chip", action="append", choices=MCU_TARGETS, help="a chip to measure; may be repeated")
    parser.add_argument("--only", choices=STEPS, help="measure only this part, and keep the other results")
    arguments = parser.parse_args()
    platforms = [(chip, family) for chip in arguments.chip or MCU_TARGETS for family in MCU_TARGETS[chip].compilers]
    for step in [arguments.only] if arguments.only else STEPS:
        step_platforms = [pair for pair in platforms if step not in STREAM_STEPS or pair[1] == BUDGET_COMPILER]
        for platform, costs in zip(step_platforms, STEPS[step](step_platforms), strict=True):
            save_costs(platform, costs)
            print(*platform, step, flush=True)


if __name__ == "__main__":
    main()
