"""The non-dominated candidates, written as model files, a CSV table and a plot."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Literal

from matplotlib.axes import Axes

from nomul.api.model import Model
from nomul.backends.c.footprint import estimate_footprint
from nomul.backends.c.latency import bound_instructions
from nomul.backends.c.selection import select_budgeted_program
from nomul.cost.budget import estimate_resources
from nomul.data.dataset import Dataset
from nomul.evaluation.metrics import compute_metric, evaluate_network, predict_targets
from nomul.ir import Budget
from nomul.ir.serialization import serialize_network
from nomul.training import TrainingSet
from nomul.training.signal_set import SignalSet
from nomul.util.files import write_atomically
from nomul.util.plots import render_png

Cost = Literal["flash", "instructions", "luts"]


@dataclass(frozen=True)
class ParetoPoint:
    """One row of `front.csv`. The field names are public, as its columns and as JSON keys."""

    file: str
    layers: str
    nonzero_weights: int | None
    cost: int
    validation_score: float
    test_score: float | None


def _estimate_cost(model: Model, cost: Cost) -> int:
    budget = model.budget or Budget()
    if budget.is_fpga:
        return estimate_resources(model, budget)["luts"]
    program = select_budgeted_program(model)
    if cost == "instructions" and budget.instructions:
        return bound_instructions(program, budget.chip)
    return round(program.instructions) if cost == "instructions" else estimate_footprint(program, budget.chip).flash


def write_pareto_front(
    models: Sequence[Model],
    validation_set: TrainingSet | SignalSet,
    test_set: Dataset | None,
    cost_name: Cost,
    directory: Path,
) -> list[ParetoPoint]:
    """Write the Pareto front of `models`, `front.csv` and `front.png` to `directory`.

    Returns:
        The front, in order of increasing cost. Only `validation_set` selects it; `test_set` is only reported.
    """
    costs = [_estimate_cost(model, cost_name) for model in models]
    if isinstance(validation_set, SignalSet):
        predictions = (predict_targets(model, validation_set.samples, validation_set.starts) for model in models)
    else:
        predictions = (predict_targets(model, validation_set.quantized_inputs) for model in models)
    scores = [compute_metric(validation_set.targets, y_pred) for y_pred in predictions]
    points: list[ParetoPoint] = []
    files = {}
    for cost, score, model in sorted(zip(costs, scores, models, strict=True), key=lambda row: (row[0], -row[1])):
        if not points or score > points[-1].validation_score:
            file_name, shape = f"{cost_name}-{cost}.nomul", "-".join(map(str, model.shape))
            test_score = evaluate_network(model, test_set).score if test_set else None
            weight_count = None if model.truth_tables else model.nonzero_weight_count
            points.append(ParetoPoint(file_name, shape, weight_count, cost, score, test_score))
            files[file_name] = serialize_network(model)
    table, header = io.StringIO(), [cost_name if name == "cost" else name for name in asdict(points[0])]
    csv.writer(table).writerows([header, *map(astuple, points)])

    def draw_plot(axes: Axes) -> None:
        front_costs, front_scores = [point.cost for point in points], [point.validation_score for point in points]
        axes.plot(costs, scores, ".", color="0.6", label="all candidates, validation")
        axes.plot(front_costs, front_scores, "o-", drawstyle="steps-post", label="Pareto front, validation")
        if test_set:
            axes.plot(front_costs, [point.test_score or 0 for point in points], "x", label="Pareto front, test")
        metric_name = "accuracy" if validation_set.is_classification else "R²"
        axes.set(xscale="log", xlabel=f"estimated {cost_name}", ylabel=metric_name)

    files |= {"front.csv": table.getvalue().encode(), "front.png": render_png([draw_plot])}
    write_atomically({directory / name: content for name, content in files.items()})
    return points
