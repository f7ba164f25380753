"""A file's layout, which separates its data rows from comments, repeated headers and totals."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from nomul.data.cells import Cells, DeferredText, get_strings
from nomul.data.missing import is_missing_token, match_missing_tokens, parse_number
from nomul.data.readers.numbers import NUMBER_LIKE
from nomul.data.readers.totals import find_titled_totals
from nomul.data.table import Column, SkippedLine, SkipReason, Table, normalize_name
from nomul.errors import NomulError
from nomul.ir import IntArray

SAMPLE_ROWS = 400
_CHECKED_COLUMN_COUNT = 6
_COMMENT = r"^\s*(#|//|%)"
# This excludes the letters of exponents and of ISO 8601.
_LETTER = r"^\pL|[\pL--eETZ]"
_SHEET_ERROR = re.compile(r"#\S+[!?]|#N/\w|#{3,}")
_WORD = re.compile(r"\W*[^\W\d]{2}")
# A horizontal rule or code fence, the echo of Ctrl-C, the row count of an SQL client, or line noise.
_DECORATION = re.compile(r"\s*(?:[-=*~`]{3}|\^C|\(\d+ rows|.*\ufffd)")
_TIMESTAMP_OR_NUMBER = re.compile(rf"{NUMBER_LIKE}|^\d[\d:/.TZ+ -]{{4,}}$|^(?i:[+-]?inf(inity)?)$")

type CellType = Literal["missing", "number", "text"]


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def has_comment_prefix(self) -> bool:
        return bool(self.cells and re.match(_COMMENT, self.cells[0]))


def build_frame(rows: Mapping[int, Sequence[str | None]], column_count: int) -> tuple[pl.DataFrame, IntArray]:
    """Convert `rows`, which maps line numbers to fields, to a frame of text and an array of line numbers."""
    columns = list(zip(*rows.values(), strict=True)) or [()] * column_count
    frame = pl.DataFrame([pl.Series(str(index), cells, pl.String) for index, cells in enumerate(columns)])
    return frame, np.array(list(rows), np.uint32)


def format_field_count_error(line_number: int, field_count: int, expected_count: int) -> str:
    return f"line {line_number}: expected {expected_count} fields, got {field_count}"


def compute_numeric_fraction(cells: Sequence[str]) -> float:
    return sum(classify_cell(cell) == "number" for cell in cells) / max(1, len(cells))


def classify_cell(cell: str) -> CellType:
    return "missing" if is_missing_token(cell) else "number" if _TIMESTAMP_OR_NUMBER.match(cell.strip()) else "text"


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """The column names. A column with no header field has an empty name."""
    units: list[str]
    first_line: int
    numeric_indices: list[int]
    """The columns that contain mostly numbers in the sample."""
    preamble: tuple[SkippedLine, ...]
    """The lines before `first_line` that are skipped, except blank ones."""
    preamble_rows: frozenset[tuple[str, ...]] = frozenset()
    """The stripped cells of the titles and units, which concatenated files repeat."""
    messages: tuple[str, ...] = ()
    column_offset: int = 0
    """The count of a sheet's columns to the left of the table."""

    def add_notes(self, table: Table) -> Table:
        """Add the preamble and the messages to the file's first `table`."""
        return replace(table, skipped=(*self.preamble, *table.skipped)).add_messages(*self.messages)

    def parse_rows(self, rows: Iterable[Row], final_line: int | None = None, is_terminated: bool = True) -> Table:
        """Build a table from rows of any length. `is_terminated` is whether a newline ends the file's `final_line`."""
        width, data_rows, skipped = len(self.names), {}, []
        min_width = max((index + 1 for index, name in enumerate(self.names) if name), default=width)
        for row in rows:
            line_number, cells = row
            if line_number < self.first_line:
                continue
            if len(cells) == width:
                data_rows[line_number] = cells
            elif min_width <= len(cells) and not "".join(cells[width:]).strip():
                data_rows[line_number] = (cells + [""] * width)[:width]
            elif self._is_repeated_header(cells):
                skipped.append((line_number, SkipReason.HEADER))
            elif self._is_comment_or_log_message(row) or tuple(map(str.strip, cells)) in self.preamble_rows:
                skipped.append((line_number, SkipReason.METADATA))
            elif not row.filled_count:
                skipped.append((line_number, SkipReason.EMPTY))
            elif line_number == final_line and len(cells) < width and not (is_terminated and self._has_text(cells)):
                skipped.append((line_number, SkipReason.TRUNCATED))
            else:
                message = format_field_count_error(line_number, len(cells), width)
                raise NomulError(f"{message}; correct the line or set --separator")
        table = self.build_table(*build_frame(data_rows, width))
        return replace(table, skipped=(*table.skipped, *skipped))

    def _has_text(self, cells: Sequence[str]) -> bool:
        """Return whether a numeric column has text in `cells`."""
        return any(classify_cell(cells[index]) == "text" for index in self.numeric_indices if index < len(cells))

    def _is_comment_or_log_message(self, row: Row) -> bool:
        if row.cells and _DECORATION.match(row.cells[0]) and not compute_numeric_fraction(row.cells):
            return True
        if 0 in self.numeric_indices:
            # Where rows start with a number, text such as "Sensor reset" or "mode:DIO, clock div:1" is a log message.
            is_text = row.cells and _WORD.match(row.cells[0]) and not compute_numeric_fraction(row.cells)
            is_short_row = len(row.cells) > 1 and is_missing_token(row.cells[0])
            return row.has_comment_prefix or bool(is_text and not is_short_row)
        # A label such as #1 before numbers starts a malformed row, not a comment.
        return row.has_comment_prefix and compute_numeric_fraction(row.cells[1:]) < 1

    @property
    def _has_named_numbers_first(self) -> bool:
        return 0 in self.numeric_indices and self.names[0][:1].isalpha()

    def _is_repeated_header(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` are the names, or whether two or more numeric columns hold their own names."""
        cells = [field.strip() for field in fields[-len(self.names) :]]
        if len(cells) < len(self.names) or len(self.numeric_indices) < 2 or not self._has_named_numbers_first:
            return cells == self.names
        cells, names = list(map(normalize_name, cells)), list(map(normalize_name, self.names))
        # After a device resets, its header may continue the line that the reset truncated.
        if not cells[0].endswith(names[0]):
            return False
        # Names in another order are no repeat.
        changed = (index for index in range(1, len(names)) if cells[index] != names[index])
        return not any(index in self.numeric_indices or cells[index] in names for index in changed)

    def build_table(self, text_columns: Iterable[Cells], line_numbers: IntArray) -> Table:
        """Build a table from columns of text, without empty rows, comments, repeated headers and final totals."""
        frame = list(text_columns)
        reasons, row_count = self._find_skipped_rows(frame), len(line_numbers)

        def follows_gap(row: int) -> bool:
            return row - 1 in reasons or line_numbers[row] > line_numbers[row - 1] + 1

        total_rows = find_titled_totals(frame, 0 in self.numeric_indices, follows_gap)
        reasons |= dict.fromkeys(sorted(total_rows), SkipReason.METADATA)
        skipped = tuple((int(line_numbers[index]), reason) for index, reason in reasons.items())
        if reasons:
            data_indices = np.delete(np.arange(row_count), list(reasons))
            frame, line_numbers = [cells[data_indices] for cells in frame], line_numbers[data_indices]
        columns = [
            Column(name or f"column {index + 1 + self.column_offset}", cells, unit, line_numbers, has_header=bool(name))
            for index, (name, unit, cells) in enumerate(zip(self.names, self.units, frame, strict=True))
        ]
        if not self.names[0] and any(self.names[1:2]) and _starts_with_integers(frame[0]):
            # pandas and R write their index with no name. After sampling, its values no longer look like row numbers.
            columns[0] = replace(columns[0], exclusion_reason="row numbers")
        return Table(tuple(columns), any(self.names), skipped=skipped)

    def _find_skipped_rows(self, frame: list[Cells]) -> dict[int, SkipReason]:
        """Apply `_get_skip_reason` to the rows that can have one."""
        candidates = self._drop_numeric_rows(frame, 0, np.arange(len(frame[0])))
        if isinstance(frame[0], DeferredText) and len(candidates):
            # Without text in its first cell, a row is no comment, so a number in any column rules it out.
            text_rows, others = frame[0].parsed.non_numeric_indices, candidates
            for column in range(1, min(len(frame), _CHECKED_COLUMN_COUNT)):
                others = self._drop_numeric_rows(frame, column, others)
            candidates = np.union1d(text_rows, others)
        if not len(candidates):
            return {}
        first = _read_stripped(frame[0], candidates)
        indices = candidates[first.is_in(self._list_header_cells(0)).to_numpy()]
        for column, cells in enumerate(frame[1:], 1):
            if len(indices):
                indices = indices[_read_stripped(cells, indices).is_in(self._list_header_cells(column)).to_numpy()]
        is_candidate = first.str.contains(_COMMENT)
        if self._has_named_numbers_first:
            is_candidate |= first.str.contains(_LETTER) & ~match_missing_tokens(first)
        indices = np.union1d(indices, candidates[is_candidate.to_numpy()])
        if not len(indices):
            return {}
        rows = zip(*(get_strings(cells[indices]).fill_null("") for cells in frame), strict=True)
        reasons = zip(indices.tolist(), map(self._get_skip_reason, rows), strict=True)
        return {index: reason for index, reason in reasons if reason}

    def _drop_numeric_rows(self, frame: list[Cells], column: int, rows: IntArray) -> IntArray:
        """Return `rows` without those that are known to have a number in `column` that the header lacks."""
        if not isinstance(cells := frame[column], DeferredText):
            return rows
        numbers = cells.parsed.values[rows]
        is_kept = ~np.isfinite(numbers)
        for cell in self._list_header_cells(column):
            if (value := parse_number(cell, None)) is not None:
                is_kept |= numbers == value
        return np.asarray(rows[is_kept])

    def _list_header_cells(self, column: int) -> list[str]:
        """Return the cells that `column` can have in an empty row or in a repeat of the header."""
        return ["", self.names[column], *(row[column] for row in self.preamble_rows if len(row) == len(self.names))]

    def _get_skip_reason(self, fields: Sequence[str]) -> SkipReason | None:
        cells = [field.strip() for field in fields]
        if not any(cells):
            return SkipReason.EMPTY
        if self._is_repeated_header(cells) or (tuple(cells) in self.preamble_rows and self._has_text(cells)):
            return SkipReason.HEADER
        is_sheet_error = _SHEET_ERROR.fullmatch(cells[0]) and compute_numeric_fraction(cells[1:])
        if not re.match(_COMMENT, cells[0]) or is_missing_token(cells[0]) or is_sheet_error:
            return None
        return SkipReason.METADATA if self._has_text(cells) or not any(cells[1:]) else None


def _read_stripped(cells: Cells, rows: IntArray) -> pl.Series:
    return get_strings(cells[rows]).str.strip_chars().fill_null("")


def _starts_with_integers(cells: Cells) -> bool:
    return bool(_read_stripped(cells, np.arange(min(len(cells), SAMPLE_ROWS))).str.contains(r"^\d+$").all())
