import numpy as np
import pytest
from random_truth_table_networks import generate_truth_table_network

from nomul import Model, NomulError
from nomul.backends.rtl.design import plan_design
from nomul.ir import (
    ClassificationHead,
    ClippedLinearFeature,
    Dense,
    Encoding,
    InputSpec,
    RegressionHead,
    RegressionTarget,
    Requantize,
    TruthTableLayer,
)
from nomul.ir.test_vectors import generate_boundary_inputs
from nomul.util.tools import require_executable, run_tool
from nomul.verification.simulation import estimate_work
from nomul.verification.verify import verify_verilog


def build_pass_through_network(encoding, fan_in, weights, head):
    """Table `t` repeats feature `t`."""
    count = len(encoding.features)
    tables = TruthTableLayer(np.repeat(np.arange(count)[:, None], fan_in, 1), np.tile([0, 1], (count, 2**fan_in // 2)))
    readout = Dense(weights, np.zeros(len(weights)), Requantize(np.zeros(len(weights))))
    return Model(encoding, (readout,), head, truth_tables=(tables,))


@pytest.mark.parametrize("seed", range(16))
def test_random_network_equals_reference_and_passes_lint(seed, tmp_path):
    network = generate_truth_table_network(seed, declared=seed % 2)
    options = {"stages": [None, None, 1, 30][seed % 4], "axi": seed % 3 == 0}
    inputs = generate_boundary_inputs(network, 30, seed)
    assert not verify_verilog(network, inputs, simulator="icarus", **options).failures
    network.export(tmp_path, "net", "verilog", **options)
    linter = require_executable("verilator", "verilator")
    assert not run_tool([linter, "--lint-only", "-Wall", "net_axis.v" if options["axi"] else "net.v"], tmp_path).stderr


@pytest.mark.parametrize("fan_in", [4, 6])
@pytest.mark.parametrize(("low", "high", "declared_range"), [(0, 900, (0, 1023)), (-300, 200, (-2048, 2047))])
def test_comparators_are_exact_at_every_threshold(fan_in, low, high, declared_range):
    thresholds = np.random.default_rng(fan_in).choice(np.arange(low + 1, high + 1), 24, replace=False)
    features = tuple(ClippedLinearFeature(0, threshold - 1, threshold) for threshold in thresholds.tolist())
    encoding = Encoding((InputSpec("x", low, high, 0, 0),), "int16", declared_range=declared_range, features=features)
    head = RegressionHead(tuple(RegressionTarget(f"y{index}") for index in range(24)))
    network = build_pass_through_network(encoding, fan_in, np.eye(24), head)
    inputs = np.concatenate([thresholds - 1, thresholds, np.linspace(*declared_range, 40, dtype=int)])[:, None]
    assert np.array_equal(network.scores(inputs), inputs >= thresholds)
    assert not verify_verilog(network, inputs, simulator="icarus").failures


@pytest.mark.parametrize("fan_in", [4, 6])
def test_population_counts_and_argmax_are_exact_up_to_full_scale(fan_in):
    sizes, rng = [1, 7, 8, 30, 31, 67], np.random.default_rng(0)
    specs = tuple(InputSpec(f"x{index}", 0, 1, 0, 0) for index in range(sum(sizes)))
    features = tuple(ClippedLinearFeature(index, 0, 1) for index in range(len(specs)))
    encoding, weights = Encoding(specs, "uint8", declared_range=(0, 1), features=features), np.eye(6).repeat(sizes, 1)
    network = build_pass_through_network(encoding, fan_in, weights, ClassificationHead("label", tuple(range(6))))
    densities = np.vstack([np.ones(6), np.eye(6), rng.random((40, 6)) ** 2])
    inputs = (rng.random((len(densities), len(specs))) < densities.repeat(sizes, 1)).astype(np.uint8)
    assert np.array_equal(network.scores(inputs), inputs @ weights.T)
    assert not verify_verilog(network, inputs, simulator="icarus").failures


def test_truth_tables_count_in_the_choice_of_a_simulator():
    network = generate_truth_table_network(0)
    design = plan_design(network)
    work_without_tables = estimate_work(design | {"network": network.dense_network}, 1000)
    assert estimate_work(design, 1000) > work_without_tables + 1000 * network.shape[1]


def test_folded_architecture_is_refused(tmp_path):
    with pytest.raises(NomulError, match="truth tables cannot be folded"):
        generate_truth_table_network(0).export(tmp_path, to="verilog", arch="folded")
