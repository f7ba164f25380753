import numpy as np
import pytest
from msgspec.structs import replace
from random_signal_networks import generate_signal_network
from verilog_lint import assert_lint_is_silent

from nomul import Model, NomulError
from nomul.backends.rtl.design import plan_design
from nomul.cost.luts import estimate_max_luts
from nomul.ir import Backbone, Clamp, Conv1d, Dense, Pool1d, Requantize, SignalFormat
from nomul.ir.test_vectors import generate_stream
from nomul.verification.simulation import run_testbench
from nomul.verification.verify import verify_verilog


def build_probe_network(window, step, bin_size, kernels=()):
    """Return a network whose scores are the sum and the maximum of each bin, so that no timing error is hidden.

    Each of `kernels`, (kernel_size, stride, dilation), is a convolution that subtracts its last tap from its first.
    """
    convolutions, length = [], window
    requantize = Requantize.from_activation([0, 0], Clamp(-(2**15), 2**15 - 1))
    for kernel_size, stride, dilation in kernels:
        weights = np.kron(np.eye(kernel_size)[0] - np.eye(kernel_size)[-1] * (kernel_size > 1), np.eye(2))
        convolutions.append(Conv1d(Dense(weights, [0, 0], requantize), kernel_size, stride, dilation))
        length = (length - convolutions[-1].span) // stride + 1
    score_count = length // bin_size * 2
    dense = Model.from_arrays([np.eye(score_count)], [np.zeros(score_count)])
    encoding = Model.from_arrays([np.eye(2)], [np.zeros(2)], input_range=(0, 63)).encoding
    encoding = replace(encoding, declared_range=(0, 63), signal=SignalFormat(window, step))
    backbone = Backbone(tuple(convolutions), Pool1d(bin_size, [0, 0], requantize, max_channel_count=1))
    return replace(dense, encoding=encoding, backbone=backbone)


def simulate_noise(network, directory, window_count=12, **options):
    """Export a testbench for uniform noise, and return the path of the design."""
    sample_count = network.signal.window + (window_count - 1) * network.signal.step
    stream = np.random.default_rng(0).integers(0, 64, (sample_count, 2))
    design_path = network.export(directory, to="verilog", vectors=[stream, stream[::-1]], **options)[0]
    result = run_testbench(directory, "icarus", 0)
    assert (result.failures, len(result.outputs)) == ((), 2 * window_count)
    return design_path


@pytest.mark.parametrize("seed", range(12))
def test_random_signal_network_equals_reference_and_passes_lint(seed, tmp_path):
    network = generate_signal_network(seed + 1, max_width=4)
    options = {"stages": [None, 1, 3, 40][seed // 2 % 4], "axi": seed % 3 == 0, "input_bits": 32 if seed == 5 else None}
    window, step = network.signal.window, network.signal.step
    recordings = [generate_stream(network.encoding, length, seed) for length in (window + 2 * step, window - 1, window)]
    result = verify_verilog(network, recordings, simulator="icarus", **options)
    assert (result.failures, result.rows) == ([], 4)
    network.export(tmp_path, "net", "verilog", **options)
    assert_lint_is_silent(tmp_path, "net_axis.v" if options["axi"] else "net.v")


@pytest.mark.parametrize("seed", range(40))
def test_bins_align_for_any_window_step_and_stride(seed, tmp_path):
    rng = np.random.default_rng(seed)
    kernels = rng.integers(1, 4, (seed % 3, 3)).tolist()
    bin_size, bin_count = rng.integers(1, (8, 5)).tolist()
    window, total_stride = bin_size * bin_count + int(rng.integers(bin_size)), 1
    for kernel_size, stride, dilation in reversed(kernels):
        window = (window - 1) * stride + (kernel_size - 1) * dilation + 1 + int(rng.integers(stride))
        total_stride *= stride
    overlapping_step = total_stride * int(rng.integers(1, window // total_stride // 2 + 2))
    step = overlapping_step if seed % 4 else window + int(rng.integers(4))
    network = build_probe_network(window, step, bin_size, kernels)
    simulate_noise(network, tmp_path, stages=[None, 1, 2, 7, 30][seed % 5], axi=True)


@pytest.mark.parametrize(
    ("window", "step", "bin_size", "kernels"),
    [(1, 1, 1, []), (3, 3, 1, [(3, 7, 1)]), (40, 1, 1, []), (300, 1, 300, []), (4200, 1, 2, [(2, 1, 4198)])],
)
def test_extreme_formats_equal_reference_and_pass_lint(window, step, bin_size, kernels, tmp_path):
    simulate_noise(build_probe_network(window, step, bin_size, kernels), tmp_path)
    assert_lint_is_silent(tmp_path, "model.v")


def test_stream_of_100000_samples_equals_reference():
    network = build_probe_network(40, 12, 8, [(3, 2, 2)])
    result = verify_verilog(network, [generate_stream(network.encoding, 100_000)], simulator="icarus")
    assert (result.failures, result.rows) == ([], 8331)


def test_overlapping_windows_share_convolutions_and_accumulators():
    adder_counts = [plan_design(build_probe_network(257, step, 256, [(2, 1, 1)]))["adders"] for step in (257, 128, 1)]
    # Two convolution adders and one accumulator, and then one adder for each doubling of the overlap.
    assert adder_counts == [3, 4, 11]


@pytest.mark.parametrize(
    ("file_name", "original", "mutation"),
    [
        ("model.v", "advance && in_valid", "advance"),
        ("model.v", "window_index <= 5'd0", "window_index <= window_index === 5'bx ? 5'd0 : window_index"),
        ("model.v", "out_ready || !out_valid", "1'b1"),
        ("model_axis.v", "is_last_pending || ", ""),
        ("model_axis.v", "s_axis_tvalid && s_axis_tlast", "s_axis_tlast"),
    ],
)
def test_testbench_fails_on_mutated_streaming_design(file_name, original, mutation, tmp_path):
    simulate_noise(build_probe_network(20, 6, 4, [(3, 2, 1)]), tmp_path, stages=3, axi=True)
    path = tmp_path / file_name
    path.write_text(path.read_text().replace(original, mutation))
    assert run_testbench(tmp_path, "icarus", 0).failures


def test_signal_network_synthesizes_within_the_lut_estimate():
    network = build_probe_network(40, 12, 8, [(3, 2, 2)])
    result = verify_verilog(network, [generate_stream(network.encoding, 40)], synth=True, chip="ice40")
    assert (result.failures, result.metrics["multiplies"], result.metrics["latches"]) == ([], 0, 0)
    assert 0.5 < result.metrics["ice40_logic_cells"] / estimate_max_luts(network, "ice40") <= 1
    assert result.metrics["megahertz"] > 12


def test_folded_architecture_is_rejected(tmp_path):
    with pytest.raises(NomulError, match="supports only the parallel architecture"):
        build_probe_network(4, 4, 4).export(tmp_path, to="verilog", arch="folded")
    assert not list(tmp_path.iterdir())
