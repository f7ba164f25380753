"""Weka's ARFF format, dense or sparse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from nomul.data.options import MAX_TABLE_BYTES, SIZE_LIMIT_MESSAGE, check_column_count
from nomul.data.readers.delimited import parse_regular_block
from nomul.data.readers.layout import build_frame, format_field_count_error
from nomul.data.readers.source import Source
from nomul.data.readers.text import Block
from nomul.data.readers.truncation import parse_blocks
from nomul.data.table import Column, SkipReason, Table, format_lines
from nomul.errors import NomulError, require
from nomul.ir import IntArray

SIGNATURE = re.compile(r"(?:\s*[%#].*\n)*+\s*@relation\b", re.IGNORECASE)

# A cell takes about 32 bytes while it is parsed.
_MAX_SPARSE_CELLS = MAX_TABLE_BYTES // 32
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
# A quote opens a string only at the start of a value.
_STRING = rf"(?<![^\s,{{])(?:{_QUOTED})"
_FIELD = re.compile(rf" *({_QUOTED}|[^,\t]*)(?: *(?:\t[ \t]*,?|,)[ \t]*| *$)")
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")
_WEIGHT = re.compile(r"[,\s]\{ *[\d.eE+-]+ *\}$")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.)")


class _Attribute(NamedTuple):
    name: str
    type_name: str
    """The declared type in lower case, or "nominal"."""
    sparse_default: str | None
    """The value in a sparse row that omits the attribute."""


def read_source(first: Block, rest: Iterator[Block]) -> Source:
    attributes: list[_Attribute] = []
    comment_pattern = "%.*"
    for line_number, line in first.enumerate_lines():
        if line.lstrip().lower().startswith("@data"):
            require(attributes, "it has no @attribute line")
            parser = _DataParser(attributes, re.compile(f"({_STRING})|{comment_pattern}"))
            return Source(parse_blocks(first.slice_from(line_number + 1), rest, parser.parse_block), ",", "point")
        if match := _ATTRIBUTE.match(line):
            attributes.append(_parse_attribute(_unquote(match[1]), match[2]))
            check_column_count(len(attributes))
            if re.match(r"\{[^}]*\S%", re.sub(_STRING, "", match[2])):
                # A nominal value such as 50% is declared without quotes, so only " %" starts a comment.
                comment_pattern = r"(?<!\S)%.*"
    raise NomulError("it has no @data line")


def _parse_attribute(name: str, declaration: str) -> _Attribute:
    if declaration.startswith("{"):
        first_value = re.match(rf"\{{\s*({_QUOTED}|[^,}}]*)", declaration)
        return _Attribute(name, "nominal", _unquote(first_value[1].strip()) if first_value else None)
    type_name = re.split(r"\W", declaration.lower())[0]
    require(type_name != "relational", f"its attribute {name!r} is relational; save it with one attribute per value")
    return _Attribute(name, type_name, None if type_name in ("string", "date") else "0")


def _unquote(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return _ESCAPE.sub(_decode_escape, token[1:-1])


def _decode_escape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    value = int(code[1:], 16) if code[0] == "u" else int(code, 8)
    return "\ufffd" if 0xD800 <= value <= 0xDFFF else chr(value)


def _split_fields(line: str) -> list[str]:
    fields, position = [], 0
    while position < len(line) and (match := _FIELD.match(line, position)):
        fields.append(match[1].strip())
        position = match.end()
    return fields + [""] * line.endswith(",")


@dataclass
class _DataParser:
    attributes: list[_Attribute]
    comment: re.Pattern[str]
    """The pattern that matches a quoted string as group 1, or else a comment."""
    sparse_row_count: int = 0

    def parse_block(self, block: Block) -> Table:
        is_regular = not any(character in block.text for character in "'\"%{\t")
        if is_regular and (frame := parse_regular_block(block, ",", len(self.attributes))) is not None:
            return self._build_table(frame.select(pl.all().str.strip_chars().replace("?", None)), block.line_numbers)
        self.sparse_row_count += len(re.findall(r"^[ \t]*\{", block.text, re.MULTILINE))
        require(self.sparse_row_count * len(self.attributes) <= _MAX_SPARSE_CELLS, SIZE_LIMIT_MESSAGE)
        rows, skipped, weighted_lines = {}, [], []
        for line_number, line in block.enumerate_lines():
            record = (self.comment.sub(r"\1", line) if "%" in line else line).strip()
            if not record:
                skipped += [(line_number, SkipReason.METADATA)] * ("%" in line)
                continue
            if record.endswith("}") and (weight := _WEIGHT.search(record)):
                record = record[: weight.start()].rstrip().removesuffix(",").rstrip()
                weighted_lines.append(line_number)
            try:
                rows[line_number] = self._parse_record(record, line_number)
            except NomulError:
                if line_number != block.unterminated_line:
                    raise
                skipped.append((line_number, SkipReason.TRUNCATED))
        messages = (f"ignored the instance weights on {format_lines(weighted_lines)}",) if weighted_lines else ()
        table = self._build_table(*build_frame(rows, len(self.attributes)))
        return replace(table, skipped=tuple(skipped), messages=messages)

    def _parse_record(self, record: str, line_number: int) -> list[str | None]:
        if record.startswith("{"):
            return self._parse_sparse_record(record, line_number)
        column_count, tokens = len(self.attributes), _split_fields(record)
        if len(tokens) < column_count:
            tokens = _TOKEN.findall(record)
        elif tokens[column_count:] == [""]:
            tokens.pop()
        require(len(tokens) == column_count, format_field_count_error(line_number, len(tokens), column_count))
        if tokens[-1].startswith(("'", '"')):
            require(re.fullmatch(_QUOTED, tokens[-1]), f"a quote that opens on line {line_number} never closes")
        return [None if token in ("?", "") else _unquote(token) for token in tokens]

    def _parse_sparse_record(self, record: str, line_number: int) -> list[str | None]:
        tokens = _TOKEN.findall(record[1:-1])
        values = [attribute.sparse_default for attribute in self.attributes]
        error_message = f"line {line_number} is not a sparse row of {len(values)} attributes"
        require(record.endswith("}") and len(tokens) % 2 == 0, error_message)
        for index, token in zip(tokens[::2], tokens[1::2], strict=True):
            require(index.isdecimal() and len(index) < 9 and int(index) < len(values), error_message)
            values[int(index)] = None if token == "?" else _unquote(token)
        return values

    def _build_table(self, frame: pl.DataFrame, line_numbers: IntArray) -> Table:
        columns = []
        for (name, type_name, _), cells in zip(self.attributes, frame, strict=True):
            column = Column(name, cells, line_numbers=line_numbers, is_categorical=type_name == "nominal")
            columns.append(replace(column, exclusion_reason="timestamps") if type_name == "date" else column)
        return Table(tuple(columns))
