import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import nomul

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the random batches and validation rows",
}


@parametrize_with_checks(
    [nomul.Classifier(16, effort=0.1), nomul.Regressor(16, effort=0.1)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_classifier_fits_frame_with_text_and_missing_values(machines, tmp_path):
    rows, labels = machines.drop(columns="state"), machines.state
    model = nomul.Classifier(effort=0.3).fit(rows[:450], labels[:450])
    assert model.score(rows[450:], labels[450:]) > 0.92
    assert model.predict_proba(rows).max(axis=1).mean() == pytest.approx(model.score(rows, labels), abs=0.06)
    model.network_.save(tmp_path / "model.nomul")
    shuffled = pl.DataFrame(machines[machines.columns[::-1]].to_dict("list"))
    assert (nomul.load(tmp_path / "model.nomul").predict(shuffled) == model.predict(rows)).all()


def test_sample_and_class_weights_decide_contradictory_rows():
    rows, labels = np.tile([[0], [1]], (100, 1)), np.repeat(["a", "b"], 100)
    parameters = {"hidden": 16, "effort": 0.1}
    assert set(nomul.Classifier(**parameters).fit(rows, labels, np.repeat([1, 9], 100)).predict(rows)) == {"b"}
    assert set(nomul.Classifier(**parameters, class_weight={"a": 9, "b": 1}).fit(rows, labels).predict(rows)) == {"a"}


def test_classifier_learns_rare_class():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2], [1990, 1990, 20]))
    rows = rng.normal(0, 1, (4000, 3)) + 5 * np.eye(3)[labels]
    predictions = nomul.Classifier(effort=0.3).fit(rows[:2000], labels[:2000]).predict(rows[2000:])
    assert (predictions[labels[2000:] == 2] == 2).mean() >= 0.8


def test_regressor_resolves_skewed_column_with_outliers():
    rng = np.random.default_rng(0)
    rows = rng.lognormal(0, 2, (2000, 1))
    targets = np.log(rows[:, 0])
    rows[:3] = 1e12
    assert nomul.Regressor(effort=0.3).fit(rows[:1500], targets[:1500]).score(rows[1500:], targets[1500:]) > 0.97


def test_partial_fit_rejects_class_weight_and_changed_classes():
    rows, labels = np.arange(20.0)[:, None], np.repeat(["clear", "frost"], 10)
    with pytest.raises(ValueError, match="class_weight"):
        nomul.Classifier(method="integer", class_weight={"frost": 100, "clear": 1}).partial_fit(rows, labels)
    estimator = nomul.Classifier(method="integer").partial_fit(rows, labels, classes=["clear", "frost"])
    estimator.partial_fit(rows, labels, classes=["frost", "clear"])
    with pytest.raises(ValueError, match="differs from the earlier classes"):
        estimator.partial_fit(rows, labels, classes=["a", "b", "c"])


@pytest.mark.parametrize("classes", [["clear", "walk "], ["walk", "walk "], ["a  b", "e\u0301"]])
def test_learner_accepts_labels_verbatim_as_fit_does(classes):
    rows, indices = np.arange(40.0)[:, None], np.repeat([0, 1], 20)
    parameters = {"method": "integer", "effort": 0.1}
    by_label = nomul.Classifier(**parameters).fit(rows, np.array(classes)[indices]).network_
    by_index = nomul.Classifier(**parameters).fit(rows, indices).network_
    actual = nomul.Learner(by_label).learn(rows, np.array(classes)[indices]).model
    assert actual.layers == nomul.Learner(by_index).learn(rows, indices).model.layers != by_label.layers


def test_forked_child_gets_an_error_instead_of_hanging():
    script = """
import os, signal, nomul
fit = lambda: nomul.Classifier(16, effort=0.01).fit([[0], [1]] * 10, [0, 1] * 10)
model = nomul.Classifier(16, effort=0.01).fit([["a"], ["b"]] * 10, [0, 1] * 10)
if os.fork():
    os.wait()
else:
    signal.alarm(60)
    for function in (fit, lambda: model.predict([["a"]])):
        try:
            function()
        except nomul.NomulError as error:
            print(error, flush=True)
    os._exit(0)
"""
    lines = subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], text=True).splitlines()
    assert [(line.split()[0], "'spawn'" in line) for line in lines] == [("JAX", True), ("Polars", True)]


def test_model_applies_stored_missing_values_everywhere(cli, tmp_path):
    temperatures = np.random.default_rng(0).integers(2, 30, 200)
    frame = pd.DataFrame({"temperature": temperatures, "alarm": np.where(temperatures < 6, "frost", "clear")})
    frame.loc[np.flatnonzero(temperatures > 10)[::8], "temperature"] = -9999
    frame.to_csv(tmp_path / "train.csv", index=False)
    cli("train", tmp_path / "train.csv", "-o", tmp_path / "m", "--missing", -9999, "--effort", 0.2, "--hidden", 16)
    (tmp_path / "later.csv").write_text("temperature\n-9999.0\nNA\n2\n")
    expected, model = ["clear", "clear", "frost"], nomul.load(tmp_path / "m")
    assert cli("predict", tmp_path / "m", tmp_path / "later.csv").out.split()[1:] == expected
    assert model.predict(np.array([[-9999], [np.nan], [2]])).tolist() == expected
    assert model.predict(pd.DataFrame({"temperature": [-9999, None, 2]})).tolist() == expected
    assert model.predict(np.array([[-9999]])).tolist() == ["clear"]


def test_model_accepts_array_with_columns_that_training_excluded(cli, machines, tmp_path):
    frame = machines[["speed", "heat", "state"]].copy()
    frame.insert(1, "constant", 7)
    frame.to_csv(tmp_path / "data.csv", index=False)
    cli("train", tmp_path / "data.csv", "-o", tmp_path / "m", "--effort", 0.05, "--hidden", 8)
    model, array = nomul.load(tmp_path / "m"), frame.iloc[:, :-1].to_numpy()
    assert model.shape[0] == 2
    assert np.array_equal(model.scores(array), model.scores(frame))
    assert np.array_equal(model.predict(array[:1]), model.predict(array[:1, [0, 2]]))
    with pytest.raises(nomul.NomulError, match="takes 2 columns, not 4"):
        model.predict(array[:, [0, 1, 2, 2]])


def test_estimators_treat_masked_elements_as_missing():
    rows, labels = np.arange(40.0)[:, None], np.repeat(["frost", "clear"], [5, 35])
    estimator = nomul.Classifier(16, effort=0.1).fit(rows, labels)
    masked = np.ma.masked_equal([[-9999.0]], -9999)
    assert estimator.predict(masked).tolist() == estimator.predict([[np.nan]]).tolist() == ["clear"]
    with pytest.raises(ValueError, match="NaN"):
        nomul.Regressor(16, effort=0.1).fit(rows, np.ma.masked_equal(rows[:, 0], 0))
