import re

import numpy as np
import pytest
from msgspec.structs import replace
from random_signal_networks import generate_filter_bank, generate_signal_network
from verilog_lint import assert_lint_is_silent

from nomul import Model
from nomul.cost.luts import estimate_max_luts
from nomul.cost.synthesis import count_logic_cells
from nomul.ir import Backbone, Band, Clamp, FilterBank, Pool1d, Requantize, SignalFormat
from nomul.ir.band_vectors import generate_band_streams
from nomul.ir.test_vectors import generate_stream
from nomul.targets import FPGA_TARGETS
from nomul.verification import simulation
from nomul.verification.synthesis import count_cells
from nomul.verification.verify import verify_verilog

# At level 1, the last sample of a frame of 20 precedes the frame's end.
SMALL_BANK = FilterBank(20, (Band(0, 0, 2, 2), Band(1, 3, 1, 3)), 64)


def build_probe_network(bank, window, step, input_range=(-(2**15), 2**15 - 1), channel_count=1):
    """Return a network whose scores are the features of every frame, so that no error is hidden."""
    width = channel_count * len(bank.bands)
    score_count = window // bank.frame_length * width
    dense = Model.from_arrays([np.eye(score_count)], [np.zeros(score_count)])
    encoding = Model.from_arrays([np.eye(channel_count)], [np.zeros(channel_count)], input_range=input_range).encoding
    encoding = replace(encoding, declared_range=input_range, signal=SignalFormat(window, step))
    pool = Pool1d(1, [0] * width, Requantize.from_activation([0] * width, Clamp(0, 255)))
    return replace(dense, encoding=encoding, backbone=Backbone((), pool, bank))


def simulate_band_streams(network, directory, window_count=4, **options):
    """Simulate the worst-case streams of each band and a random one, and return the design's text."""
    sample_count = network.signal.window + (window_count - 1) * network.signal.step
    streams = [*generate_band_streams(network, sample_count), generate_stream(network.encoding, sample_count)]
    design_path = network.export(directory, to="verilog", vectors=streams, **options)[0]
    result = simulation.run_testbench(directory, "icarus", 0)
    assert (result.failures, len(result.outputs)) == ((), len(streams) * window_count)
    return design_path.read_text()


@pytest.mark.parametrize("seed", [1, 3, 4, 6, 9, 11])
def test_random_network_equals_reference_and_passes_lint(seed, tmp_path):
    network, has_axi = generate_signal_network(seed, max_width=4, has_frontend=True), seed % 3 == 0
    design = simulate_band_streams(network, tmp_path, 2, stages=[None, 1, 3, 40][seed % 4], axi=has_axi)
    assert re.search(r"bank\d+_band", design)
    assert ("detector" in design) == bool(network.detector)
    assert_lint_is_silent(tmp_path, "model_axis.v" if has_axi else "model.v")


@pytest.mark.parametrize("seed", range(15))
def test_features_equal_reference_for_any_window_and_step(seed, tmp_path):
    rng = np.random.default_rng(seed)
    bank = generate_filter_bank(rng)
    length = bank.frame_length
    window = int(rng.integers(1, 4)) * length + int(rng.integers(length)) * (seed % 4 > 0)
    step = [length, window, window + int(rng.integers(1, 2 * length))][seed % 3]
    network = build_probe_network(bank, window, step, channel_count=1 + seed % 2)
    simulate_band_streams(network, tmp_path, stages=[None, 1, 2, 7, 30][seed % 5], axi=True)


@pytest.mark.parametrize(
    ("bank", "input_range"),
    [
        (FilterBank(4, (Band(0, 1, 1, 0),)), (0, 1)),
        (FilterBank(5, (Band(0, 1, 2, 1),)), (0, 1)),
        (FilterBank(11, (Band(0, 15, 14, 15), Band(1, 1, 0, 1))), (-4, 3)),
        (FilterBank(8, (Band(0, 1, 1, 1),), 65_535), (0, 1)),
        (FilterBank(8, (Band(0, 1, 1, 1),), 100), (5, 5)),
        (FilterBank(300, (Band(0, 1, 1, 7), Band(5, 0, 3, 3))), (0, 65_535)),
    ],
)
def test_extreme_banks_equal_reference_and_pass_lint(bank, input_range, tmp_path):
    simulate_band_streams(build_probe_network(bank, bank.frame_length, bank.frame_length, input_range), tmp_path)
    assert_lint_is_silent(tmp_path, "model.v")


def test_registers_are_as_wide_as_their_bounds(tmp_path):
    design = simulate_band_streams(build_probe_network(SMALL_BANK, 20, 20), tmp_path)
    state_bounds, sum_bounds = SMALL_BANK.compute_bounds(65_535)
    for register, bounds in (("state1", 2 * state_bounds), ("sum_state", sum_bounds)):
        top_bits = re.findall(rf"reg \[(\d+):0\] bank0_band\d_{register};", design)
        assert [int(bit) + 1 for bit in top_bits] == [bound.bit_length() for bound in bounds.tolist()]


@pytest.mark.parametrize(
    ("pattern", "mutation"),
    [
        (r"&& level1_clear\w*", "&& 0"),
        (r"&& is_frame_start\w*", "&& 0"),
        (r"level1_enable\w* \?", "1 ?"),
        (r"advance && is_frame_end\w*", "0"),
        (r"'d64;", "'d0;"),
    ],
)
def test_testbench_fails_on_mutated_bank(pattern, mutation, tmp_path):
    design = simulate_band_streams(build_probe_network(SMALL_BANK, 43, 47), tmp_path)
    (tmp_path / "model.v").write_text(re.sub(pattern, mutation, design))
    assert simulation.run_testbench(tmp_path, "icarus", 0).failures


def test_bank_has_no_multiplier_and_synthesizes_within_the_lut_estimate(tmp_path):
    network = build_probe_network(SMALL_BANK, 20, 20, (-128, 127))
    network.export(tmp_path, to="verilog")
    metrics = count_cells(tmp_path, list(FPGA_TARGETS))
    assert (metrics["multiplies"], metrics["latches"]) == (0, 0)
    metrics["ice40_logic_cells"] = count_logic_cells(tmp_path, "ice40", FPGA_TARGETS["ice40"].device)
    for chip, target in FPGA_TARGETS.items():
        assert metrics[f"{chip}_dsps"] == 0
        assert 0.6 < metrics[f"{chip}_{target.budget_resource}"] / estimate_max_luts(network, chip) <= 1


@pytest.mark.parametrize(
    ("lengths", "expected_window_count", "expected_notes"),
    [
        ([100, 19, 81], 9, ()),
        ([40] * 20, 10, ("simulated 200 of 800 samples, from 5 of 20 recordings",)),
        ([10, 1000, 10], 10, ("simulated 200 of 1,020 samples, from 1 of 3 recordings",)),
    ],
)
def test_verification_subsamples_long_data(lengths, expected_window_count, expected_notes, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_FILTER_BANK_SAMPLES", 200)
    network = build_probe_network(SMALL_BANK, 20, 20)
    recordings = [generate_stream(network.encoding, length, seed) for seed, length in enumerate(lengths)]
    result = verify_verilog(network, recordings, simulator="icarus")
    assert (result.failures, result.rows, result.notes) == ([], expected_window_count, expected_notes)
