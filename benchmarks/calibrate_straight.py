"""Fit the cost models of the straight-line kernel to compiled random networks, and write coefficients.json.

Run it after changing backends/c/straight or its templates, or with --chip after adding a chip.
"""

import argparse
import json
import math
import re
from importlib.resources import files
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from calibrate import OPTIMIZATION_LEVELS, compile_model
from calibrate_latency import AVR_CYCLES, AVR_HARNESS_CYCLES
from joblib import Parallel, delayed
from scipy.optimize import nnls

from nomul import Budget, Model, ir
from nomul.backends.c import render_files
from nomul.backends.c.selection import enumerate_programs
from nomul.targets import MCU_TARGETS

COEFFICIENTS_PATH = Path(files("nomul.backends.c.straight") / "coefficients.json")
# The budget of instructions holds for gcc, whose models must therefore be the tightest.
SAMPLE_COUNTS = {"gcc": 104, "clang": 56, "zig": 56}
_MARGINS = {"instructions": 3, "flash": 24, "stack": 4}
_RESERVES = {"instructions": 0.01, "flash": 0.02}
_FRAME_REGRESSORS = "register", "function", "frame", "large frame"
_SURCHARGES = "three operands", "far slot", "comparison", "argmax", "last argmax"
_BRANCH = re.compile(r"(c\.)?(b(eq|ne|lt|ge|gt|le|hs|lo|hi|ls|mi|pl|v[sc])[uz]?(\.w)?|cbn?z)|br(?!eak)..")
_JUMP = re.compile(r"(c\.)?(j|jal)|b(\.w)?|bl|r?jmp")


def sample_encoding(rng, input_count, is_narrow):
    """Return features like those of a trained table, of an image, or of a file with missing values and categories."""
    dtype = str(rng.choice(["uint8", "int8", "int16", "int16", *["uint16", "int32", "int32"] * (not is_narrow)]))
    limits, inputs, features = np.iinfo(dtype), [], []
    is_identity, has_matches, is_aligned = rng.random(3) < (0.5 * (dtype == "uint8"), 0.25, 0.5)
    for index in range(input_count):
        high = 255 if is_identity else min(limits.max // 2, int(2 ** rng.uniform(3, limits.bits - 1)))
        low = -high if limits.min and rng.random() < 0.5 else 0
        has_sentinel = has_matches and limits.min and rng.random() < 0.5
        inputs.append(ir.InputSpec(f"x{index}", low, high, limits.min if has_sentinel else high // 2, high // 2))
        features += [ir.IndicatorFeature(index, high, 128)] * bool(has_matches and rng.random() < 0.5)
        for piece in range(1 if is_identity else rng.integers(1, 3)):
            start, stop = sorted(rng.choice(high - low, 2, replace=False) + low) if piece else (low, high)
            shift = max(-7 * (not is_aligned), int(stop - start).bit_length() - 8)
            start = max(low, start >> shift << shift) if is_aligned else start
            features.append(ir.ClippedLinearFeature(index, int(start), int(stop), shift))
    return ir.Encoding(tuple(inputs), dtype, features=tuple(features))


def sample_network(seed, is_narrow):
    """Return a random sparse network. With `is_narrow`, most have sums of 16 bits."""
    rng = np.random.default_rng(seed)
    scale = 2 ** rng.uniform(1.5, 5.7)
    encoding = sample_encoding(rng, max(1, int(scale * 2 ** rng.uniform(-1, 1))), is_narrow)
    is_classifier, limit = rng.random() < 0.7, 3 if rng.random() < 0.25 else 1
    score_count = int(rng.choice([2, 2, 3, 7, 10, 20] if is_classifier else [1, 1, 3]))
    sizes = [len(encoding.features), *(1 + scale * rng.random(rng.integers(3))).astype(int), score_count]
    maximum, layers = int(rng.choice([15, 255, 255] if is_narrow else [100, 255, 255, 65535, 65535])), []
    for index, (input_count, neuron_count) in enumerate(pairwise(sizes), 2):
        shape, density = (neuron_count, input_count), min(0.8, rng.uniform(2, 16) / input_count)
        weights = rng.choice([-1, 1], shape) * rng.integers(1, limit + 1, shape) * (rng.random(shape) < density)
        bias = rng.normal(0, 2 ** rng.uniform(5, 11.5), neuron_count).round()
        requantize = ir.Requantize(rng.integers(0, 4, neuron_count), 0, np.array(maximum))
        requantize = requantize if index < len(sizes) else ir.Requantize(np.zeros(neuron_count))
        layers.append(ir.Dense(weights, bias, requantize, "small"))
    head = ir.RegressionHead(tuple(ir.RegressionTarget(f"y{index}", 1.0, 0.0) for index in range(score_count)))
    head = ir.ClassificationHead("y", tuple(map(str, range(score_count)))) if is_classifier else head
    return Model(encoding, tuple(layers), head)


def measure_longest_path(instructions, architecture):
    """Return the most instructions, or on AVR cycles, on any path through a function that has no loop."""
    indices, lengths = {instruction.address: index for index, instruction in enumerate(instructions)}, {}

    def list_successors(index):
        """Return the cost of each way to continue, and the next index, which is None after a return."""
        address, _, mnemonic, operands = instructions[index]
        is_avr = architecture == "avr"
        cost = (AVR_CYCLES | {"rjmp": 2}).get(mnemonic, 1) if is_avr else 1
        if re.fullmatch(r"(c\.)?(ret|jr|bx)", mnemonic) or re.search(r"^pc|pc}", operands):
            return [(cost, None)]
        if mnemonic in ("sbrc", "sbrs", "cpse"):
            return [(1, index + 1), (1 + instructions[index + 1].size // 2, index + 2)]
        if not (_BRANCH.fullmatch(mnemonic) or _JUMP.fullmatch(mnemonic)):
            return [(cost, index + 1)]
        target = int(re.findall(r"-?(?:0x[0-9a-f]+|\d+)", operands.split("<")[0])[-1], 0)
        target = indices[target + address * (architecture == "riscv")]
        return [(cost, target)] if _JUMP.fullmatch(mnemonic) else [(1, index + 1), (1 + is_avr, target)]

    stack = [0]
    while stack:
        assert len(stack) <= 2 * len(instructions), "the function has a loop"
        successors = list_successors(stack[-1])
        if pending := [index for _, index in successors if index is not None and index not in lengths]:
            stack += pending
        else:
            lengths[stack.pop()] = max(cost + lengths.get(index, 0) for cost, index in successors)
    return lengths[0]


def measure_sample(chip, family, seed):
    """Return the register dtype, the counts and the measured costs of each straight-line function of one program."""
    target = MCU_TARGETS[chip]
    network = sample_network(seed, target.architecture == "avr" and seed % 2 == 0)
    programs = enumerate_programs(network, kernel="straight", budget=Budget(chip), max_code_flash=math.inf)
    program = programs[0 if seed % 8 == 7 else -2 if seed % 8 == 6 else -1]
    sources = render_files(network, "model", program)
    builds, results = [compile_model(sources, chip, family, level) for level in OPTIMIZATION_LEVELS], []
    names = [name for name in builds[0][0].functions if re.search("straight|run_layers", name)] or ["model_predict"]
    for name, code in zip(sorted(names), (call.code for call in program.calls if call.code), strict=True):
        image = builds[0][0]
        instructions = [item for item in image.instructions if item.address in image.functions[name]]
        # No value passes both bounds of a clamp, so the longest path has an assignment too many where clamps branch.
        is_branchless = any(item.mnemonic.startswith(("it", "usat")) for item in instructions)
        infeasible_count = 0 if is_branchless else code.counts["clamp"] + code.counts["saturation"]
        call_cost = AVR_HARNESS_CYCLES * (target.architecture == "avr")
        costs = {
            "instructions": measure_longest_path(instructions, target.architecture) - infeasible_count + call_cost,
            "flash": max(
                len(image.content if program.standalone_code else image.functions[name]) for image, _ in builds
            ),
            "stack": max(usage[name] for _, usage in builds) - code.slot_bytes,
        }
        results.append((code.task.register_dtype, code.counts, costs))
    return results


def fit_coefficients(counts, costs, minimums):
    """Return the coefficients of at least `minimums` with the least squared error, relative to all but small costs."""
    weights = 1 / (costs + 30)
    return minimums + nnls(counts * weights[:, None], (costs - counts @ minimums) * weights)[0]


def fit_model(samples, resource, word_count):
    """The factor and the margin cover every sample, with a reserve for other programs."""
    names = sorted({name for counts, _ in samples for name in +counts})
    names = [name for name in names if resource != "stack" or name.startswith(_FRAME_REGRESSORS)]
    counts = np.array([[sample_counts[name] for name in names] for sample_counts, _ in samples], float)
    costs = np.array([max(sample_costs[resource], 1) for _, sample_costs in samples], float)
    # An operation takes at least one instruction of two bytes for each machine word of its value.
    is_operation = np.array([not name.startswith(_FRAME_REGRESSORS + _SURCHARGES) for name in names])
    minimums = is_operation * word_count * (2.0 if resource == "flash" else 1.0)
    coefficients = fit_coefficients(counts, costs, minimums).round(2)
    estimates = counts @ coefficients
    margin, factor = _MARGINS[resource], 1
    if resource == "stack":
        margin += int(np.ceil((costs - estimates).max()))
    else:
        # With few samples for each coefficient, other programs are farther from the fit than the samples are.
        reserve = _RESERVES[resource] * max(1, 2.5 * len(names) / len(samples)) ** 2
        factor = round(max(1, ((costs - margin) / estimates).max()) + reserve, 3)
    excess = np.median((estimates * factor + margin) / costs - 1)
    print(f" {resource}: factor {factor}, margin {margin}, median excess {excess:.1%}")
    model = {"factor": factor, "margin": margin, "default": max(coefficients) * (resource != "stack")}
    return model | {"coefficients": dict(zip(names, coefficients.tolist(), strict=True))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chip", action="append", choices=MCU_TARGETS, help="a chip to measure; may be repeated")
    calibration = json.loads(COEFFICIENTS_PATH.read_text())
    for chip in parser.parse_args().chip or MCU_TARGETS:
        for family in MCU_TARGETS[chip].compilers:
            groups = Parallel(-1)(delayed(measure_sample)(chip, family, seed) for seed in range(SAMPLE_COUNTS[family]))
            calibration.setdefault(chip, {}).update(fit_models(chip, family, [item for g in groups for item in g]))
    write_calibration(calibration)


def fit_models(chip, family, results):
    models = {}
    for dtype, resource in product(sorted({dtype for dtype, *_ in results}), ("instructions", "flash", "stack")):
        print(chip, family, dtype, end="")
        word_count = np.dtype(dtype).itemsize if MCU_TARGETS[chip].architecture == "avr" else 1
        samples = [(counts, costs) for other_dtype, counts, costs in results if other_dtype == dtype]
        models.setdefault(f"{family} {dtype}", {})[resource] = fit_model(samples, resource, word_count)
    return models


def write_calibration(calibration):
    """Each model's coefficients are written on one line."""
    text = re.sub(r"\{[^{}]*\}", lambda match: json.dumps(json.loads(match[0])), json.dumps(calibration, indent=1))
    COEFFICIENTS_PATH.write_text(text + "\n")


if __name__ == "__main__":
    main()
