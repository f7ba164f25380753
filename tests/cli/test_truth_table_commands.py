"""The commands that read a model, on a network with truth tables."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from random_truth_table_networks import generate_trained_truth_tables

from nomul.ir import reference


@pytest.fixture
def files(tmp_path):
    network, rows = (
        generate_trained_truth_tables(0, 4, 12, 30, 6, 3),
        np.random.default_rng(0).integers(256, size=(9, 4)),
    )
    inputs = replace(network.encoding.inputs[0], name="<b>"), *network.encoding.inputs[1:]
    network, scores = (
        replace(network, encoding=replace(network.encoding, inputs=inputs)),
        reference.compute_scores(network, rows),
    )
    network.save(tmp_path / "model")
    frame = pd.DataFrame(rows, columns=[spec.name for spec in inputs]).assign(label=scores.argmax(axis=1))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return SimpleNamespace(model=tmp_path / "model", data=tmp_path / "rows.csv", rows=rows, scores=scores)


def test_info_counts_tables_and_no_weights(cli, files):
    text, result = cli("info", files.model).out, cli("info", files.model, "--json").json
    assert "12 thresholds, 30 truth tables of 6 inputs" in text
    assert "1,920 in the truth tables" in text
    assert "weights" not in text
    keys = "model_type", "thresholds", "truth_tables", "truth_table_inputs", "weights", "effective_weights"
    assert [result[key] for key in keys] == ["lut", 12, 30, 6, None, None]


def test_predict_encode_eval_and_verify_agree_with_the_reference(cli, files):
    predictions = pd.read_csv(io.StringIO(cli("predict", files.model, files.data, "--scores").out))
    assert np.array_equal(predictions.iloc[:, -3:], files.scores)
    assert np.array_equal(pd.read_csv(io.StringIO(cli("encode", files.model, files.data).out)), files.rows)
    assert cli("eval", files.model, files.data, "--json").json["score"] == 1
    result = cli("verify", files.model, files.data, "--on", "rv32ec", "--json").json
    assert result["ok"]
    assert result["worst_instructions"] <= result["instruction_bound"]
    refusal = cli("verify", files.model, files.data, "--on", "host", "--trainable", status=2)
    assert "only dense networks" in refusal.err


def test_report_shows_thresholds_and_tables(cli, files, tmp_path):
    cli("report", files.model, files.data, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<h2>Truth tables</h2>" in page
    assert "<td>&lt;b&gt;</td><td>&gt;= " in page
    assert "ternary" not in page
