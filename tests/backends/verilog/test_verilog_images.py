import numpy as np
import pytest
from msgspec.structs import replace
from random_image_networks import (
    build_image_encoding,
    generate_image_network,
    generate_images,
    generate_trained_image_shape,
)
from verilog_lint import assert_lint_is_silent

from nomul import Model, NomulError
from nomul.backends.rtl.design import plan_design
from nomul.cost.luts import estimate_max_luts, extract_cost_features
from nomul.cost.synthesis import count_resources, run_yosys, sum_matching_cells
from nomul.ir import Budget, Clamp, Conv2d, ConvGeometry, Dense, Requantize
from nomul.verification.simulation import run_testbench
from nomul.verification.verify import verify_verilog


def build_probe_network(shape, geometries):
    """Return a network whose scores are the last convolution's outputs, so that no timing error is hidden.

    Each convolution has two filters: the mean of its first and last inputs, and the complement of its middle input.
    """
    convolutions, (height, width, channel_count) = [], shape
    for geometry in map(ConvGeometry._make, geometries):
        taps = np.eye(geometry.kernel_size**2 * channel_count)
        requantize = Requantize.from_activation([1, 0], Clamp(0, 255))
        filters = Dense([taps[0] + taps[-1], -taps[len(taps) // 2]], [0, 255], requantize, "small")
        convolutions.append(Conv2d(filters, *geometry))
        height, width, channel_count = geometry.count_outputs(height), geometry.count_outputs(width), 2
    score_count = height * width * 2
    dense = Model.from_arrays([np.eye(score_count)], [np.zeros(score_count)])
    return replace(dense, encoding=build_image_encoding(shape, shift=0), image_convolutions=tuple(convolutions))


def simulate_images(network, directory, images=None, **options):
    """Export and run a testbench for `images`, by default uniform noise."""
    if images is None:
        images = np.random.default_rng(0).integers(0, 256, (4, len(network.encoding.inputs)))
    network.export(directory, to="verilog", vectors=images, **options)
    result = run_testbench(directory, "icarus", 0)
    assert (result.failures, len(result.outputs)) == ((), len(images))


@pytest.mark.parametrize("seed", range(10))
def test_random_image_network_equals_reference_and_passes_lint(seed, tmp_path):
    network = generate_image_network(seed, max_width=4)
    options = {"stages": [None, 1, 3, 40][seed // 2 % 4], "axi": seed % 3 == 0, "input_bits": 32 if seed == 5 else None}
    simulate_images(network, tmp_path, generate_images(network.encoding, 6, seed), **options)
    assert_lint_is_silent(tmp_path, "model_axis.v" if options["axi"] else "model.v")


@pytest.mark.parametrize("seed", range(20))
def test_patches_align_for_any_kernel_size_stride_and_pool_size(seed, tmp_path):
    rng = np.random.default_rng(seed)
    geometries, lengths = rng.integers(1, (5, 3, 3), (1 + seed % 2, 3)).tolist(), rng.integers(1, 4, 2)
    for kernel_size, stride, pool_size in reversed(geometries):
        ignored_counts = rng.integers(stride * pool_size, size=2)
        lengths = (lengths * pool_size - 1) * stride + kernel_size + ignored_counts
    network = build_probe_network((*lengths.tolist(), 1 + seed % 3), geometries)
    simulate_images(network, tmp_path, stages=[None, 1, 2, 7, 30][seed % 5], axi=True)


@pytest.mark.parametrize(
    ("shape", "geometries"),
    [
        ((1, 1, 3), [(1, 1, 1)]),
        ((1, 5, 1), [(1, 2, 1)]),
        ((5, 1, 1), [(1, 8, 1)]),
        ((2, 2, 1), [(1, 1, 2)]),
        ((17, 16, 1), [(8, 1, 8)]),
        ((2, 300, 1), [(2, 8, 1)]),
        ((4, 34, 3), [(3, 1, 1)]),
        ((6, 80, 2), [(2, 1, 2), (2, 8, 1)]),
    ],
)
def test_extreme_shapes_equal_reference_and_pass_lint(shape, geometries, tmp_path):
    simulate_images(build_probe_network(shape, geometries), tmp_path, stages=6, axi=True)
    assert_lint_is_silent(tmp_path, "model_axis.v")


@pytest.mark.parametrize(
    ("original", "mutation"),
    [
        ("advance && in_valid", "advance"),
        ("column <= 3'd0", "column <= column === 3'bx ? 3'd0 : column"),
        ("row <= 3'd0", "row <= row === 3'bx ? 3'd0 : row"),
        ("out_ready || !out_valid", "1'b1"),
    ],
)
def test_testbench_fails_on_mutated_image_design(original, mutation, tmp_path):
    simulate_images(build_probe_network((6, 7, 1), [(3, 1, 2)]), tmp_path, stages=3)
    path = tmp_path / "model.v"
    path.write_text(path.read_text().replace(original, mutation))
    assert run_testbench(tmp_path, "icarus", 0).failures


def test_adder_count_does_not_depend_on_the_image_size():
    designs = [plan_design(build_probe_network((size, size, 3), [(3, 2, 2)])) for size in (8, 40)]
    assert [(design["adders"], design["data_bits"], design["period"]) for design in designs] == [
        (1, 24, 64),
        (1, 24, 1600),
    ]


def test_short_line_buffers_map_to_as_many_shift_registers_as_estimated(tmp_path):
    network = build_probe_network((4, 20, 1), [(3, 8, 1)])
    network.export(tmp_path, to="verilog")
    cell_counts = run_yosys(tmp_path, "synth_xilinx -flatten -noiopad")
    # Two lines of eight bits.
    assert sum_matching_cells(cell_counts, "SRL.*") == extract_cost_features(network)["storage_luts"] == 16


def test_long_line_buffers_share_a_block_ram(tmp_path):
    build_probe_network((3, 60, 1), [(3, 8, 1)]).export(tmp_path, to="verilog", stages=1)
    resources = count_resources(tmp_path, "ice40")
    assert resources["block_rams"] == 1
    assert resources["flip_flops"] < 60 * 8


def test_synthesis_stays_within_the_lut_estimate_and_checks_the_budget():
    network = generate_trained_image_shape([((3, 1, 2), 2, 5, 7)], [(10, 3)], (6, 6), Budget("ice40", luts=50))
    result = verify_verilog(network, generate_images(network.encoding, 5), synth=True, chip="ice40")
    cell_count = result.metrics["ice40_logic_cells"]
    assert (result.failures, result.rows) == ([f"the design has {cell_count:,} logic cells, over the budget of 50"], 5)
    assert 0.7 < cell_count / estimate_max_luts(network, "ice40") <= 1
    assert result.metrics["samples_a_second"] == pytest.approx(1e6 * result.metrics["megahertz"] / 36)


def test_export_refuses_to_change_the_image_size(tmp_path):
    for _ in range(2):
        build_probe_network((4, 5, 1), [(4, 2, 1)]).export(tmp_path, to="verilog")
    with pytest.raises(NomulError, match=r"4 rows of 5 pixels.* to .*5 rows of 4 pixels"):
        build_probe_network((5, 4, 1), [(4, 2, 1)]).export(tmp_path, to="verilog")


def test_folded_architecture_is_rejected(tmp_path):
    with pytest.raises(NomulError, match="image convolutions supports only the parallel architecture"):
        build_probe_network((2, 2, 1), [(2, 1, 1)]).export(tmp_path, to="verilog", arch="folded")
    assert not list(tmp_path.iterdir())
