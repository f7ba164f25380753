"""The rows of totals and other statistics at the end of a table."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from nomul.data.cells import Cells, DeferredText, get_strings
from nomul.data.table import Column, SkipReason, Table

_MIN_ROW_COUNT, _MAX_TOTAL_COUNT = 11, 3
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?")
_STATISTIC = re.compile(rf"{_TOTAL.pattern}|(min(imum)?|max(imum)?|median|count|avg|std?\.? ?(dev)?|sd):?")
# A spreadsheet writes rounded cells, but sums the exact ones.
_SUM_TOLERANCE = 1e-3


def find_titled_totals(frame: Sequence[Cells], is_first_numeric: bool, follows_gap: Callable[[int], bool]) -> list[int]:
    """Return the indices of the last rows whose title is "Total", "Max" or the like. They may repeat."""
    if (row_count := len(frame[0])) < _MIN_ROW_COUNT:
        return []
    statistics = list(takewhile(lambda row: _has_title(frame[0], row, _STATISTIC), reversed(range(row_count))))
    # Among text, a single "Max" could be a name. A title in the last column could be a class.
    return statistics * (is_first_numeric or len(statistics) > 1) + [
        row
        for row in range(row_count - _MAX_TOTAL_COUNT, row_count)
        if _has_title(frame[0], row, _TOTAL) or (follows_gap(row) and _has_title(frame[-1], row, _TOTAL))
    ]


def _has_title(cells: Cells, row: int, pattern: re.Pattern[str]) -> bool:
    """Return whether the cell in `row` matches `pattern`, and no other cell equals it."""
    if isinstance(cells, DeferredText) and row not in cells.parsed.non_numeric_indices:
        return False
    strings = get_strings(cells)
    title = (strings[row] or "").strip()
    return bool(pattern.fullmatch(title)) and (strings.str.strip_chars() == title).sum() == 1


def drop_untitled_total(table: Table) -> Table:
    """Drop the last row if each filled cell is its column's sum, and one is over twice as large as any cell above."""
    if len(table) < _MIN_ROW_COUNT or len(table.columns) < 2 or not all(map(_ends_with_sum_or_blank, table.columns)):
        return table
    magnitudes = (np.abs(column.parsed.values) for column in table.columns)
    if not any(values[-1] > 2 * np.nanmax(values[:-1], initial=0) for values in magnitudes):
        return table
    last_line = table.line_numbers[-1:].tolist()
    return table.select_rows(np.arange(len(table) - 1)).add_skipped(last_line, SkipReason.METADATA)


def _ends_with_sum_or_blank(column: Column) -> bool:
    values, last_row = column.parsed.values, len(column.cells) - 1
    if np.isnan(values[last_row]):
        return last_row not in column.non_numeric_row_indices
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(
            abs(np.nansum(values[:last_row]) - values[last_row]) <= _SUM_TOLERANCE * abs(values[last_row]) < np.inf
        )
