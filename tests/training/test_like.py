"""Retraining with `--like` keeps the interface that firmware was written against."""

import numpy as np
import pandas as pd
import pytest

import nomul

LOW_EFFORT_OPTIONS = ("--effort", 0.1, "--hidden", 16)


def test_like_keeps_order_scales_codes_and_class_indices(cli, trained, machines, tmp_path):
    rng = np.random.default_rng(0)
    new_data = machines.assign(
        heat=machines.heat + rng.uniform(0, 0.004, len(machines)), extra=rng.random(len(machines))
    )
    new_data.loc[::10, "motor"] = "a brushless"
    new_data.loc[new_data.speed < 300, "state"] = "abnormal"
    new_data[new_data.columns[::-1]].to_csv(tmp_path / "new_data.csv", index=False)
    result = cli(
        "train", tmp_path / "new_data.csv", "-o", tmp_path / "m", "--like", trained.model, *LOW_EFFORT_OPTIONS, "--json"
    ).json
    previous, model = nomul.load(trained.model), nomul.load(tmp_path / "m")
    assert result["classes"] == ["fine", "hot", "strained", "abnormal"]
    assert result["score"] > 0.8
    assert any("'extra'" in note for note in result["notes"])
    assert model.encoding.inputs[2].categories == ("ac", "dc", "a brushless")
    assert model.encoding.input_dtype == previous.encoding.input_dtype
    assert (model.encode(machines) == previous.encode(machines)).mean() > 0.99


def test_like_keeps_a_class_that_the_new_data_lacks(trained, machines):
    rows = machines[machines.state != "fine"]
    estimator = nomul.Classifier(16, effort=0.1, like=trained.model).fit(rows.drop(columns="state"), rows.state)
    assert estimator.classes_.tolist() == ["fine", "hot", "strained"]
    assert estimator.score(rows.drop(columns="state"), rows.state) > 0.9


@pytest.mark.parametrize("method", ["gradient", "integer", "discrete"])
def test_like_keeps_a_regressors_score_scale(method):
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 10, (900, 2)).round(2)
    targets = 5 * rows[:, 0] - 2 * rows[:, 1] + 100
    parameters = {"hidden": 16, "method": method, "effort": 0.2}
    previous = nomul.Regressor(**parameters).fit(rows[:200], targets[:200]).network_
    estimator = nomul.Regressor(**parameters, like=previous, random_state=1).fit(rows[200:700], targets[200:700] + 1)
    assert estimator.network_.output == previous.output
    assert estimator.score(rows[700:], targets[700:] + 1) > 0.95
    with pytest.raises(nomul.NomulError, match=f"--method {method}"):
        nomul.Regressor(method="integer", weights="int8", like=previous).fit(rows, targets)


def test_like_rejects_data_that_breaks_the_interface(cli, tmp_path):
    frame = pd.DataFrame({"a": np.random.default_rng(0).integers(0, 50, 100)}).assign(label=lambda f: f.a > 25)
    frame.to_csv(tmp_path / "first.csv", index=False)
    frame.assign(a=frame.a * 1000).to_csv(tmp_path / "wide.csv", index=False)
    frame.rename(columns={"a": "b"}).to_csv(tmp_path / "renamed.csv", index=False)
    cli("train", tmp_path / "first.csv", "-o", tmp_path / "m", *LOW_EFFORT_OPTIONS)
    flags = "-o", tmp_path / "m", "--like", tmp_path / "m"
    assert "does not fit the previous model's int16" in cli("train", tmp_path / "wide.csv", *flags, status=2).err
    assert "lacks the model's input column 'a'" in cli("train", tmp_path / "renamed.csv", *flags, status=2).err
    assert "contradicts --like" in cli("train", tmp_path / "first.csv", *flags, "--task", "regress", status=2).err
