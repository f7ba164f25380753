"""Column roles in a training table, and matching columns to a model."""

import numpy as np
import pandas as pd
import pytest

import nomul
from nomul.api.train_test_data import TrainTestData
from nomul.data import quantization
from nomul.data.dataset import ColumnRoles
from nomul.data.schema import match_inputs, name_file_columns
from nomul.data.table import convert_to_table
from nomul.ir import InputSchema, InputSpec

SCHEMA = InputSchema(
    (InputSpec("a", 0, 9, 0, 0), InputSpec("b", 0, 9, 0, 0)), "int16", file_columns=("id", "a", "label", "b")
)


@pytest.fixture
def recordings():
    """Twelve shuffled recordings of 20 rows. `sample` is a row number, and `subject` identifies the recording."""
    rng = np.random.default_rng(0)
    subjects, (x, y) = rng.permutation(np.repeat(np.arange(12), 20)), rng.normal(size=(2, 240)).round(3)
    return pd.DataFrame({"sample": np.arange(240), "subject": subjects, "x": x, "y": y, "label": x > 0})


@pytest.fixture
def run_train(cli, recordings, tmp_path):
    def run_command(*options, status=0):
        recordings.to_csv(tmp_path / "data.csv", index=False)
        arguments = tmp_path / "data.csv", "-o", tmp_path / "m", "--effort", 0.05, "--hidden", 8, "--json"
        return cli("train", *arguments, *options, status=status)

    return run_command


@pytest.mark.parametrize(
    ("options", "expected_inputs", "expected_split"),
    [
        ((), ["subject", "x", "y"], "random"),
        (("--ignore", "y", "--ignore", 2), ["x"], "random"),
        (("--keep", "sample"), ["sample", "subject", "x", "y"], "random"),
        (("--group", "subject"), ["x", "y"], "groups"),
    ],
)
def test_role_options_select_inputs_and_split(run_train, tmp_path, options, expected_inputs, expected_split):
    result = run_train(*options).json
    assert (result["inputs"], result["split"]) == (expected_inputs, expected_split)
    assert any("'sample': row numbers" in note for note in result["notes"]) == ("--keep" not in options)
    assert nomul.load(tmp_path / "m").source.group_column == ("subject" if "--group" in options else None)


@pytest.mark.parametrize("option", ["--group", "--ignore", "--keep"])
def test_role_option_rejects_unknown_column(run_train, option):
    assert "no column 'torque'" in run_train(option, "torque", status=2).err


@pytest.mark.parametrize("option", ["--group", "--ignore"])
def test_role_option_rejects_target_column(run_train, option):
    assert "the target 'label' is also in" in run_train(option, "label", status=2).err


@pytest.mark.parametrize("group", ["subject", None])
def test_group_keeps_each_subject_on_one_side_of_the_split(recordings, group):
    roles = ColumnRoles(keep=["sample"], group=group)
    data = TrainTestData.from_table(convert_to_table(recordings), 0.25, roles, seed=0)
    is_test = recordings["sample"].isin(data.test_set.features.find_column("sample").to_numbers())
    assert (is_test.sum(), len(data.training_set)) == (60, 180)
    assert set(recordings.subject[is_test]).isdisjoint(recordings.subject[~is_test]) == bool(group)


def test_calibration_excludes_held_out_rows(recordings):
    data = TrainTestData.from_table(convert_to_table(recordings), 0.9, ColumnRoles(), seed=0)
    assert data.training_set.schema.file_columns == tuple(recordings)
    assert data.test_set.quantized.out_of_range_counts["x"] > 0


@pytest.mark.parametrize("data", [pd.DataFrame({"B": [2], "other": [7], "a": [1]}), [[1, 2]], [[7, 1, 2]]])
def test_match_inputs_selects_by_name_or_position(data):
    table = match_inputs(convert_to_table(data), SCHEMA, ["label"])
    assert [column.to_numbers()[0] for column in table.columns] == [1, 2]


@pytest.mark.parametrize(
    ("needs_targets", "expected_names"),
    [
        (True, ("id", "a", "label", "b")),
        (False, ("id", "a", "label", "b")),
        (True, ("a", "b", "label")),
        (False, ("id", "a", "b")),
        (False, ("a", "b")),
    ],
)
def test_name_file_columns_selects_layout_by_column_count(needs_targets, expected_names):
    table = convert_to_table(np.zeros((1, len(expected_names))))
    assert name_file_columns(table, SCHEMA, ["label"], needs_targets=needs_targets).names == expected_names


def test_out_of_range_counts_exclude_missing_values(trained, machines):
    frame = machines[:4].assign(speed=[-5, 10**6, np.nan, 1000], heat=40, motor=["ac", "steam", None, "dc"], noise=1)
    assert nomul.load(trained.model).strays(frame) == {"speed": 2, "motor": 1}


@pytest.mark.parametrize("command", ["predict", "encode", "eval"])
def test_command_quantizes_each_column_once(cli, trained, monkeypatch, command):
    names, quantize_column = [], quantization._quantize_column

    def record_call(column, *arguments):
        names.append(column.name)
        return quantize_column(column, *arguments)

    monkeypatch.setattr(quantization, "_quantize_column", record_call)
    cli(command, trained.model, trained.data)
    assert names == ["speed", "heat", "motor", "noise"]
