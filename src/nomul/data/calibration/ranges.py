"""The ranges that the user declares the sensors to deliver, in the table's units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nomul.data.table import Table
from nomul.errors import NomulError, require

type Bounds = tuple[float, float]


@dataclass(frozen=True)
class InputRanges:
    """The `default` range, and overrides `by_column`, keyed by name or by 1-based index among the inputs."""

    default: Bounds | None = None
    by_column: Mapping[str, Bounds] = field(default_factory=dict)

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """Parse the values of `--input-range`, each `LOW:HIGH` or `COLUMN=LOW:HIGH`."""
        bounds: dict[str, Bounds] = {}
        for argument in arguments:
            column_name, _, text = argument.rpartition("=")
            require(column_name not in bounds, f"--input-range is set twice for {column_name or 'all columns'!r}")
            bounds[column_name] = _parse_bounds(text.split(":"), argument)
        return cls(bounds.pop("", None), bounds)

    @classmethod
    def from_parameter(cls, parameter: Any) -> Self:
        """Convert an estimator's `input_range`: None, `(low, high)`, or a mapping from column name to such a pair."""
        if isinstance(parameter, Mapping):
            return cls(None, {str(name): _parse_bounds(pair, pair) for name, pair in parameter.items()})
        return cls(None if parameter is None else _parse_bounds(parameter, parameter))

    def resolve_columns(self, table: Table) -> dict[str, Bounds]:
        """Return the bounds of each numeric column that has any. An 8- or 16-bit integer dtype declares its own."""
        named_bounds = {table.find_column(key).name: bounds for key, bounds in self.by_column.items()}
        resolved = {}
        for column in table.columns:
            if not column.is_numeric:
                require(column.name not in named_bounds, f"column {column.name!r} holds categories, so it has no range")
            elif bounds := named_bounds.get(column.name, self.default):
                resolved[column.name] = bounds
            elif (dtype := column.to_numbers().dtype).kind in "iu" and dtype.itemsize <= 2:
                resolved[column.name] = np.iinfo(dtype).min, np.iinfo(dtype).max
        return resolved

    def __bool__(self) -> bool:
        return bool(self.default or self.by_column)


def _parse_bounds(pair: Any, original: object) -> Bounds:
    try:
        low, high = map(float, pair)
    except TypeError, ValueError:
        raise NomulError(f"an input range is two numbers, such as -40:125 or (-40, 125), not {original!r}") from None
    require(math.isfinite(high - low) and low < high, f"an input range needs finite LOW < HIGH, not {original!r}")
    return low, high
