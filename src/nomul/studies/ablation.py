"""An ablation of Khan's learning algorithm, which changes one component at a time."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nomul.errors import CheckFailedError
from nomul.studies.khan import PROTOCOL_NOTE, SamplePair, evaluate_default_trainer
from nomul.studies.numerals import EXPERIMENTS, load_numeral_splits
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult, build_dot_plot
from nomul.studies.toy import SUCCESS_COLUMN, TASKS, get_toy_config, train_toy_task

_VARIANTS: dict[str, dict[str, Any]] = {
    "Table II": {},
    "no tan(RND)": {"perturb": False},
    "no black holes": {"hole": 0.0},
    "no pull": {"pull": 0.0},
    "no boost": {"boost": 1.0},
    "no momentum": {"momentum": 0.0},
    "momentum as printed": {"momentum": -0.5},
    "pull capped at 1": {"pull_cap": 1.0},
    "diminishing rate": {"rate_decay": 0.005},
    "ramp schedule": {"schedule": "ramp"},
    "Table I, Q_tanh": {"procedure": "basic", "pull": 0.01, "momentum": 0.0},
    "Table I, Q_sin": {"procedure": "basic", "pull": 0.01, "momentum": 0.0, "quantiser": "sin"},
}
_SEMEION_CONFIG = replace(EXPERIMENTS[-1].config, schedule="error", tolerance=0.1, restarts=32)
_ACCURACY_COLUMNS = ("paper's protocol", "untouched")
_NOTE = (
    "Toy tasks: the percentage of MFN restarts that succeed. Semeion: MFN 32:11:10, best of 32 restarts, over the "
    "splits in which any restart became discrete. The paper has no such results; it states that Table I often fails."
)


def _evaluate_variant(overrides: dict[str, Any], splits: list[SamplePair]) -> Row:
    row: Row = {}
    for task in TASKS:
        config = replace(get_toy_config(task, "MFN"), **overrides)
        percentages = [100 * train_toy_task(task, "MFN", config, seed).succeeded.mean() for seed in range(len(splits))]
        row[task] = MeanAndStd.from_values(percentages)
    experiment, runs = EXPERIMENTS[-1]._replace(config=replace(_SEMEION_CONFIG, **overrides)), []
    for seed, split in enumerate(splits):
        with suppress(CheckFailedError):
            runs.append(experiment.evaluate_protocols(split, seed))
    row["Semeion: discrete"] = f"{len(runs)} of {len(splits)}"
    return row | {column: MeanAndStd.from_values([run[column] for run in runs]) for column in _ACCURACY_COLUMNS if runs}


def run_study(config: StudyConfig) -> StudyResult:
    splits = load_numeral_splits("semeion", config.data_directory, config.repeat_count or 3)
    rows: list[Row] = []
    for name, overrides in _VARIANTS.items():
        config.progress_callback(name, len(rows) / len(_VARIANTS))
        rows.append({"rule": name} | _evaluate_variant(overrides, splits))
    accuracies = [evaluate_default_trainer(split, seed)["untouched"] for seed, split in enumerate(splits)]
    rows.append({"rule": "default trainer", "untouched": MeanAndStd.from_values(accuracies)})
    panels = [
        build_dot_plot("Toy tasks", SUCCESS_COLUMN, rows[:-1], list(TASKS)),
        build_dot_plot("Semeion (a substitute data set)", "test accuracy, %", rows, _ACCURACY_COLUMNS),
    ]
    return StudyResult({"The learning rule, one part changed at a time": rows}, [_NOTE, PROTOCOL_NOTE], panels)
