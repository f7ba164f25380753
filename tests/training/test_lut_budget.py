"""Calibrating a budget of LUTs on a trial, and shrinking a finished network to it."""

import numpy as np
import pytest
from msgspec.structs import replace
from random_image_networks import generate_images, generate_trained_image_shape
from random_signal_networks import generate_stream, generate_trained_shape

from nomul import Budget, Model, load
from nomul.cost.budget import is_within_budget
from nomul.cost.luts import estimate_max_luts
from nomul.cost.synthesis import measure_luts
from nomul.errors import CheckFailedError
from nomul.ir import SignalFormat
from nomul.ir.reference import compute_scores, split_stream
from nomul.training import ProgressReporter, lut_budget
from nomul.training.shrink import shrink_network
from nomul.util.tools import require_executable


def build_table_case():
    """The last two inputs hardly vary, so their weights matter least."""
    rows = np.random.default_rng(0).integers([0, 0, 0, 50, 80], [100, 100, 100, 52, 82], (300, 5))
    weights = [[1, -1, 0, 1, -1], [-1, 0, 1, -1, -1], [0, 1, -1, 1, 1]]
    return Model.from_arrays([weights], [[30, 130, -130]], input_range=(0, 100), classes=range(3)), rows


def build_signal_case():
    network = generate_trained_shape(2, SignalFormat(16, 16), [(3, 1, 1, 4, 16), (3, 2, 1, 4, 20)], class_count=3)
    return network, split_stream(network, generate_stream(network.encoding, 320))


def build_image_case():
    network = generate_trained_image_shape([((3, 1, 2), 3, 7, 7)], [(10, 4)], (6, 6))
    return network, generate_images(network.encoding, 20)


def stub_synthesis(monkeypatch, factor):
    """Synthesis gives `factor` times the estimate, or no count."""
    monkeypatch.setattr(lut_budget, "has_synthesis_tools", lambda chip: True)
    monkeypatch.setattr(lut_budget, "measure_luts", lambda *design: factor and int(factor * estimate_max_luts(*design)))


def test_shrinking_removes_the_least_important_weights_and_corrects_the_bias():
    network, rows = build_table_case()
    result = shrink_network(network, rows, "xilinx", 0.85 * estimate_max_luts(network, "xilinx"))
    assert result.nonzero_weight_count < network.nonzero_weight_count
    assert np.abs(compute_scores(result, rows) - compute_scores(network, rows)).max() <= 2


@pytest.mark.parametrize("build_case", [build_table_case, build_signal_case, build_image_case])
@pytest.mark.parametrize("factor", [None, 1.1])
def test_network_shrinks_to_the_measured_count_or_else_to_the_estimate(build_case, factor, monkeypatch):
    stub_synthesis(monkeypatch, factor)
    (network, rows), reporter = build_case(), ProgressReporter()
    limit = estimate_max_luts(network, "xilinx") - 5
    result = lut_budget.enforce_lut_budget(replace(network, budget=Budget("xilinx", luts=limit)), rows, reporter)
    count = int((factor or 1) * estimate_max_luts(result, "xilinx"))
    assert 0.85 * limit < count <= limit
    assert (result.source.synthesized_luts, "removed" in reporter.notes[0]) == (factor and count, True)


def test_network_that_fits_in_synthesis_is_kept_beyond_its_estimate(monkeypatch, cli, tmp_path):
    stub_synthesis(monkeypatch, 0.5)
    network, rows = build_table_case()
    count = estimate_max_luts(network, "ice40") // 2
    network = replace(network, budget=Budget("ice40", luts=count))
    lut_budget.enforce_lut_budget(network, rows, ProgressReporter()).save(tmp_path / "model")
    result = load(tmp_path / "model")
    assert (result.layers, is_within_budget(result, result.budget)) == (network.layers, True)
    assert f"{count} logic cells on ice40, as synthesized" in cli("info", tmp_path / "model").out


def test_budget_below_a_network_without_weights_is_an_error(monkeypatch):
    stub_synthesis(monkeypatch, 1)
    network, rows = build_table_case()
    with pytest.raises(CheckFailedError, match="no network fits 2 LUTs"):
        lut_budget.enforce_lut_budget(replace(network, budget=Budget("xilinx", luts=2)), rows, ProgressReporter())


@pytest.mark.parametrize(("factor", "expected_range"), [(None, (1, 1)), (0.8, (1.2, 1.25)), (1.25, (0.75, 0.8))])
def test_calibration_scales_the_limit_by_the_error_of_the_estimate(factor, expected_range, monkeypatch):
    stub_synthesis(monkeypatch, factor)
    network, _ = build_table_case()
    budget = Budget("xilinx", luts=estimate_max_luts(network, "xilinx"))
    ratio = lut_budget.calibrate_budget(budget, network, ProgressReporter()).luts / budget.luts
    assert expected_range[0] <= ratio <= expected_range[1]


def test_shrunk_network_fits_in_real_synthesis():
    for tool in ("yosys", "nextpnr-ice40"):
        require_executable(tool, tool)
    network, rows = build_table_case()
    budget = Budget("ice40", luts=measure_luts(network, "ice40") - 1)
    result = lut_budget.enforce_lut_budget(replace(network, budget=budget), rows, ProgressReporter())
    assert result.source.synthesized_luts == measure_luts(result, "ice40") <= budget.luts
