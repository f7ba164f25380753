"""Reading a table from a test's own content."""

from nomul.data.options import ReadOptions
from nomul.data.readers.dispatch import read_table


def read_content(content, directory, stored=None, **options):
    path = directory / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, "train", ReadOptions(**options).with_defaults(stored or ReadOptions()))


def get_values(column):
    """Numbers or text, with None for a missing cell."""
    if column.is_numeric:
        return [None if number != number else number for number in column.to_numbers().tolist()]
    categories, codes = column.factorize()
    return [[*categories, None][code] for code in codes]


def get_rows(table):
    return [list(row) for row in zip(*map(get_values, table.columns), strict=True)]
