"""Khan's equation 1 on functions of one variable."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from nomul.api.estimators import Regressor
from nomul.api.model import Model
from nomul.ir import FloatArray
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult
from nomul.training.one_variable import OneVariable

_FUNCTIONS: dict[str, Callable[[FloatArray], FloatArray]] = {"sin x": np.sin, "x^2": np.square, "|x|": np.abs}
_UNIT_COUNTS = (8, 16, 32)
_TRAINING_GRID, _TEST_GRID = np.linspace(-2, 2, 997), np.linspace(-2, 2, 4001)
_NOTE = (
    "The paper proves that the error can be made arbitrarily small, and publishes no measurement. Errors are over "
    "4,001 points, nearly all outside the training set. The exported network has alpha = 1 and a 10-bit input."
)


def _compute_errors(function: Callable[[FloatArray], FloatArray], unit_count: int, seed: int) -> dict[str, FloatArray]:
    """Return the absolute errors on `_TEST_GRID`, by column name."""
    fit_function = partial(OneVariable.fit_function, function, -2, 2, units=unit_count, seed=seed)
    multiplier_free = fit_function(alpha=1)
    predictions = {"alpha = sqrt 2": fit_function()(_TEST_GRID), "alpha = 1": multiplier_free(_TEST_GRID)}
    predictions["exported"] = Model.of(multiplier_free.to_network()).predict(_TEST_GRID[:, None])
    return {column: np.abs(values - function(_TEST_GRID)) for column, values in predictions.items()}


def _draw_errors(axes: Axes, title: str, errors: dict[str, FloatArray]) -> None:
    for label, error in reversed(errors.items()):
        axes.semilogy(_TEST_GRID, error, label=label, linewidth=1)
    axes.set(title=title, xlabel="x", ylabel="error", ylim=(1e-8, 1))


def run_study(config: StudyConfig) -> StudyResult:
    rows: list[Row] = []
    panels, seeds = [], range(config.repeat_count or 3)
    for name, function in _FUNCTIONS.items():
        for unit_count in _UNIT_COUNTS:
            title = f"{name}, {unit_count} units"
            config.progress_callback(title, len(rows) / ((len(_UNIT_COUNTS) + 1) * len(_FUNCTIONS)))
            runs = [_compute_errors(function, unit_count, seed) for seed in seeds]
            max_errors = {column: MeanAndStd.from_values([run[column].max() for run in runs]) for column in runs[0]}
            rows.append({"function": title, **max_errors})
        panels.append(partial(_draw_errors, title=title, errors=runs[0]))
        models = [Regressor(random_state=seed).fit(_TRAINING_GRID[:, None], function(_TRAINING_GRID)) for seed in seeds]
        errors = [np.abs(model.predict(_TEST_GRID[:, None]) - function(_TEST_GRID)).max() for model in models]
        rows.append({"function": f"{name}, default trainer", "exported": MeanAndStd.from_values(errors)})
    return StudyResult({"Largest error on -2 to 2": rows}, [_NOTE], panels)
