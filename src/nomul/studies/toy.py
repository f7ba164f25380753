"""Khan's functionality tests: XOR and the 4:2:4 and 8:3:8 encoders."""

import numpy as np
from msgspec.structs import replace

from nomul.studies.khan import NETWORK_TYPES, LabeledSamples, build_integer_model, evaluate_default_trainer
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult, build_dot_plot
from nomul.training.discrete import DiscreteConfig, RestartResults, run_restarts

TASKS = {
    "XOR": (LabeledSamples(np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 1, 1, 0])), 2),
    "4:2:4": (LabeledSamples(2 * np.eye(4) - 1, np.arange(4)), 2),
    "8:3:8": (LabeledSamples(2 * np.eye(8) - 1, np.arange(8)), 3),
}
"""The samples and the hidden width of each task."""
SUCCESS_COLUMN = "restarts that succeed, %"
_TITLE = "Toy tasks, 100 restarts for each seed"
_NOTE = "Every pattern is a training pattern, so there are no test rows. The paper reports only that training succeeds."


def get_toy_config(task: str, network_type: str) -> DiscreteConfig:
    """Return the hyperparameters for `task`, with the paper's error-driven schedule."""
    config = DiscreteConfig(schedule="error", rate=0.05, epochs=2000)
    if network_type != "DWN":
        return config
    return replace(config, momentum=0.9) if task == "XOR" else replace(config, rate=0.1)


def train_toy_task(task: str, network_type: str, config: DiscreteConfig, seed: int) -> RestartResults:
    samples, hidden_width = TASKS[task]
    training = samples.encode_samples(samples.class_count)
    return run_restarts(config, NETWORK_TYPES[network_type], [hidden_width], training, None, seed)


def _evaluate_task(task: str, network_type: str, seeds: range) -> Row:
    config, samples = get_toy_config(task, network_type), TASKS[task][0]
    runs = [train_toy_task(task, network_type, config, seed) for seed in seeds]
    solved = [run for run in runs if run.succeeded.any()]
    models = [build_integer_model(run.get_best_layers(), network_type, config, samples.class_count) for run in solved]
    return {
        "task": f"{task} {network_type}",
        "published": "solved",
        "solved in integers": f"{sum(samples.compute_accuracy(m, config) == 100 for m in models)} of {len(runs)}",
        SUCCESS_COLUMN: MeanAndStd.from_values([100 * run.succeeded.mean() for run in runs]),
        "epochs": MeanAndStd.from_values([np.median(run.best_epochs[run.succeeded] * 1.0) for run in solved]),
    }


def run_study(config: StudyConfig) -> StudyResult:
    rows: list[Row] = []
    seeds = range(config.repeat_count or 5)
    for task, (samples, _) in TASKS.items():
        for network_type in NETWORK_TYPES:
            config.progress_callback(f"{task}: {network_type}", len(rows) / (4 * len(TASKS)))
            rows.append(_evaluate_task(task, network_type, seeds))
        solved_count = sum(evaluate_default_trainer((samples, samples), seed)["untouched"] == 100 for seed in seeds)
        rows.append({"task": f"{task} default trainer", "solved in integers": f"{solved_count} of {len(seeds)}"})
    panel = build_dot_plot(_TITLE, "%", [row for row in rows if SUCCESS_COLUMN in row], [SUCCESS_COLUMN])
    return StudyResult({_TITLE: rows}, [_NOTE], [panel])
