import io
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import nomul
from nomul.cli.output import print_table

FAST_FLAGS = ("--effort", 0.05, "--hidden", 16)
COMMAND = (sys.executable, "-m", "nomul")


def test_columns_match_by_name_or_by_position(cli, trained, machines, tmp_path):
    expected = cli("predict", trained.model, trained.data).out
    shuffled = (
        machines[["noise", "motor", "speed", "heat"]].assign(extra=1).rename(columns=lambda name: f" {name.upper()}")
    )
    for frame, header in ((shuffled, True), (machines, False), (machines.iloc[:, :-1], False)):
        frame.to_csv(tmp_path / "other.csv", index=False, header=header)
        assert cli("predict", trained.model, tmp_path / "other.csv").out == expected
    machines.drop(columns="heat").to_csv(tmp_path / "other.csv", index=False)
    assert "'heat'" in cli("predict", trained.model, tmp_path / "other.csv", status=2).err


def test_headerless_file_keeps_column_indices_when_columns_are_excluded(cli, machines, tmp_path):
    machines.assign(tag=[f"X{n}" for n in range(600)])[["tag", "state", "speed", "heat", "motor"]].to_csv(
        tmp_path / "headerless", index=False, header=False
    )
    summary = cli("train", tmp_path / "headerless", "--target", 2, "-o", tmp_path / "m", *FAST_FLAGS, "--json").json
    assert (summary["rows_read"], summary["inputs"]) == (600, ["column 3", "column 4", "column 5"])
    assert cli("eval", tmp_path / "m", tmp_path / "headerless", "--json").json["score"] > 0.8


def test_inputs_outside_the_training_range_are_counted(cli, trained, machines, tmp_path):
    machines[:7].assign(speed=10**6, heat=40, noise=1, motor=["steam", None, *["ac"] * 5]).to_csv(
        tmp_path / "outliers.csv", index=False
    )
    result = cli("eval", trained.model, tmp_path / "outliers.csv", "--json")
    assert result.json["strays"] == {"speed": 7, "motor": 1}
    assert "7 in 'speed'" in cli("predict", trained.model, tmp_path / "outliers.csv").err


def test_standard_input_is_read_and_a_closed_pipe_is_silent(cli, trained):
    piped = subprocess.run(
        [*COMMAND, "predict", trained.model, "-"], input=trained.data.read_bytes(), capture_output=True
    )
    assert piped.stdout.decode() == cli("predict", trained.model, trained.data).out
    with subprocess.Popen([*COMMAND, "info", trained.model], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_error_in_a_late_block_preserves_the_output_file(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("nomul.data.readers.text._BLOCK_SIZE", 2000)
    (tmp_path / "invalid.csv").write_text(trained.data.read_text() + "1,hot,ac,1,fine\n")
    (tmp_path / "out.csv").write_text("original")
    assert (
        "line 602" in cli("predict", trained.model, tmp_path / "invalid.csv", "-o", tmp_path / "out.csv", status=2).err
    )
    assert sorted(path.read_text()[:8] for path in tmp_path.iterdir()) == ["original", "speed,he"]
    assert cli("predict", trained.model, tmp_path / "invalid.csv", status=2).out == ""


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_special_characters_are_escaped_in_csv_html_and_the_terminal(cli, tmp_path, task):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["=cmd()", "<script>x</script>", 'red\x1b[31m "a"\nb'])
    frame["<i>y"] = np.where(frame.iloc[:, 0] > 0, "=1+1", "<script>") if task == "classify" else frame.sum(axis=1)
    data, model = tmp_path / "data.csv", tmp_path / "model"
    frame.to_csv(data, index=False)
    assert "\x1b" not in cli("train", data, "-o", model, *FAST_FLAGS).out + cli("info", model).out
    assert list(pd.read_csv(io.StringIO(cli("encode", model, data).out))) == ["'=cmd()", *frame.columns[1:3]]
    assert task == "regress" or set(cli("predict", model, data).out.split()) == {"prediction", "'=1+1", "<script>"}
    cli("report", model, data, "-o", tmp_path / "report.html")
    page, score = PageParser((tmp_path / "report.html").read_text()), cli("eval", model, data, "--json").json["score"]
    assert not {"script", "i"} & (page.tags | PageParser(nomul.load(model)._repr_html_()).tags)
    assert "<script>x</script>" in page.text
    assert (f"{score:.1%}" if task == "classify" else f"{score:.3f}") in page.text
    assert {link[:5] for link in page.links} == {"data:"}


def test_table_is_printed_in_full_and_without_markup(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    long_text = "word " * 100 + "end"
    print_table(["name", "text", "n"], [["[bold]a[/]", long_text, 1], ["日本\x1b", ":smile:", 20]], 2)
    assert capsys.readouterr().out.splitlines() == [
        f"name        {'text':<503}   n",
        f"[bold]a[/]  {long_text}   1",
        f"日本\\x1b    {':smile:':<503}  20",
    ]
