"""Measure the C functions of random image networks, and fit the upper bounds in backends/c/image/coefficients.json.

Run it after changing the image templates, or with --chip NAME after adding a chip.
"""

import argparse
import json
import re
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from calibrate import OPTIMIZATION_LEVELS, compile_model
from image_samples import sample_image_program
from scipy.optimize import linprog

from nomul.backends.c import render_files
from nomul.targets import MCU_TARGETS
from nomul.util.tools import write_files
from nomul.verification.avr import run_on_avr
from nomul.verification.compilers import find_compiler
from nomul.verification.emulator import Emulator
from nomul.verification.results import InputVectors

COEFFICIENTS_PATH = Path(files("nomul.backends.c.image") / "coefficients.json")
SAMPLE_COUNT = 28
# The factors on the fitted bounds, for code outside the sample.
FLASH_MARGIN, INSTRUCTION_MARGIN = 1.01, 1.01
# The fewest instructions of one unit of these counts. They are correlated, so a free fit would not extrapolate.
MIN_INSTRUCTIONS = dict.fromkeys(("loads", "terms", "groups", "advances", "branches", "words", "lanes"), 1) | {
    "filters": 2,
    "copied_words": 2,
    "halved_words": 2,
    "odd_words": 2,
    "low_words": 2,
}
# The bytes, and also the cycles, with which straight-line sums save and restore AVR's registers.
AVR_PROLOGUE_COST = 100
AVR_TIMER = """
#include <avr/io.h>
static uint32_t cycles[model_SCORES];
#define TIME(index, call) do { uint16_t start = TCNT1; call; cycles[index] += (uint16_t)(TCNT1 - start); } while (0)
"""


def name_functions(plan):
    """Return the functions of `plan`, by C name."""
    layers = enumerate(plan.layer_functions, 1)
    functions = {f"model_{function.stem}_{number}": function for number, layer in layers for function in layer}
    return functions | {f"model_{function.stem}": function for function in (plan.start, plan.driver)}


def render_convolutions(network, program):
    """Return the sources of `program` without the calls of its dense layers."""
    sources = render_files(network, "model", program)
    text = re.sub(r"    cursor = model_\w+\(cursor.*\n", "", sources["model.c"].decode())
    return sources | {"model.c": re.sub(r"return model_\w+\(cursor.*", "return 0;", text).encode()}


def count_instructions(image, chip, pixels, names):
    """Return the instructions of each function in `names`, as the difference that not counting them makes."""
    counts = []
    for name in (None, *names):
        emulator = Emulator(image, chip, name)
        address = emulator.allocate(pixels.nbytes)
        emulator.write(address, pixels.tobytes())
        counts.append(emulator.call("model_predict", [address, 0])[1])
    return [counts[0] - count for count in counts[1:]]


def count_avr_cycles(sources, chip, pixels, names, score_count):
    """Return the cycles of each function in `names`. The last one is the driver, which gets the remainder."""
    text = sources["model.c"].decode().replace('#include "model.h"', '#include "model.h"' + AVR_TIMER)
    for index, name in enumerate(names[:-1]):
        text = re.sub(rf"({name}\(.*\));", rf"TIME({index}, \1);", text)
    report = "for (int i = 0; i != model_SCORES; i++) scores[i] = cycles[i];\n    return 0;\n}\n\n#undef"
    text, runs = text.replace("return 0;\n}\n\n#undef", report), []
    for variant in (sources, sources | {"model.c": text.encode()}):
        with TemporaryDirectory() as directory:
            write_files(Path(directory), variant)
            vectors = InputVectors(pixels[None], score_count, 1)
            runs.append(run_on_avr(Path(directory), vectors, MCU_TARGETS[chip], find_compiler(chip)))
    cycles = runs[1].outputs[0, 1 : len(names)].tolist()
    return [*cycles, int(runs[0].metrics["worst_cycles"]) - sum(cycles)]


def measure_functions(chip, family, network, program):
    """Yield each function of `program.image` with its flash without its table, its stack and its instructions."""
    sources, functions = render_convolutions(network, program), name_functions(program.image)
    builds = [compile_model(sources, chip, family, level) for level in OPTIMIZATION_LEVELS]
    # The largest pixel takes the longest path through a clamp.
    dtype = network.encoding.input_dtype
    pixels = np.full(len(network.encoding.inputs), np.iinfo(dtype).max, dtype)
    if MCU_TARGETS[chip].architecture == "avr":
        counts = count_avr_cycles(sources, chip, pixels, list(functions), network.output.score_count)
    else:
        counts = count_instructions(builds[0][0], chip, pixels, functions)
    for (name, function), count in zip(functions.items(), counts, strict=True):
        # A function may be followed by padding to a multiple of 4 bytes.
        flash = max(len(image.functions[name]) for image, _ in builds) + 2
        yield function, flash, max(usage[name] for _, usage in builds), count


def fit_upper_bound(counts, measurements, margin, instruction_cost, min_call_cost):
    """Return the coefficients of the bound on all `measurements` that has the least total excess.

    `instruction_cost` is the least that one instruction adds to a measurement, and `min_call_cost` one call.
    """
    names, measurements = list(counts[0]), np.array(measurements, float)
    matrix = np.array([[row[name] for name in names] for row in counts], float)
    unseen = {name for name, column in zip(names, matrix.T, strict=True) if not column.any()}
    # A chip may have only five accumulators.
    assert unseen <= {"sixth_subtractions", "later_subtractions"}, f"no sample has {unseen}"
    # This weighting is between the absolute excess, which ignores small samples, and the relative one.
    objective = (matrix / np.sqrt(measurements)[:, None]).sum(axis=0)
    minima = {name: instruction_cost * count for name, count in MIN_INSTRUCTIONS.items()} | {"calls": min_call_cost}
    bounds = [(minima.get(name, 0), None) for name in names]
    solution = linprog(objective, -matrix, -measurements, bounds=bounds).x
    return dict(zip(names, (np.ceil(solution * margin * 100) / 100 + 0).tolist(), strict=True))


def fit_models(measurements, target):
    """Return the entry of coefficients.json for `measurements`, which `measure_functions` yields."""
    samples, models = defaultdict(list), {}
    for function, *values in measurements:
        samples[function.kind].append((function.count_code(), function.count_work(), *values))
    for kind, rows in sorted(samples.items()):
        code_counts, work_counts, flash, stack, instructions = zip(*rows, strict=True)
        min_call_cost = AVR_PROLOGUE_COST * (target.architecture == "avr" and kind == "accumulate_straight")
        models[kind] = {
            "flash": fit_upper_bound(code_counts, flash, FLASH_MARGIN, 2, min_call_cost),
            "stack": max(stack),
            "instructions": fit_upper_bound(work_counts, instructions, INSTRUCTION_MARGIN, 1, min_call_cost),
        }
    return models


def write_coefficients(coefficients):
    """Write each linear model on one line."""
    text = re.sub(r"\{[^{}]*\}", lambda match: json.dumps(json.loads(match[0])), json.dumps(coefficients, indent=1))
    COEFFICIENTS_PATH.write_text(text + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chip", action="append", choices=MCU_TARGETS, help="a chip to measure; may be repeated")
    coefficients = json.loads(COEFFICIENTS_PATH.read_text())
    for chip in parser.parse_args().chip or MCU_TARGETS:
        samples = [sample_image_program(seed, chip) for seed in range(SAMPLE_COUNT)]
        for family in MCU_TARGETS[chip].compilers:
            measurements = [row for sample in samples for row in measure_functions(chip, family, *sample)]
            coefficients.setdefault(chip, {})[family] = fit_models(measurements, MCU_TARGETS[chip])
            print(f"measured {len(measurements)} functions on {chip} with {family}")
    write_coefficients(coefficients)


if __name__ == "__main__":
    main()
