"""The report's section on a network's thresholds, wiring and truth tables."""

from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nomul.ir import IntArray, Network, TruthTableLayer
from nomul.ir.description import list_comparisons
from nomul.ir.statistics import count_input_reads
from nomul.report.plots import format_matrix_axes, render_data_uri

_MAX_LISTED_INPUTS = 64
_PLOT_SIZE = 5.5, 3.4


class TruthTableSection(NamedTuple):
    """`plots` has captions and data URIs. `comparisons` is empty if there are too many inputs to list."""

    plots: list[tuple[str, str]]
    comparisons: list[list[str]]


def _draw_reads(reads: IntArray, is_image: bool, axes: Axes) -> None:
    image = axes.imshow(reads, cmap="Blues", vmin=0, aspect="equal" if is_image else "auto", interpolation="nearest")
    axes.figure.colorbar(image, label="connections", ticks=MaxNLocator(integer=True))
    format_matrix_axes(axes, *(("column", "row") if is_image else ("input", "population count")))


def _draw_entries(layer: TruthTableLayer, axes: Axes) -> None:
    axes.imshow(layer.entries.T, cmap="Blues", vmin=0, vmax=1.3, aspect="auto", interpolation="nearest")
    format_matrix_axes(axes, "truth table", "address")


def build_section(network: Network) -> TruthTableSection:
    reads, shape = count_input_reads(network), network.encoding.image_dimensions
    caption = "how often the tables read each pixel" if shape else "how often each count's tables read each input"
    reads = reads.reshape(-1, *shape).sum(axis=(0, 3)) if shape else reads
    plots = [(f"The wiring: {caption}", render_data_uri(partial(_draw_reads, reads, bool(shape)), _PLOT_SIZE))]
    for number, layer in enumerate(network.truth_tables, 1):
        plot = render_data_uri(partial(_draw_entries, layer), _PLOT_SIZE)
        plots.append((f"The entries of truth tables {number}: blue is 1, and white is 0", plot))
    is_listed = not shape and network.shape[0] <= _MAX_LISTED_INPUTS
    return TruthTableSection(plots, list_comparisons(network) if is_listed else [])
