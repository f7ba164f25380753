"""The filter bank, the paired code and the detector in C, compared with the reference and the estimated costs."""

import numpy as np
import pytest
from c_flags import SANITIZERS, STRICT, TOOLCHAINS
from c_streams import assert_stream_is_exact, build_random_program
from msgspec.structs import replace
from random_signal_networks import (
    generate_keyword_network,
    generate_signal_network,
    generate_stream,
    generate_trained_shape,
)

from nomul.backends.c.footprint import estimate_max_footprint
from nomul.backends.c.selection import enumerate_programs, select_program
from nomul.backends.c.term_codes import PAIRED_CODE, encode_terms
from nomul.cost.budget import estimate_resources, estimate_window_instructions
from nomul.ir import Band, Budget, Detector, FilterBank, SignalFormat
from nomul.util.tools import run_tool
from nomul.verification.compilers import find_compiler
from nomul.verification.verify import verify_c

# The levels have odd and even lengths, and level 2 has no band.
BANK = FilterBank(62, (Band(0, 0, 5, 5), Band(0, 3, 0, 3), Band(1, 1, 2, 15), Band(3, 3, 1, 0)), 64)

DETECTOR_HARNESS = """#include <stdio.h>
#include "model.h"
int main(void)
{
    FILE *file = fopen("scores.bin", "rb");
    int32_t scores[MODEL_SCORES];
    model_detector_t detector;
    model_detector_init(&detector);
    while (fread(scores, sizeof scores, 1, file)) printf("%d ", model_detect(&detector, scores));
    return fclose(file);
}
"""


@pytest.mark.parametrize("seed", range(8))
def test_random_filter_bank_is_exact_under_sanitizers(seed, tmp_path):
    network = generate_signal_network(seed, has_frontend=True)
    assert_stream_is_exact(network, build_random_program(network, seed), 4 * network.signal.window + 100, tmp_path)


@pytest.mark.parametrize("block_size", [1, 4])
def test_paired_code_with_long_distances_and_several_chunks_is_exact(block_size, tmp_path):
    layers = [(2, 1, 1, 60, 400), (3, 2, 1, 130, 2000)]
    network = generate_trained_shape(1, SignalFormat(1000, 248), layers, frontend=BANK)
    program = next(p for p in enumerate_programs(network) if p.stream.block_sizes == (block_size, block_size))
    operands, schedule, _ = program.stream.stages[1]
    assert operands.is_paired
    assert operands.count_codes(schedule.capacity)[1] > 10
    assert not program.stream.has_one_chunk
    assert_stream_is_exact(network, program, 3000, tmp_path)


def test_convolution_without_weights_is_exact(tmp_path):
    network = generate_trained_shape(1, SignalFormat(620, 620), [(2, 1, 1, 3, 0), (2, 1, 1, 8, 40)], frontend=BANK)
    program = select_program(network)
    assert program.stream.stages[0].operands.is_paired
    assert_stream_is_exact(network, program, 1300, tmp_path)


def test_pairs_form_within_a_list_from_short_distances():
    lists, distances = np.array([0, 0, 0, 1, 1, 1, 1, 1]), np.array([15, 11, 0, 0, 12, 16, 46 + 3, 2])
    list_indices, skip_counts, codes = encode_terms(lists, distances, PAIRED_CODE)
    assert list_indices.tolist() == [0, 0, 1, 1, 1, 1]
    assert skip_counts.tolist() == [0, 0, 0, 0, 0, 1]
    assert codes.tolist() == [0xBF, 192, 192, 192 + 12, 192 + 16, 0x23]


def test_very_sparse_network_keeps_the_plain_code():
    network = generate_trained_shape(1, SignalFormat(620, 620), [(1, 1, 1, 200, 20), (4, 1, 1, 8, 40)], frontend=BANK)
    assert not select_program(network).stream.stages[0].operands.is_paired


@pytest.mark.parametrize(("chip", "family"), TOOLCHAINS)
def test_filter_bank_is_exact_on_chip_and_within_max_footprint(chip, family):
    index = TOOLCHAINS.index((chip, family))
    signal, layers = SignalFormat(248 + index % 3, 124), [(2, 1, 1, 8, 30), (2, 1 + index % 2, 1, 12, 80)]
    network = generate_trained_shape(1 + index % 2, signal, layers, frontend=BANK)
    network = replace(network, detector=Detector(3, index % 3, 1, (0, 2, 3, 5)))
    result = verify_c(network, [generate_stream(network.encoding, 400)], chip, family, "2s"[index // 2 % 2])
    bound = estimate_max_footprint(select_program(network, chip), chip, family)
    assert (result.failures, result.metrics["multiplies"]) == ([], 0)
    assert 0.75 * bound.flash <= result.metrics["flash"] <= bound.flash
    assert bound.ram - 128 <= result.metrics["ram"] <= bound.ram


def test_keyword_network_fits_budget_in_estimated_instructions():
    network = generate_keyword_network(weight_scale=1.5)
    samples = np.random.default_rng(0).integers(-300, 300, (8000, 1))
    result = verify_c(network, [samples], "rv32ec", "gcc")
    assert not result.failures
    expected_instructions = estimate_window_instructions(network, network.budget)
    assert result.metrics["instructions_per_second"] == pytest.approx(expected_instructions, rel=0.02)
    assert result.metrics["instructions_per_second"] < 3_000_000


def test_budget_assumes_a_small_program_and_export_selects_a_faster_one():
    network = generate_keyword_network()
    flash = estimate_resources(network, network.budget)["flash"]
    assert flash < network.nonzero_weight_count
    instructions = [estimate_window_instructions(network, Budget("rv32ec", limit, 1536)) for limit in (flash, 14336)]
    assert instructions[1] < instructions[0] <= 1.25 * instructions[1]


@pytest.mark.parametrize(
    ("detector", "is_overridden"),
    [(Detector(0), False), (Detector(2**31 - 1, 0, 1, (1,)), False), (Detector(2**29, 1, 3, (0, 5)), True)],
)
def test_detector_equals_reference_on_extreme_scores(detector, is_overridden, tmp_path):
    exported = replace(detector, threshold=7, refractory_count=0) if is_overridden else detector
    replace(generate_trained_shape(1, SignalFormat(4, 4), []), detector=exported).export(tmp_path)
    values, probabilities = [-(2**31), -1, 0, 2**31 - 1], [0.7, 0.1, 0.1, 0.1]
    scores = np.random.default_rng(0).choice(values, (100, 6), p=probabilities).repeat(np.arange(100) % 2 * 40 + 1, 0)
    scores.astype(np.int32).tofile(tmp_path / "scores.bin")
    (tmp_path / "main.c").write_text(DETECTOR_HARNESS)
    macros = {"THRESHOLD": detector.threshold, "REFRACTORY_COUNT": detector.refractory_count} if is_overridden else {}
    flags = [f"-Dmodel_DETECTOR_{name}={value}" for name, value in macros.items()]
    find_compiler("host", "gcc", "-O0").build(tmp_path, *STRICT, *SANITIZERS, *flags, "model.c", "main.c", "-o", "main")
    expected = detector.evaluate(scores)
    assert len(set(expected)) > 3
    assert list(map(int, run_tool([str(tmp_path / "main")], tmp_path).stdout.split())) == expected.tolist()
