"""The definition of a missing value: the built-in tokens, and the sentinels that `--missing` adds.

This module does not import Polars.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nomul.data.options import ReadOptions
from nomul.ir import BoolArray

if TYPE_CHECKING:
    import polars as pl

    from nomul.data.table import Column, Table

_SHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!")
_GERMAN_SHEET_ERRORS = ("#nv", "#wert!")
_PLACEHOLDERS = (
    "",
    "?",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "na",
    "n/a",
    "n.a.",
    "<na>",
    "nan",
    "null",
    "none",
    "missing",
)
# Microsoft's C libraries print these for NaN, and MySQL and PostgreSQL write the last for NULL.
_PROGRAM_TOKENS = ("-nan(ind)", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind", "\\n")
_MISSING_TOKENS = (*_PLACEHOLDERS, *_SHEET_ERRORS, *_GERMAN_SHEET_ERRORS, *_PROGRAM_TOKENS)

NUMBER_MARKS = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark and the thousands separator for each value of `--decimal`."""
NUMBER_PATTERNS = {
    decimal: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?$"
    for decimal, (mark, thousands) in NUMBER_MARKS.items()
}
"""The syntax of a number for each value of `--decimal`."""


def is_missing_token(text: str) -> bool:
    """Return whether `text` denotes a missing number, ignoring letter case and surrounding whitespace."""
    return text.strip().lower() in _MISSING_TOKENS


def is_missing_label(text: str) -> bool:
    """Return whether `text` denotes a missing class label. "none" is a valid label."""
    return is_missing_token(text) and text.strip().lower() != "none"


def match_missing_tokens(cells: pl.Series) -> pl.Series:
    """Apply `is_missing_token` to stripped `cells`. A null cell is missing."""
    return cells.str.to_lowercase().is_in(_MISSING_TOKENS).fill_null(True)


def parse_number(text: str, decimal: str | None) -> float | None:
    """Return the value of the sentinel `text`, or None if it is not a number. `decimal` disambiguates "1,000"."""
    text = text.strip().replace("\u2212", "-")
    candidates = [text]
    for name in (decimal or "point", *NUMBER_MARKS):
        if re.match(NUMBER_PATTERNS[name], text):
            mark, thousands = NUMBER_MARKS[name]
            candidates.append(re.sub(f"[{thousands}' ]", "", text).replace(mark, "."))
    float_pattern = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.ASCII | re.IGNORECASE)
    return next(map(float, filter(float_pattern.fullmatch, candidates)), None)


class MissingValueFilter:
    """Masks the cells that match `options.missing` in one file's blocks, and tracks the unmatched sentinels.

    It parses no cell itself: a comparison by value uses `Column.parsed`, which the masked column inherits.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._sentinels = options.missing
        self.unmatched = list(dict.fromkeys(options.explicit_missing))

    def replace_text(self, table: Table) -> Table:
        """Mask the matches that do not depend on the decimal mark, so that they do not affect its detection."""
        values = {sentinel: None if "," in sentinel else parse_number(sentinel, None) for sentinel in self._sentinels}
        return replace(table, columns=tuple(self._mask_column(column, values, False) for column in table.columns))

    def replace_values(self, table: Table, decimal: str | None) -> Table:
        """Mask all matches in a table whose numbers have decimal points. `decimal` applies to the sentinels."""
        values = {sentinel: parse_number(sentinel, decimal) for sentinel in self._sentinels}
        return replace(table, columns=tuple(self._mask_column(column, values, True) for column in table.columns))

    def _mask_column(self, column: Column, values: dict[str, float | None], is_normalized: bool) -> Column:
        if not values:
            return column
        numbers = column.parsed.values
        is_missing = np.zeros(len(numbers), bool)
        for sentinel, value in values.items():
            matches = np.zeros(len(numbers), bool) if value is None else _match_value(numbers, value)
            # A cell with the sentinel's text has either its value or none.
            if not isinstance(column.cells, np.ndarray) and len(rows := np.flatnonzero(matches | np.isnan(numbers))):
                text = column.select_rows(rows).strings.str.strip_chars()
                if not is_normalized:
                    # Until the decimal mark is known, "1.000" may be a thousand.
                    matches[rows] &= ~text.str.contains(r"\.\d{3}$").fill_null(False).to_numpy()
                matches[rows] |= text.eq_missing(sentinel.strip()).to_numpy()
            if sentinel in self.unmatched and matches.any():
                self.unmatched.remove(sentinel)
            is_missing |= matches
        return column.mask_cells(is_missing) if is_missing.any() else column


def _match_value(numbers: NDArray[Any], value: float) -> BoolArray:
    """Compare `numbers` with `value`. A non-integer `value` also matches its float32 rounding in any wider dtype."""
    dtype = numbers.dtype if numbers.dtype.kind == "f" else np.dtype(np.float64)
    if dtype.itemsize > 4 and not (value.is_integer() and abs(value) < 2**53):
        dtype = np.dtype(np.float32)
    with np.errstate(over="ignore", under="ignore"):
        rounded = dtype.type(value)
        is_representable = np.isfinite(rounded) and rounded != 0
        matches: BoolArray = numbers.astype(dtype) == rounded if is_representable else numbers == np.float64(value)
    return matches
