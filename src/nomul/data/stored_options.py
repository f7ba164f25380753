"""Applying the read options of a model's training file to new data."""

from msgspec import structs

from nomul.data.missing import MissingValueFilter
from nomul.data.options import ReadOptions
from nomul.data.table import Table
from nomul.ir import Network


def apply_stored_options(options: ReadOptions, network: Network) -> ReadOptions:
    """Return `options` with the options stored in `network` as its defaults."""
    return options.with_defaults(ReadOptions(**structs.asdict(network.source.read_options)))


def mask_stored_missing_values(table: Table, network: Network) -> Table:
    """Replace the cells that the training file's `--missing` values match, in a table that no reader produced."""
    stored = network.source.read_options
    if not stored.missing:
        return table
    return MissingValueFilter(ReadOptions(missing=stored.missing)).replace_values(table, stored.decimal)
