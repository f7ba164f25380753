"""Runs streaming C on the host, and compares it with the reference."""

import numpy as np
from c_flags import SANITIZERS, STRICT
from random_signal_networks import generate_stream

from nomul.backends.c import render_files
from nomul.backends.c.backbone_lowering import lower_backbone
from nomul.backends.c.selection import enumerate_dense_programs
from nomul.backends.c.stream import MAX_BLOCK_SIZE, StreamPlan
from nomul.ir.reference import compute_scores, split_stream
from nomul.util.tools import run_tool, write_files
from nomul.verification.compilers import find_compiler

# The stream is on the heap, so that AddressSanitizer sees an access past its buffers.
HARNESS = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
int main(void)
{
    FILE *samples = fopen("samples.bin", "rb");
    model_stream_t *stream = (model_stream_t *)malloc(sizeof *stream);
    model_input_t sample[MODEL_CHANNELS];
    int32_t scores[MODEL_SCORES];
    memset(stream, 0xA5, sizeof *stream);
    model_stream_init(stream);
    printf("%d", (int)sizeof *stream);
    for (long index = 0; fread(sample, sizeof sample, 1, samples); index++) {
        if (model_push(stream, sample, scores) == MODEL_PENDING) continue;
        printf(" %ld", index);
        for (int score = 0; score < MODEL_SCORES; score++) printf(" %ld", (long)scores[score]);
    }
    free(stream);
    return fclose(samples);
}
"""


def assert_stream_is_exact(network, program, sample_count, directory, flags=(*STRICT, *SANITIZERS)):
    samples, signal = generate_stream(network.encoding, sample_count), network.signal
    write_files(directory, render_files(network, "model", program) | {"main.c": HARNESS.encode()})
    samples.tofile(directory / "samples.bin")
    find_compiler("host", "gcc", "-O0").build(directory, *flags, "model.c", "main.c", "-o", "main")
    state_size, *output = map(int, run_tool([str(directory / "main")], directory).stdout.split())
    scores = compute_scores(network, split_stream(network, samples))
    expected = np.column_stack([signal.window - 1 + signal.step * np.arange(len(scores)), scores])
    assert len(expected) > 1
    assert (state_size, output) == (program.stream.state_bytes, expected.ravel().tolist())


def build_random_program(network, seed):
    """Any block sizes and either policy, including those that selection never prefers."""
    rng, backbone = np.random.default_rng(seed), lower_backbone(network)
    sizes = rng.integers(1, 1 + (MAX_BLOCK_SIZE if backbone.has_fast_path else 1), len(backbone.stages))
    programs = enumerate_dense_programs(network)
    plan = StreamPlan(backbone, tuple(sizes.tolist()), bool(rng.integers(2)))
    return programs[rng.integers(len(programs))]._replace(stream=plan)
