"""Tables with one window per line, such as the UCR archive's."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from nomul.data.labels import Task, infer_task
from nomul.data.screening import get_exclusion_reason
from nomul.data.signal.recordings import Recordings, Runs
from nomul.data.table import Column, Table
from nomul.data.target_selection import holds_classes, select_target
from nomul.errors import require

type SampleColumns = dict[str, list[Column]]
"""By channel name, the columns of its samples in time order."""

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def find_sample_columns(table: Table, excluded_names: Collection[str], channel_count: int = 1) -> SampleColumns:
    """Return the series among the columns, such as `ax_0`, `ay_0`, `ax_1` and so on. It is empty if there is none.

    Without a header, the columns are `channel_count` channels, sample-major.
    """
    columns = [column for column in table.columns if column.name not in excluded_names]
    if not table.has_column_names:
        is_whole = columns and len(columns) % channel_count == 0
        return {f"x{index}": columns[index::channel_count] for index in range(channel_count * bool(is_whole))}
    by_template = defaultdict(list)
    for column in columns:
        if len(parts := _NUMBER.split(column.name)) > 1:
            by_template[tuple(parts[::2])].append((parts, column))
    series = defaultdict(list)
    for members in by_template.values():
        # Of several numbers in a name, the time has the most values.
        index = max(range(len(members[0][0]) - 2, 0, -2), key=lambda i: len({parts[i] for parts, _ in members}))
        for parts, column in members:
            prefix = re.sub(r"(^|[\W_]+)t?$", "", "".join(parts[:index]))
            name = prefix + "".join(parts[index + 1 :]).rstrip("])")
            series[name.strip("_-. ") or "x0"].append((float(parts[index]), column))
    length = max(map(len, series.values()), default=0)
    channels = {name: members for name, members in series.items() if len(members) > max(1, length / 2)}
    return {name: [c for _, c in sorted(members, key=lambda member: member[0])] for name, members in channels.items()}


def select_line_target(table: Table, excluded_names: set[str], task: Task | None) -> tuple[str, list[str]]:
    """Return the first column if it is the label, as in the UCR archive, or else the target of an ordinary table."""
    first, last = table.columns[0], table.columns[-1]
    is_label = not table.has_column_names and first.name not in excluded_names and not holds_classes(last)
    if is_label and (holds_classes(first) or infer_task([first]) == "classify") and task != "regress":
        return first.name, ["the target is the first column; --target overrides"]
    return select_target(table, excluded_names, task)


def find_leading_ids(table: Table, excluded_names: Collection[str]) -> list[str]:
    """Return the names of the first columns of a table without a header that hold IDs, timestamps or other text."""
    names = []
    for column in (column for column in table.columns if column.name not in excluded_names):
        if column.is_numeric and get_exclusion_reason(column) in (None, "constant", "empty"):
            break
        get_exclusion_reason(column)  # A column of numbers with a malformed cell is an error.
        names.append(column.name)
    return names


def convert_lines(lines: Recordings, channels: SampleColumns) -> Recordings:
    """Return one recording for each row of `lines.samples`. The columns outside `channels` become attributes."""
    table, (first_name, *_), length = lines.samples, channels, len(next(iter(channels.values())))
    for name, columns in channels.items():
        message = f"the channel {name!r} has {len(columns)} columns, but {first_name!r} has {length}"
        require(len(columns) == length, message)
    offsets, first = np.arange(len(table) + 1) * length, table.columns[0]
    line_numbers = None if first.line_numbers is None else first.line_numbers.repeat(length)
    samples = tuple(
        Column(name, np.stack([c.to_numbers() for c in columns], axis=1).ravel(), columns[0].unit, line_numbers)
        for name, columns in channels.items()
    )
    has_names = table.has_column_names and len(samples) > 1
    samples = samples if has_names else tuple(replace(c, name=f"x{index}") for index, c in enumerate(samples))
    sample_names = {column.name for columns in channels.values() for column in columns}
    attributes = [Runs(offsets[:-1], column) for column in table.columns if column.name not in sample_names]
    attributes += [Runs(offsets[runs.starts], runs.values) for runs in lines.attributes]
    table = replace(table, columns=samples, has_column_names=has_names)
    return Recordings(table, offsets, tuple(attributes), lines.rate, are_entries=True)
