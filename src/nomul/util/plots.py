"""Rendering of Matplotlib panels in a common style."""

import io
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Panel = Callable[[Axes], object]


def render_png(panels: Sequence[Panel], size: tuple[float, float] = (6, 4.4)) -> bytes:
    """Render `panels` in one row, or in a 2x2 grid if there are four. `size` is that of one panel, in inches."""
    row_count = 2 if len(panels) == 4 else 1
    column_count = len(panels) // row_count
    figure, content = Figure((size[0] * column_count, size[1] * row_count), layout="constrained"), io.BytesIO()
    for draw, axes in zip(panels, figure.subplots(row_count, column_count, squeeze=False).flat, strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        draw(axes)
        if axes.get_legend_handles_labels()[1]:
            axes.legend(fontsize="small")
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
