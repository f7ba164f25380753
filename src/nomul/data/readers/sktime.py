"""The .ts format of sktime and aeon: one case per line, with colons between its channels and its label."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from nomul.data.options import check_column_count
from nomul.data.readers.layout import build_frame
from nomul.data.readers.source import Source
from nomul.data.readers.text import Block
from nomul.data.readers.truncation import parse_blocks
from nomul.data.signal.recordings import SampleTable, compute_offsets
from nomul.data.table import Column, SkippedLine, SkipReason, Table
from nomul.errors import NomulError, require

SIGNATURE = re.compile(
    r"(?:\s*[%#].*\n)*+\s*@(?:problemname|timestamps|univariate|missing|dimensions?|classlabel|targetlabel)\s",
    re.IGNORECASE,
)
_TIMESTAMPED_VALUE = re.compile(r"\([^()]*,([^(),]*)\)")


def read_source(first: Block, rest: Iterator[Block], as_signal: bool = False) -> Source:
    """Read the columns `channel1_t1`, `channel1_t2` and so on, in the file's order, and then `class` or `target`.

    With `as_signal`, the rows are samples instead, and the cases may have unequal lengths.
    """
    enabled_tags = set()
    for line_number, line in first.enumerate_lines():
        tag, *values = line.lower().split() or [""]
        if tag == "@data":
            target = "class" if "@classlabel" in enabled_tags else "target" if "@targetlabel" in enabled_tags else None
            parser = _CaseParser(target, "@timestamps" in enabled_tags)
            first = first.slice_from(line_number + 1)
            if as_signal:
                return Source(map(parser.parse_samples, chain([first], rest)), ",", "point")
            return Source(parse_blocks(first, rest, parser.parse_block), ",", "point")
        if values[:1] == ["true"]:
            enabled_tags.add(tag)
    raise NomulError("it has no @data line")


@dataclass
class _CaseParser:
    target: str | None
    has_timestamps: bool
    channel_lengths: list[int] | None = None
    """The sample count of each channel in the first case."""

    def _split_cases(self, block: Block, skipped: list[SkippedLine]) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield each case's line number, channels and any label. Comments are appended to `skipped`."""
        for line_number, line in block.enumerate_lines():
            if not line.strip() or line.lstrip().startswith(("#", "%")):
                skipped += [(line_number, SkipReason.METADATA)] * bool(line.strip())
                continue
            fields = (_TIMESTAMPED_VALUE.sub(r"\1", line) if self.has_timestamps else line).split(":")
            labels = [fields.pop().strip()] if self.target else []
            yield line_number, fields, labels

    def parse_samples(self, block: Block) -> Table:
        rows, skipped = {}, list[SkippedLine]()
        for line_number, fields, labels in self._split_cases(block, skipped):
            lengths = [field.count(",") + 1 for field in fields]
            self.channel_lengths = self.channel_lengths or lengths
            if len(lengths) == len(self.channel_lengths) and len(set(lengths)) == 1:
                rows[line_number] = [*fields, *labels]
            elif line_number == block.unterminated_line and self.channel_lengths:
                skipped.append((line_number, SkipReason.TRUNCATED))
            else:
                require(lengths, f"line {line_number} has no ':' before its label")
                message = f"expected {len(self.channel_lengths)} channels of one length, got the lengths {lengths[:8]}"
                raise NomulError(f"line {line_number}: {message}")
        if not self.channel_lengths:
            raise NomulError("it has no rows")
        channel_count = len(self.channel_lengths)
        frame, line_numbers = build_frame(rows, channel_count + bool(self.target))
        channels = [frame.to_series(index).str.split(",") for index in range(channel_count)]
        counts = channels[0].list.len().to_numpy()
        sample_lines = line_numbers.repeat(counts)
        columns = (Column(f"x{i}", cells.explode(), line_numbers=sample_lines) for i, cells in enumerate(channels))
        name = self.target or "class"
        label = Column(name, frame.to_series(-1), line_numbers=line_numbers, is_categorical=name == "class")
        offsets, attributes = compute_offsets(counts), (label,) * bool(self.target)
        return SampleTable(tuple(columns), False, (name,), None, tuple(skipped), (), offsets, attributes)

    def parse_block(self, block: Block) -> Table:
        rows, skipped = {}, list[SkippedLine]()
        for line_number, fields, labels in self._split_cases(block, skipped):
            lengths = [field.count(",") + 1 for field in fields]
            check_column_count(sum(lengths) + 1)
            self.channel_lengths = self.channel_lengths or lengths
            if lengths and lengths == self.channel_lengths:
                rows[line_number] = [*",".join(fields).split(","), *labels]
            elif line_number == block.unterminated_line and sum(lengths) < sum(self.channel_lengths):
                skipped.append((line_number, SkipReason.TRUNCATED))
            else:
                require(lengths, f"line {line_number} has no ':' before its label")
                message = f"line {line_number} has channels of {lengths[:8]} samples, not {self.channel_lengths[:8]}"
                raise NomulError(f"{message}; the cases in a .ts file must have equal lengths, unless --signal is set")
        if not self.channel_lengths:
            raise NomulError("it has no rows")
        channels = enumerate(self.channel_lengths, 1)
        names = [f"channel{channel}_t{sample + 1}" for channel, length in channels for sample in range(length)]
        names += [self.target] if self.target else []
        frame, line_numbers = build_frame(rows, len(names))
        columns = (
            Column(name, cells, line_numbers=line_numbers, is_categorical=name == "class")
            for name, cells in zip(names, frame, strict=True)
        )
        # In a file without labels, no sample may be selected as the target.
        return Table(tuple(columns), target_names=(self.target or "class",), skipped=tuple(skipped))
