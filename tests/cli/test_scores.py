import re

import numpy as np
import pandas as pd
import pytest

from nomul.data.splits import SPLIT_DESCRIPTIONS

FAST_FLAGS = ("--method", "integer", "--hidden", 32)


@pytest.fixture
def write_table(tmp_path):
    def write(name, inputs, labels, **columns):
        pd.DataFrame(inputs.round(2)).add_prefix("s").assign(**columns, label=labels).to_csv(
            tmp_path / name, index=False
        )
        return tmp_path / name

    return write


def generate_random_labels(seed, row_count, copy_count=1, noise=0.0):
    """Return inputs, labels that no model can predict, and the index of each row's original."""
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(row_count), copy_count)
    inputs = rng.normal(size=(row_count, 8))[ids] + noise * rng.normal(size=(len(ids), 8))
    return inputs, rng.choice(["a", "b"], row_count)[ids], ids


def test_train_scores_duplicates_with_random_labels_at_chance(cli, write_table, tmp_path):
    data = write_table("data.csv", *generate_random_labels(0, 150, 5)[:2])
    result = cli("train", data, "-o", tmp_path / "m.nomul", *FAST_FLAGS, "--json").json
    assert (result["duplicate_rows"], result["split"]) == (600, "random")
    assert result["score"] < 0.75
    assert "600 duplicate rows" in result["notes"][0]


def test_train_learns_repeated_xor(cli, write_table, tmp_path):
    inputs = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 25, axis=0)
    data = write_table("data.csv", inputs, inputs.sum(axis=1) % 2)
    result = cli("train", data, "-o", tmp_path / "m.nomul", *FAST_FLAGS, "--json").json
    assert (result["score"], result["rows"]) == (1, 20)


def test_train_scores_independent_random_walks_on_a_block(cli, write_table, tmp_path):
    walks = np.random.default_rng(0).normal(size=(600, 6)).cumsum(axis=0)
    command = "train", write_table("data.csv", walks[:, 1:], walks[:, 0]), "-o", tmp_path / "m.nomul", *FAST_FLAGS
    result = cli(*command, "--json").json
    assert result["split"] == "blocks"
    assert result["score"] < 0.3
    assert "contiguous blocks" in cli(*command).out


def test_training_rows_are_marked_as_a_training_score(cli, write_table, tmp_path):
    seen, unseen = (write_table(f"{seed}.csv", *generate_random_labels(seed, 200)[:2]) for seed in range(2))
    model, page = tmp_path / "m.nomul", tmp_path / "report.html"
    assert cli("train", seen, "--test", seen, "-o", model, *FAST_FLAGS, "--json").json["training_fraction"] == 1
    assert "training score" not in cli("train", seen, "-o", model, *FAST_FLAGS).out
    assert cli("eval", model, seen, "--json").json["training_fraction"] == 0.8
    assert "(a training score)" in cli("eval", model, seen).out
    assert cli("eval", model, unseen, "--json").json["training_fraction"] == 0
    cli("report", model, seen, "-o", page)
    assert "About 80% of these rows trained the model" in page.read_text()


@pytest.mark.parametrize("strategy", ["groups", "blocks"])
def test_report_baseline_keeps_recordings_in_one_fold(cli, write_table, tmp_path, strategy):
    inputs, labels, ids = generate_random_labels(0, 40, 8, noise=0.03)
    model, page = tmp_path / "m.nomul", tmp_path / "report.html"
    if strategy == "groups":
        order = np.random.default_rng(0).permutation(len(ids))
        labels = np.where(np.arange(len(ids)) == 3, None, labels)
        data, flags = write_table("data.csv", inputs[order], labels[order], run=ids[order]), ("--group", "run")
    else:
        data, flags = write_table("data.csv", inputs, labels), ()
    cli("train", data, "-o", model, *flags, *FAST_FLAGS)
    cli("report", model, data, "-o", page)
    assert f"5 folds ({SPLIT_DESCRIPTIONS[strategy]})" in page.read_text()
    assert float(re.search(r"Float baseline<b>([\d.]+)%", page.read_text())[1]) < 75


def test_unknown_classes_count_in_the_baseline_and_the_confusion_matrix(cli, trained, machines, tmp_path):
    data, page = tmp_path / "data.csv", tmp_path / "report.html"
    machines[:20].assign(state=np.repeat(["fine", "broken", "off"], [5, 9, 6])).to_csv(data, index=False)
    result = cli("eval", trained.model, data, "--json").json
    assert result["baseline"] == 9 / 20
    assert [sum(row) for row in result["confusion"]] == [5, 0, 0, 15]
    assert "(unknown)" in cli("eval", trained.model, data).out
    cli("report", trained.model, data, "-o", page)
    assert "<i>unknown</i>" in page.read_text()
