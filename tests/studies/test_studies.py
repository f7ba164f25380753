"""Every study, through the command line, on small synthetic data sets and with reduced constants."""

import urllib.error
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets
from msgspec.structs import replace

import nomul
from nomul.studies import ablation, approximation, datasets, hardware, khan, numerals, precision, sine, toy

TRAINING_ROW_COUNT = 200


@pytest.fixture(scope="module")
def synthetic_data_directory(tmp_path_factory):
    """Return a directory of easily separable data sets, with the file names and columns of the public ones."""
    directory, rng = tmp_path_factory.mktemp("studies"), np.random.default_rng(0)

    def write_csv(name, inputs, labels):
        pd.DataFrame(inputs).add_prefix("x").assign(label=labels).to_csv(directory / f"{name}.csv", index=False)

    inputs = rng.normal(0, 1, (160, 8))
    write_csv("pima", inputs, np.where(inputs[:, 0] > 0.3, "pos", "neg"))
    labels = rng.permutation(np.arange(300) % 3)
    # Each class is a horizontal bar in its own rows, with 3% of the pixels inverted.
    images = (np.arange(256) // 80 == labels[:, None]) ^ (rng.random((300, 256)) < 0.03)
    write_csv("semeion", images * 1, labels)
    write_csv("usps", images * 2 - 1, labels)
    inputs = 60 * (np.arange(4) == labels[:, None]) + rng.integers(0, 40, (300, 4))
    write_csv("pendigits-train", inputs[:TRAINING_ROW_COUNT], labels[:TRAINING_ROW_COUNT])
    write_csv("pendigits-test", inputs[TRAINING_ROW_COUNT:], labels[TRAINING_ROW_COUNT:])
    return directory


@pytest.fixture
def run_study(cli, synthetic_data_directory, tmp_path, monkeypatch):
    """Return a function that runs a study, checks its plot and JSON layout, and returns its tables and notes."""
    for name in datasets.TRAINING_ROW_COUNTS:
        monkeypatch.setitem(datasets.TRAINING_ROW_COUNTS, name, TRAINING_ROW_COUNT)
    # JAX compiles each network shape for seconds, so the baseline trains a single one.
    monkeypatch.setattr(khan, "Classifier", partial(nomul.Classifier, hidden=8, effort=0.2))
    monkeypatch.setattr(approximation, "Regressor", partial(nomul.Regressor, hidden=16, effort=0.2))

    def run_command(name, repeat_count=1):
        flags = "--data", synthetic_data_directory, "--repeats", repeat_count, "--plot", tmp_path / "plot.png"
        result = cli("study", name, *flags, "--json").json
        assert (list(result), result["study"]) == (["study", "tables", "notes"], name)
        assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
        return list(result["tables"].values()), result["notes"]

    return run_command


def get_column(rows, column):
    return [row[column] for row in rows]


def get_means(rows, column):
    return np.array([row[column]["mean"] for row in rows])


def test_toy_study_solves_xor_with_every_network_type(run_study, monkeypatch):
    monkeypatch.setattr(toy, "TASKS", {"XOR": toy.TASKS["XOR"]})
    (rows,), _ = run_study("toy", 2)
    assert get_column(rows, "task") == ["XOR CWN", "XOR DWN", "XOR MFN", "XOR default trainer"]
    assert get_column(rows, "solved in integers") == ["2 of 2"] * 4
    assert (get_means(rows[:3], "restarts that succeed, %") > 30).all()
    assert (get_means(rows[:3], "epochs") < 2000).all()


def test_diabetes_study_compares_both_protocols(run_study):
    (rows,), _ = run_study("diabetes")
    assert get_column(rows, "network") == ["CWN 8:2:1", "DWN 8:6:1", "MFN 8:3:1", "default trainer"]
    assert (get_means(rows, "untouched") > 75).all()
    assert (get_means(rows[:3], "paper's protocol") >= get_means(rows[:3], "untouched")).all()
    assert get_column(rows[:3], "published weights") == [21, 35, 25]
    assert rows[0]["effective weights"] == 21


def test_numerals_study_classifies_both_data_sets(run_study, monkeypatch):
    experiments = [e._replace(config=replace(e.config, restarts=16, epochs=60)) for e in numerals.EXPERIMENTS]
    monkeypatch.setattr(numerals, "EXPERIMENTS", experiments)
    (semeion_rows, usps_rows), _ = run_study("numerals")
    for rows in (semeion_rows, usps_rows):
        assert get_column(rows, "network") == ["CWN 32:7:3", "DWN 32:10:3", "MFN 32:11:3", "default trainer"]
        assert (get_means(rows, "untouched") > 90).all()
        assert get_means(rows[:3], "paper's protocol") == pytest.approx(get_means(rows[:3], "real offsets"), abs=2)


def test_ablation_study_reports_variants_that_never_become_discrete(run_study, monkeypatch):
    variants = {name: ablation._VARIANTS[name] | {"epochs": 200} for name in ("ramp schedule", "no black holes")}
    monkeypatch.setattr(ablation, "_VARIANTS", variants)
    ((ramp, no_snapping, baseline),), _ = run_study("ablation")
    assert (ramp["Semeion: discrete"], no_snapping["Semeion: discrete"]) == ("1 of 1", "0 of 1")
    assert ramp["XOR"]["mean"] > no_snapping["XOR"]["mean"]
    assert "untouched" not in no_snapping
    assert (get_means([ramp, baseline], "untouched") > 90).all()


def test_approximation_study_error_decreases_with_unit_count(run_study, monkeypatch):
    monkeypatch.setattr(approximation, "_FUNCTIONS", {"sin x": np.sin})
    monkeypatch.setattr(approximation, "_UNIT_COUNTS", (2, 8))
    (rows,), _ = run_study("approximation")
    assert get_column(rows, "function") == ["sin x, 2 units", "sin x, 8 units", "sin x, default trainer"]
    for column in ("alpha = sqrt 2", "alpha = 1", "exported"):
        assert rows[1][column]["mean"] < min(0.05, rows[0][column]["mean"])
    assert rows[2]["exported"]["mean"] < 0.3


def test_sine_study_converges_in_integers_and_floats(run_study, monkeypatch):
    monkeypatch.setattr(sine, "_MAX_UPDATES", 5000)
    monkeypatch.setattr(sine, "_TIMED_UPDATES", 1000)
    monkeypatch.setattr(sine, "_HISTORY_LENGTH", 20)
    (rows, initialization_rows, rounding_rows, saturation_rows), notes = run_study("sine", 3)
    assert get_column(rows, "simulation") == ["ibp 8", "ibp 16", "fbp 8", "fbp 16"]
    assert get_column(rows, "stuck, %") == [0] * 4
    assert (get_means(rows, "training error") <= 0.01).all()
    assert initialization_rows[2]["median presentations"] > 2 * rows[2]["median presentations"]
    assert get_column(rounding_rows, "rounding") == ["stochastic", "truncate"]
    assert saturation_rows[1]["most at the limit, %"] > saturation_rows[0]["most at the limit, %"]
    assert "'Integers learn the task': reproduces" in notes[0]
    assert "fewer presentations': does not reproduce" in notes[1]


def test_precision_study_gives_narrower_weights_more_neurons(run_study, monkeypatch):
    monkeypatch.setattr(precision, "_MEMORY_BUDGETS", {"pendigits": (128,)})
    monkeypatch.setattr(precision, "_TIME_BUDGET_SECONDS", (0.001,))
    monkeypatch.setattr(precision, "_UPDATE_COUNT", 25_600)
    (memory_rows, time_rows), _ = run_study("precision")
    assert get_column(memory_rows, "weights") == ["ternary", "small", "int8", "int16", "float"]
    assert (get_means(memory_rows, "128 B") > 90).all()
    assert get_column(time_rows, "neurons") == [64, 42, 16, 8, 4]
    # A millisecond is shorter than one chunk of quantization-aware training.
    assert [cell == "-" for cell in get_column(time_rows, "0.001 s")] == [True, True, False, False, False]


def test_hardware_study_measures_higher_cost_for_multipliers(run_study, monkeypatch):
    monkeypatch.setattr(hardware, "_NETWORK_TYPES", {"MFN": "ternary", "8-bit weights": "int8"})
    monkeypatch.setattr(hardware, "TrainingConfig", partial(hardware.TrainingConfig, effort=0.1))
    for name, value in {
        "_HIDDEN_WIDTHS": (2,),
        "_PENALTIES": (1e-4,),
        "_STEP_COUNT": 500,
        "_WORD_WIDTHS": (4, 8),
    }.items():
        monkeypatch.setattr(hardware, name, value)
    ((ternary, int8), (multiplier, twos_complement, sign_magnitude)), _ = run_study("hardware")
    assert min(ternary["test, %"], int8["test, %"]) > 90
    assert 0 < ternary["Xilinx LUTs"] < int8["Xilinx LUTs"]
    assert 0 < ternary["gates"] < int8["gates"]
    assert multiplier["exponent"] > 1.8 > twos_complement["exponent"] > sign_magnitude["exponent"] == 0


def test_study_reports_missing_data_set(cli, tmp_path, monkeypatch):
    def raise_url_error(**_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(sklearn.datasets, "fetch_openml", raise_url_error)
    monkeypatch.chdir(tmp_path)
    assert "set --data" in cli("study", "numerals", status=2).err
    assert "semeion.csv" in cli("study", "numerals", "--data", tmp_path, status=2).err
