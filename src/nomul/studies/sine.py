"""Kimura's four simulations, which learn sin(k pi / 512) from the eight bits of k."""

import time
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from msgspec.structs import replace

from nomul.ir import FloatArray
from nomul.ir.reference import evaluate_layers
from nomul.online.backprop import BackpropNetwork
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult
from nomul.training.integer import IntegerConfig

_FIXED_POINT_ONE = 1 << 14
_INPUTS = (np.arange(256)[:, None] >> np.arange(8) & 1) * _FIXED_POINT_ONE
_TARGETS = np.sin(np.arange(256) * np.pi / 512)
_TRAIN_INDICES = np.arange(0, 256, 7)
_TARGET_ERROR = 0.01
# The paper's update counts are multiples of 100.
_EVALUATION_INTERVAL = 100
_MAX_UPDATES = 100_000
_TIMED_UPDATES = 10**6
_HISTORY_INTERVAL, _HISTORY_LENGTH = 500, 80
# The update count, training error and test error, by program and hidden width.
_PUBLISHED = {
    ("ibp", 8): (2100, 0.0078, 0.0076),
    ("ibp", 16): (1000, 0.0038, 0.0039),
    ("fbp", 8): (50_000, 0.0027, 0.1282),
    ("fbp", 16): (29_000, 0.0057, 0.1097),
}
_SATURATION_VARIANTS: dict[str, dict[str, Any]] = {
    "limit 8": {},
    "limit 2": {"weight_point": 14},
    "limit 8, truncating": {"rounding": "truncate"},
}


class Simulation:
    """One training run.

    Args:
        program: The paper's "ibp" for integer backpropagation, or "fbp" for floating point.
        options: Overrides of the paper's `IntegerConfig`.
    """

    def __init__(self, program: str, hidden_width: int, seed: int, **options: Any) -> None:
        config = replace(IntegerConfig("sigmoid", "paper", "nearest", start=0.5), **options)
        formats, sizes = config.build_formats("int16"), (8, hidden_width, 1)
        self.model = BackpropNetwork.from_seed(formats, "int16", False, sizes, seed, config.start, program == "fbp")
        self.rng, self.update_count = np.random.default_rng([seed, 1]), 0

    def apply_updates(self, count: int) -> None:
        targets = np.rint(_TARGETS * _FIXED_POINT_ONE).astype(np.int16)
        self.model.apply_updates(_INPUTS, targets, self.rng.choice(_TRAIN_INDICES, count))
        self.update_count += count

    def compute_errors(self) -> tuple[float, float]:
        """Return the mean squared error on the training rows, and on all rows, which the paper calls the test error."""
        if self.model.is_float:
            outputs = 0.5 + 0.5 * np.tanh(self.model.compute_float_logits(_INPUTS) / 2)
        else:
            layers = self.model.formats.build_layers(self.model.matrices, "int16", False)
            outputs = evaluate_layers(layers, _INPUTS) / _FIXED_POINT_ONE
        squared_errors = (outputs[:, 0] - _TARGETS) ** 2
        return float(squared_errors[_TRAIN_INDICES].mean()), float(squared_errors.mean())

    def train_to_convergence(self) -> tuple[int, float, float]:
        """Return the number of updates, the training error and the test error."""
        while (errors := self.compute_errors())[0] > _TARGET_ERROR and self.update_count < _MAX_UPDATES:
            # The interval grows with the run, and stays within 5% of its length.
            self.apply_updates(_EVALUATION_INTERVAL * (1 + self.update_count // (20 * _EVALUATION_INTERVAL)))
        return self.update_count, *errors


def _summarize_runs(program: str, hidden_width: int, seeds: range, **options: Any) -> Row:
    runs = [Simulation(program, hidden_width, seed, **options).train_to_convergence() for seed in seeds]
    update_counts, training_errors, test_errors = np.transpose(runs)
    lower, median, upper = np.quantile(update_counts, [0.25, 0.5, 0.75]).round().astype(int).tolist()
    return {
        "median presentations": median,
        "quartiles": f"{lower} to {upper}",
        "training error": MeanAndStd.from_values(training_errors),
        "test error": MeanAndStd.from_values(test_errors),
        "stuck, %": round(100 * float((training_errors > _TARGET_ERROR).mean())),
    }


def _measure_update_nanoseconds(program: str, hidden_width: int) -> int:
    simulation, start_time = Simulation(program, hidden_width, 0), time.perf_counter_ns()
    simulation.apply_updates(_TIMED_UPDATES)
    return round((time.perf_counter_ns() - start_time) / _TIMED_UPDATES)


def _record_history(seeds: range, options: dict[str, Any]) -> FloatArray:
    """Return the training error and the percentage of saturated weights, (intervals, 2), averaged over `seeds`."""
    histories = np.empty((len(seeds), _HISTORY_LENGTH, 2))
    for seed, history in zip(seeds, histories, strict=True):
        simulation = Simulation("ibp", 8, seed, **options)
        for record in history:
            simulation.apply_updates(_HISTORY_INTERVAL)
            weights = np.concatenate([matrix.ravel() for matrix in simulation.model.matrices])
            record[:] = simulation.compute_errors()[0], 100 * (np.abs(weights) > 32_700).mean()
    return np.asarray(histories.mean(axis=0))


def _summarize_history(history: FloatArray) -> Row:
    errors = {"error at 2,000": f"{history[3, 0]:.2g}", "at 40,000": f"{history[-1, 0]:.2g}"}
    return {"most at the limit, %": round(float(history[:, 1].max()), 1)} | errors


def _draw_histories(histories: dict[str, FloatArray], axes: Axes, column: int, **properties: str) -> None:
    for name, history in histories.items():
        axes.plot(_HISTORY_INTERVAL * np.arange(1, len(history) + 1), history[:, column], label=name)
    axes.set(xlabel="updates", **properties)


def _evaluate_claims(integer_row: Row, float_row: Row, large_initialization_row: Row) -> list[str]:
    """Return notes that state which of the paper's claims reproduce."""
    outcomes = {True: "reproduces", False: "does not reproduce"}

    def format_outcomes(row: Row) -> str:
        is_faster = row["median presentations"] > 2 * integer_row["median presentations"]
        is_more_accurate = row["test error"].mean > 2 * integer_row["test error"].mean
        speed_claim = f"'Integers need far fewer presentations': {outcomes[is_faster]}."
        return f"{speed_claim} 'They generalize better': {outcomes[is_more_accurate]}."

    return [
        f"'Integers learn the task': {outcomes[integer_row['stuck, %'] < 50]}. A run counts as stuck if its training "
        f"error exceeds {_TARGET_ERROR} after {_MAX_UPDATES:,} presentations (updates).",
        format_outcomes(float_row),
        f"With fbp's initial weights within 10 of zero: {format_outcomes(large_initialization_row)} "
        "That would make large initial weights a possible cause, not a proven one.",
    ]


def run_study(config: StudyConfig) -> StudyResult:
    seeds = range(config.repeat_count or 100)
    rows: list[Row] = []
    for (program, width), published in _PUBLISHED.items():
        config.progress_callback("The four simulations", len(rows) / len(_PUBLISHED))
        summary = _summarize_runs(program, width, seeds) | {"ns each": _measure_update_nanoseconds(program, width)}
        rows.append({"simulation": f"{program} {width}", "published": ", ".join(map(str, published)), **summary})
    config.progress_callback("Other initializations and rounding modes", 0)
    initialization_rows = [
        {"start": f"{program}, within {bound}", **_summarize_runs(program, 8, seeds, start=bound)}
        for program, bound in (("fbp", 2), ("fbp", 5), ("fbp", 10), ("ibp", 5))
    ]
    modes = ("stochastic", "truncate")
    rounding_rows = [{"rounding": mode, **_summarize_runs("ibp", 8, seeds, rounding=mode)} for mode in modes]
    config.progress_callback("Saturation", 0)
    histories = {name: _record_history(seeds[:10], options) for name, options in _SATURATION_VARIANTS.items()}
    tables = {
        f"The paper's table over {len(seeds)} seeds (published: presentations, training error, test error)": rows,
        "Larger starting weights, 8 hidden units": initialization_rows,
        "Other roundings, ibp 8": rounding_rows,
        "Saturation, ibp 8": [{"weights": name, **_summarize_history(history)} for name, history in histories.items()],
    }
    panels = [
        partial(_draw_histories, histories, column=1, title="Saturation", ylabel="saturated weights, %"),
        partial(_draw_histories, histories, column=0, title="Convergence", ylabel="training error", yscale="log"),
    ]
    return StudyResult(tables, _evaluate_claims(rows[0], rows[2], initialization_rows[2]), panels)
