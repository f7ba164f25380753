"""The options for reading a file, and the size limits on tables."""

from dataclasses import dataclass, fields
from typing import Literal

from nomul.errors import require

MAX_COLUMNS = 70_000
MAX_CATEGORIES = 10_000
MAX_TABLE_BYTES = 2 * 2**30
"""The limit on the decompressed size of a table that is held in memory."""
MAX_LINE_LENGTH = 2**24
MAX_CELLS = MAX_TABLE_BYTES // 8
SIZE_LIMIT_MESSAGE = f"its size exceeds the limit of {MAX_TABLE_BYTES >> 30} GB"


def check_column_count(column_count: int) -> None:
    require(column_count <= MAX_COLUMNS, f"the data has more than the limit of {MAX_COLUMNS:,} columns")


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for format detection. An option that is None is detected from the file."""

    sheet: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    """Additional sentinels for a missing value."""

    def with_defaults(self, stored: ReadOptions) -> ReadOptions:
        """Combine these options with `stored`, the options of a model's training file.

        The `missing` sentinels are merged. The other stored options apply only where detection is ambiguous or fails.
        """
        options = {field.name: getattr(self, field.name) for field in fields(ReadOptions)}
        options["missing"] = tuple(dict.fromkeys((*self.missing, *stored.missing)))
        return _MergedReadOptions(**options, defaults=stored, explicit_missing=self.explicit_missing)

    @property
    def defaults(self) -> ReadOptions:
        """The fallback options that `with_defaults` set."""
        return ReadOptions()

    @property
    def explicit_missing(self) -> tuple[str, ...]:
        """The `missing` sentinels that were specified for this file, as opposed to stored in a model."""
        return self.missing


@dataclass(frozen=True)
class _MergedReadOptions(ReadOptions):
    """This is a subclass so that the fields of `ReadOptions` are exactly those that a model file stores."""

    defaults: ReadOptions = ReadOptions()
    explicit_missing: tuple[str, ...] = ()
