"""The configuration and the result of a study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from nomul.util.plots import Panel, render_png

type Row = dict[str, Any]
"""One row of a table, by column name. The column names are JSON keys."""


@dataclass(frozen=True)
class StudyConfig:
    """The options that all studies share.

    Attributes:
        data_directory: Holds the data sets as CSV files. With None they are fetched from OpenML.
        repeat_count: The number of splits or seeds. None selects the study's default.
        progress_callback: Is called with the name of the current stage and its completed fraction.
    """

    data_directory: Path | None = None
    repeat_count: int | None = None
    progress_callback: Callable[[str, float], None] = lambda stage, fraction: None


@dataclass(frozen=True)
class MeanAndStd:
    """A mean and a sample standard deviation. The field names are JSON keys."""

    mean: float
    deviation: float

    @classmethod
    def from_values(cls, values: ArrayLike) -> Self:
        values = np.asarray(values, np.float64)
        return cls(float(values.mean()), float(values.std(ddof=1)) if values.size > 1 else 0.0)

    def __str__(self) -> str:
        format_spec = ".0f" if abs(self.mean) >= 200 else ".1f" if abs(self.mean) >= 1 else ".2g"
        return f"{self.mean:{format_spec}} +/- {self.deviation:{format_spec}}"


@dataclass(frozen=True)
class StudyResult:
    """The `tables` by title, the `notes` that explain them, and the `panels` of the plot."""

    tables: dict[str, list[Row]]
    notes: list[str]
    panels: Sequence[Panel]

    def render_plot(self) -> bytes:
        return render_png(self.panels)


def build_dot_plot(title: str, x_label: str, rows: list[Row], columns: Sequence[str]) -> Panel:
    """Return a panel with one line for each of `rows`, labeled by its first cell, and one marker for each column."""

    def draw_panel(axes: Axes) -> None:
        for column_index, column in enumerate(columns):
            cells = {index: row[column] for index, row in enumerate(rows) if column in row}
            points = [cell if isinstance(cell, MeanAndStd) else MeanAndStd(cell, 0) for cell in cells.values()]
            x, x_error = [point.mean for point in points], [point.deviation for point in points]
            y = [index + 0.16 * (column_index - (len(columns) - 1) / 2) for index in cells]
            axes.errorbar(x, y, xerr=x_error, fmt="osD^"[column_index], label=column)
        axes.set_yticks(range(len(rows)), [next(iter(row.values())) for row in rows])
        axes.set(title=title, xlabel=x_label, ylim=(len(rows) - 0.4, -1.3))

    return draw_panel
