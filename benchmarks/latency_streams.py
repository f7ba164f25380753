"""The random signal networks on which calibrate_latency.py measures each function of a stream but the convolutions."""

import sys
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from longest_paths import bound_function_costs, create_profiler, sum_function_costs
from msgspec.structs import replace
from stream_samples import sample_stream_program

from nomul.backends.c import render_files
from nomul.backends.c.frontend import count_logarithm_steps
from nomul.backends.c.selection import enumerate_programs
from nomul.backends.c.stream_trips import count_stream_trips
from nomul.ir.filter_bank import compute_log2
from nomul.util.tools import write_files
from nomul.verification.compilers import find_compiler
from nomul.verification.image import link_image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_signal_networks import generate_signal_network

MAX_INSTRUCTIONS = 120_000
# The tests and latency_bound.py use other seeds.
FIRST_SEED = 100_000
DATA_INDEPENDENT_FUNCTIONS = ("advance", "run_stages", "slide_rows")
# The largest sample takes every shift of a feature, which on AVR is a loop.
DRIVER = """
#include "model.h"
void run_window(unsigned maximum_high, unsigned maximum_low)
{
    model_stream_t stream;
    model_input_t sample[model_CHANNELS];
    int32_t scores[model_SCORES];
    for (unsigned index = 0; index < model_CHANNELS; index++)
        ((volatile model_input_t *)sample)[index] = (model_input_t)((uint32_t)maximum_high << 16 | maximum_low);
    model_stream_init(&stream);
    while (model_push(&stream, sample, scores) == model_PENDING) {}
}
"""


def sample_varied_program(seed):
    rng = np.random.default_rng(seed)
    network = generate_signal_network(seed, 12 if seed % 5 else 60, has_frontend=seed % 3 == 0)
    # A constant signal has the floor as its envelope, which thus sets the steps of the logarithm.
    if network.frontend:
        frontend = replace(network.frontend, floor=int(2 ** rng.uniform(0, 16)))
        network = replace(network, backbone=replace(network.backbone, frontend=frontend))
    programs = enumerate_programs(network)
    return network, programs[rng.integers(len(programs))]


def list_stream_samples():
    """Return networks with programs: like those of training, and of every other kind."""
    samples = []
    for sample, sample_count in ((sample_stream_program, 20), (sample_varied_program, 160)):
        pairs = map(sample, count(FIRST_SEED))
        samples += islice((pair for pair in pairs if pair[1].instructions < MAX_INSTRUCTIONS), sample_count)
    return samples


def count_constant_stream_trips(program):
    """Return `count_stream_trips` with the steps that the logarithms take for a constant signal."""
    trips = count_stream_trips(program.stream, program.types.input, len(program.calls))
    if frontend := program.stream.backbone.frontend:
        counts = trips[f"filter_frame {frontend.dtype}"]
        counts["logarithm_steps"] = counts["bands"] * count_logarithm_steps(compute_log2(np.array(frontend.bank.floor)))
    return trips


def measure_window(chip, family, network, program):
    """Yield, for each function, its key, its trip counts and its cost on the longest path through a first window."""
    with TemporaryDirectory() as name:
        files = render_files(network, "model", program) | {"driver.c": DRIVER.encode()}
        write_files(directory := Path(name), files)
        image = link_image(directory, ["-g0", "model.c", "driver.c"], ["run_window"], chip, find_compiler(chip, family))
    maximum = int(np.iinfo(network.encoding.input_dtype).max)
    profile = create_profiler(image, chip).profile_call("run_window", divmod(maximum, 2**16))
    for key, counts in count_constant_stream_trips(program).items():
        function = key.split()[0]
        call_count = profile.counts[image.functions[f"model_{function}"].start]
        assert call_count == counts["calls"], f"{function} has {call_count} calls, expected {counts['calls']}"
        if function in DATA_INDEPENDENT_FUNCTIONS:
            cost = sum_function_costs(image, f"model_{function}", profile)
        else:
            cost = bound_function_costs(image, f"model_{function}", profile, chip)
        if function == "run_stages" and "model_read_field" in image.functions:
            cost += sum_function_costs(image, "model_read_field", profile)
        yield key, counts, cost
