from itertools import product

import numpy as np
import pytest
from sklearn.datasets import load_digits

import nomul
from nomul import Budget, NomulError
from nomul.cost.luts import estimate_max_luts
from nomul.errors import CheckFailedError
from nomul.ir import ClassificationHead, InputSchema, InputSpec, RegressionHead, RegressionTarget, reference
from nomul.training import families, lut_budget
from nomul.training.truth_tables import selection
from nomul.training.truth_tables.ensemble import TableEnsemble
from nomul.training.truth_tables.problem import Problem
from nomul.training.truth_tables.thresholds import Thresholds

BITS = InputSchema(tuple(InputSpec(f"x{index}", 0, 1, 0, 0) for index in range(7)), "uint8")
HEADS = {
    "regression": RegressionHead((RegressionTarget("a", 2.0, 5.0), RegressionTarget("b", 0.5, -1.0))),
    "two classes": ClassificationHead("label", (0, 1)),
    "three classes": ClassificationHead("label", (0, 1, 2)),
}


@pytest.fixture
def no_synthesis(monkeypatch):
    monkeypatch.setattr(lut_budget, "has_synthesis_tools", lambda chip: False)


def generate_checkerboard(row_count, seed=0):
    rows = np.random.default_rng(seed).integers(256, size=(row_count, 4), dtype=np.uint8)
    return rows, (rows[:, 0] // 64 + rows[:, 1] // 128) % 2


def generate_surface(row_count, seed=0):
    rows = np.random.default_rng(seed).uniform(-1, 1, (row_count, 3)).round(2)
    return rows, 40 + 10 * np.sin(2 * rows[:, 0]) + 5 * rows[:, 1] * rows[:, 2]


def test_levels_count_the_features_of_each_group():
    rng = np.random.default_rng(0)
    specs = (
        InputSpec("gaps", -50, 900, -(2**15), 300),
        InputSpec("motor", -1, 2, -1, -1, categories=("a", "b", "c")),
        InputSpec("constant", 7, 7, 7, 7),
    )
    inputs = np.column_stack([rng.integers(-80, 1000, 500), rng.integers(-1, 3, 500), np.full(500, 7)])
    inputs[::9, 0] = -(2**15)
    thresholds = Thresholds.from_inputs(schema := InputSchema(specs, "int16"), inputs)
    features = nomul.ir.Encoding.from_schema(schema, thresholds.features).compute_features(inputs)
    expected = np.add.reduceat(features, thresholds.group_starts[:-1], axis=1)
    assert np.array_equal(thresholds.compute_levels(inputs).T, expected)
    assert (len(expected.T), features.min(axis=0).max(), features.max(axis=0).min()) == (6, 0, 1)


def test_a_single_input_gets_fine_thresholds():
    schema = InputSchema((InputSpec("x", 0, 9999, 0, 0),), "int16")
    thresholds = Thresholds.from_inputs(schema, np.random.default_rng(0).permutation(10_000)[:, None])
    assert np.diff([0, *(feature.stop for feature in thresholds.features), 9999]).max() <= 128
    assert thresholds.compute_levels(np.array([[0], [9999]])).tolist() == [[0, len(thresholds.features)]]


def test_one_pass_makes_the_best_replacement_of_an_input():
    """The ensemble's one table has the least squared error of all tables that differ in one input."""
    rng = np.random.default_rng(1)
    inputs = rng.integers(2, size=(2000, 7), dtype=np.uint8)
    targets = (
        rng.normal(size=128)[inputs @ 2 ** np.arange(7)] / 4 + (inputs[:, 5] ^ inputs[:, 2]) / 2 + inputs[:, 2] / 4
    )
    problem = Problem.from_rows(BITS, inputs, targets[:, None], RegressionHead((RegressionTarget("y"),)))
    ensemble = TableEnsemble(problem, 4, 1, rng)
    ensemble.resize(1)
    ensemble.run_pass(10**6, 0, 0)
    for _ in range(3):
        network = ensemble.build_network()
        wiring = network.encoding.feature_table.input_index[network.truth_tables[0].input_indices[0]].tolist()
        levels = network.output.dequantize(np.array([[0], [1]]))[:, 0]
        errors = []
        for position, replacement in product(range(4), range(7)):
            addresses = inputs[:, [*wiring[:position], replacement, *wiring[position + 1 :]]] @ [1, 2, 4, 8]
            errors.append(np.min([np.bincount(addresses, (targets - level) ** 2) for level in levels], axis=0).sum())
        ensemble.run_pass(10**6, 0, 0)
        assert problem.compute_loss(ensemble.scores) == pytest.approx(min(errors) / 2 / len(inputs), rel=1e-4)


@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_network_gives_the_scores_that_training_fitted(head):
    rng = np.random.default_rng(0)
    inputs = rng.integers(2, size=(500, 7), dtype=np.uint8)
    targets = np.exp(inputs @ rng.normal(size=(7, head.score_count)))
    problem = Problem.from_rows(BITS, inputs, targets / targets.sum(axis=1, keepdims=True), head)
    ensemble = TableEnsemble(problem, 6, 0.2, rng)
    ensemble.resize(14)
    for softness in (1, 0.5, 0):
        ensemble.run_pass(300, softness, 0)
    network = ensemble.build_network()
    scores = reference.compute_scores(network, inputs)
    if network.is_classifier:
        odds = np.exp(ensemble.scores.T)
        assert np.allclose(network.output.compute_probabilities(scores), odds / odds.sum(1, keepdims=True), atol=1e-5)
    else:
        assert np.allclose(network.output.dequantize(scores), head.dequantize(ensemble.scores.T), atol=1e-5)


def test_command_trains_a_design_that_fits_after_packing(cli, trained, tmp_path):
    model_path = tmp_path / "model.nomul"
    flags = "--model-type", "lut", "--chip", "ice40", "--luts", 260, "--effort", 0.1, "--json"
    result = cli("train", trained.data, *flags, "-o", model_path).json
    assert (result["model_type"], result["truth_table_inputs"], result["score"] > 0.85) == ("lut", 4, True)
    run = cli("verify", model_path, trained.data, "--on", "verilog", "--synth", "--chip", "ice40", "--json").json
    assert 180 < run["ice40_logic_cells"] == result["synthesized_luts"] <= 260


def test_design_shrinks_until_synthesis_fits(monkeypatch):
    counts = []

    def measure_luts(network, chip):
        counts.append(round(1.3 * estimate_max_luts(network, chip)))
        return counts[-1]

    monkeypatch.setattr(lut_budget, "has_synthesis_tools", lambda chip: True)
    for module in (selection, lut_budget):
        monkeypatch.setattr(module, "measure_luts", measure_luts)
    estimator = nomul.Classifier(model_type="lut", budget=Budget("xilinx", luts=150), effort=0.1)
    estimator.fit(*generate_checkerboard(1500))
    assert counts[0] > 150 >= counts[-1] == estimator.network_.source.synthesized_luts
    assert estimator.score(*generate_checkerboard(500, seed=1)) > 0.9


@pytest.mark.usefixtures("no_synthesis")
@pytest.mark.parametrize(
    ("table_error", "fits", "expected_type"), [(0.0, True, "lut"), (1.0, True, "dense"), (0.0, False, "dense")]
)
def test_validation_selects_the_family(monkeypatch, table_error, fits, expected_type):
    def fail_training(trainer):
        raise CheckFailedError("over the budget")

    if not fits:
        monkeypatch.setattr(selection.TruthTableTrainer, "train_final", fail_training)

    def compute_error(trainer, network):
        return table_error if network.truth_tables else 0.5

    monkeypatch.setattr(families.DistillationTrainer, "compute_validation_error", compute_error)
    monkeypatch.setattr("nomul.training.gradient.budget_search._FPGA_BITS", ())
    estimator = nomul.Classifier(budget=Budget("xilinx", luts=200), effort=0.03).fit(*generate_checkerboard(1200))
    assert estimator.network_.model_type == expected_type
    assert estimate_max_luts(estimator.network_, "xilinx") <= 200


@pytest.mark.usefixtures("no_synthesis")
def test_regressor_keeps_its_scale_with_like():
    first = nomul.Regressor(model_type="lut", effort=0.1).fit(*generate_surface(1000))
    assert (first.network_.budget, first.score(*generate_surface(300, seed=1)) > 0.93) == (None, True)
    rows, targets = generate_surface(1000, seed=2)
    second = nomul.Regressor(like=first.network_, effort=0.1).fit(rows, targets + 3)
    assert (second.network_.model_type, second.network_.output) == ("lut", first.network_.output)
    assert second.score(rows, targets + 3) > 0.9
    with pytest.raises(NomulError, match="exceed the range of the previous regressor's scores"):
        nomul.Regressor(like=first.network_, effort=0.05).fit(rows, 30 * targets)
    with pytest.raises(NomulError, match="use --model-type lut as before"):
        nomul.Regressor(like=first.network_, model_type="dense").fit(rows, targets)


def test_augmented_images_train_reproducibly():
    images, labels = (load_digits().images * 15).astype(np.uint8), load_digits().target
    estimators = [nomul.Classifier(model_type="lut", augment=True, effort=0.1) for _ in range(2)]
    first, second = (estimator.fit(images[:1400], labels[:1400]) for estimator in estimators)
    assert first.network_ == second.network_
    assert first.score(images[1400:], labels[1400:]) > 0.85


@pytest.mark.parametrize(
    ("parameters", "expected_error"),
    [
        ({"window": 8}, "needs a table or images; a signal takes --model-type dense or conv"),
        ({"hidden": 8}, "needs no --hidden or --weights"),
        ({"method": "integer"}, "needs the gradient method"),
        ({"budget": Budget("avr", flash=2048)}, "needs a budget of LUTs, or none"),
        ({"budget": Budget("avr", trainable=True)}, "needs no --trainable or --constant-time"),
        ({"budget": Budget("xilinx", luts=3)}, "fits 3 LUTs on xilinx"),
    ],
)
def test_unsupported_options_are_refused(parameters, expected_error):
    with pytest.raises(NomulError, match=expected_error):
        nomul.Classifier(model_type="lut", **parameters).fit(generate_checkerboard(400)[0], np.arange(400) // 200)


def test_rare_extreme_targets_do_not_displace_the_range_of_a_score():
    rows, targets = generate_surface(4000)
    targets = np.where(np.arange(4000) < 3, 1000, targets)
    specs = tuple(InputSpec(f"x{index}", -100, 100, 0, 0) for index in range(3))
    head = RegressionHead((RegressionTarget("y"),))
    problem = Problem.from_rows(InputSchema(specs, "int8"), np.rint(100 * rows).astype(int), targets[:, None], head)
    ensemble = TableEnsemble(problem, 6, 0.5, np.random.default_rng(0))
    ensemble.resize(80)
    assert abs(ensemble.scores.mean() - 40) < 2


def test_default_size_grows_with_the_class_count():
    rows = np.random.default_rng(0).integers(320, size=(300, 2))
    labels = rows[:, 0] // 64 * 10 + rows[:, 1] // 32
    assert nomul.Classifier(model_type="lut", effort=0.05).fit(rows, labels).score(rows, labels) > 0.7
