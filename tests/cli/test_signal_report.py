"""`report` and `search` on a raw log."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import nomul
from nomul.backends.c.footprint import estimate_footprint
from nomul.backends.c.selection import select_program

LABELS = ["<b>$fast_^$", "медленно"]
FLAGS = "--window", 32, "--step", 16, "--rate", 100, "--recording", "run", "--effort", 0.02


@pytest.fixture
def log_path(tmp_path):
    """The channel "current" determines both `state` and `speed`."""
    rng, run = np.random.default_rng(0), np.arange(20).repeat(160)
    speed = np.where(run % 2, 0.3, 1.5)
    channels = {"noise": rng.normal(size=len(run)), "current": np.sin(speed.cumsum()) + rng.normal(0, 0.1, len(run))}
    frame = pd.DataFrame(channels).round(3).assign(run=run, speed=speed, state=np.array(LABELS)[run % 2])
    frame.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize(
    ("flags", "expected_captions"),
    [
        ("--target state --ignore speed", [*LABELS, "state"]),
        ("--target speed --ignore state", ["speed 0.3 to 0.3", "speed 0.3 to 1.5", "speed 1.5 to 1.5", "speed"]),
    ],
)
def test_report_shows_examples_timeline_and_convolutions(cli, log_path, tmp_path, flags, expected_captions):
    model_path, task = tmp_path / "model.nomul", "classify" if "--target state" in flags else "regress"
    cli("train", log_path, "-o", model_path, "--task", task, *flags.split(), *FLAGS)
    cli("report", model_path, log_path, "-o", tmp_path / "report.html")
    page, score = (tmp_path / "report.html").read_text(), cli("eval", model_path, log_path, "--json").json["score"]
    captions = re.findall(r'<figcaption><b>([^<]*)</b></figcaption><img src="data:image/png', page)
    assert list(map(html.unescape, captions)) == expected_captions
    assert f"<b>{score:.1%}</b>" in page if task == "classify" else f"<b>{score:.3f}</b>" in page
    assert "on 180 windows of log.csv" in page
    assert "5 folds (whole recordings)" in page
    assert re.search(r'"importances">\s*<tr><td>current<', page)
    assert page.count('alt="The weights of') == len(nomul.load(model_path).weighted_layers)


def test_search_writes_front_within_budget_and_resumes(cli, log_path, tmp_path):
    directory = tmp_path / "front"
    arguments = "search", log_path, "-o", directory, "--ignore", "speed", "--flash", "5k", "--json", *FLAGS
    expected = cli(*arguments, "--rungs", 2).json
    models = [nomul.load(directory / point["file"]) for point in expected["front"]]
    sizes = [estimate_footprint(select_program(model), "rv32ec").flash for model in models]
    assert [point["cost"] for point in expected["front"]] == sizes
    assert all(size <= model.budget.flash <= 5120 for size, model in zip(sizes, models, strict=True))
    assert (expected["split"], expected["front"][-1]["test_score"] > 0.9) == ("recordings", True)
    modification_times = {path: path.stat().st_mtime_ns for path in directory.glob("candidates/*.nomul")}
    assert cli(*arguments, "--rungs", 2).json == expected
    assert modification_times == {path: path.stat().st_mtime_ns for path in directory.glob("candidates/*.nomul")}
    assert "other data or options" in cli(*arguments, "--rungs", 3, status=2).err
