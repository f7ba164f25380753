"""The result of each format's reader."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nomul.data.table import Table
from nomul.ir import BoolArray


@dataclass(frozen=True)
class Source:
    """A file's blocks, before missing values are replaced and numbers are normalized."""

    blocks: Iterable[Table]
    separator: str | None = None
    decimal: str | None = None
    """The decimal mark, if the format declares it."""
    is_text: bool = True
    """Whether every column holds text, in which numbers may have a locale's format."""
    numeric_cells: Mapping[str, BoolArray] = field(default_factory=dict)
    """For a workbook: a mask, by column name, of the cells that it stores as numbers."""
