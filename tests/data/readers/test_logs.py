"""Serial logs and truncated files parse to the same rows as the clean table."""

import gzip
import zipfile

import numpy as np
import pytest
from tables import get_rows, read_content

from nomul import NomulError
from nomul.data.readers import archives, text
from nomul.data.readers.dispatch import read_blocks, read_table

ROWS = [
    [round(x, 2), round(y, 2), "left" if x < 0 else "right"]
    for x, y in np.random.default_rng(0).normal(0, 20, (60, 2)).tolist()
]


def format_lines(separator=","):
    return [separator.join([f"{x:.2f}", f"{y:.2f}", label]) for x, y, label in ROWS]


PREFIXES = [
    "12:00:{:02}.023 -> ",
    "12:00:{:02}:023 -> ",
    "12:00:{:02}.023 > ",
    "12:00:{:02}: ",
    "10{:02} ms: ",
    "[2026-03-01 10:00:{:02}.123] ",
    "[Sun Mar 01 10:00:{:02}.123 2026] ",
    "[10:00:{:02}]",
    "[   {}.123456] ",
    "[00:00:{:02}.023,456] <inf> main: ",
    "\x1b[0;32mI (1{:02}) imu: ",
    "2026-03-01 10:00:{:02},123 - INFO - ",
    "2026-03-01 10:00:{:02}\t",
    "2026-03-01T10:00:{:02}Z ",
    "Mar 01 10:00:{:02} ",
    "17092908{:02}.023 ",
]


@pytest.mark.parametrize("header", [[], ["x,y,side"]])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_timestamp_prefix_is_removed(prefix, header, tmp_path):
    lines = [prefix.format(index) + line for index, line in enumerate(header + format_lines())]
    table = read_content("\n".join(["Logger started", *lines, ""]), tmp_path)
    assert (get_rows(table), table.has_column_names) == (ROWS, bool(header))
    assert any("removed a prefix" in note for note in table.notes)


@pytest.mark.parametrize("separator", ["\t", " ", ", ", ";"])
def test_timestamp_prefix_is_removed_with_any_separator(separator, tmp_path):
    content = "".join(f"12:00:01.023 -> {line}\r\n" for line in format_lines(separator))
    assert get_rows(read_content(content, tmp_path)) == ROWS


@pytest.mark.parametrize(
    ("timestamp", "separator"),
    [
        ("10:00:01", " "),
        ("[10:00:01]", " "),
        ("[10:00:01]", "\t"),
        ("[10:00:01]", ","),
        ("2026-03-01 10:00:01", "\t"),
        ("2026-03-01 10:00:01 +0100", ","),
        ("2026-03-01 10:00:01 CET", ";"),
        ("10:00:01 AM", ","),
    ],
)
def test_timestamp_column_is_retained(timestamp, separator, tmp_path):
    lines = [separator.join(["time", "x", "y", "side"]), *(timestamp + separator + x for x in format_lines(separator))]
    table = read_content("\n".join(lines), tmp_path)
    assert (get_rows(table), table.notes) == ([[timestamp, *row] for row in ROWS], [])


@pytest.mark.parametrize(
    "template",
    [
        "{},{},{};",
        "{},{},{},;",
        "{}, {}, {} ;",
        "{}\t{}\t{};",
        "{} {} {};",
        "{},{},{}|",
        "{},{},{}\\r\\n",
        "<{},{},{}>",
        "[{}, {}, {}],",
        "x:{},y:{},side:{}",
        "12:00:01.023 -> data: {},{},{};",
    ],
)
def test_record_framing_is_removed(template, tmp_path):
    table = read_content("".join(template.format(*row) + "\n" for row in ROWS), tmp_path)
    assert get_rows(table) == ROWS
    assert any(note.startswith("removed") for note in table.notes)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("mass;y\n1,5;\n2,5;\n", [[1.5, None], [2.5, None]]),
        ("x,y\n1,C#\n2,F#\n", [[1, "C#"], [2, "F#"]]),
        ("x,y,z\n1,k=1,n=2\n2,k=2,n=3\n", [[1, "k=1", "n=2"], [2, "k=2", "n=3"]]),
    ],
)
def test_data_that_resembles_framing_is_retained(content, expected, tmp_path):
    assert get_rows(read_content(content, tmp_path)) == expected


@pytest.mark.parametrize("fragment", ["1", "17.00,1", "1.00,2.00,le", "1.00,2.00,r", '1.00,2.00,"ri', "1.0\0\0\0\0\0"])
def test_truncated_last_line_is_skipped_and_reported(fragment, tmp_path):
    table = read_content("\n".join(["x,y,side", *format_lines(), fragment]), tmp_path)
    assert (get_rows(table), table.notes) == (ROWS, ["skipped a truncated row on line 62"])


@pytest.mark.parametrize(
    ("values", "last", "is_retained"),
    [
        (["left", "right"], "le\n", True),
        (["left", "right"], "up", True),
        (["left", "leftmost"], "left", True),
        (["10", "20"], "1", False),
        ([str(number) for number in range(10, 50)], "1", True),
        ([f"{number}.25" for number in range(40)], "1", False),
        ([f"{number}.25" for number in range(40)], "1.5", True),
        ([f"{number}e-3" for number in range(40)], "1e", False),
    ],
)
def test_last_field_is_truncated_only_if_other_rows_indicate_it(values, last, is_retained, tmp_path):
    lines = [f"{index},{values[index % len(values)]}" for index in range(60)]
    assert len(read_content("\n".join(["x,y", *lines, f"7,{last}"]), tmp_path)) == 60 + is_retained


def test_truncated_utf8_character_does_not_change_the_encoding(tmp_path):
    table = read_content(("x,y\n" + "1,café\n2,thé\n" * 5 + "3,café").encode()[:-1], tmp_path)
    assert get_rows(table) == [[1, "café"], [2, "thé"]] * 5


@pytest.mark.parametrize("fragment", ["04,left", "9,1.04,left"])
def test_truncated_first_line_is_skipped_and_reported(fragment, tmp_path):
    table = read_content("\n".join([fragment, *format_lines(), ""]), tmp_path)
    assert (get_rows(table), table.notes) == (ROWS, ["skipped a truncated row on line 1"])


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("x,y\n3,10\n,\n20,12\n", "line 3"),
        ("x,y\n,\n3,10\n20,12\n,\n", "lines 2, 5"),
        ("x,y\n3,10\n\n20,12\n\n\n", "line 3"),
        (",\n3,10\n20,12\n", "line 1"),
    ],
)
def test_empty_rows_are_skipped_and_reported(content, lines, tmp_path):
    table = read_content(content, tmp_path)
    assert (get_rows(table), table.notes) == ([[3, 10], [20, 12]], [f"skipped empty rows on {lines}"])


def test_log_messages_are_skipped_and_reported(tmp_path):
    lines = [*format_lines()[:9], "Sensor reset", *format_lines()[9:], "---- Closed the serial port ----", ""]
    table = read_content("\n".join(lines), tmp_path)
    assert (get_rows(table), [line for line, _ in table.skipped]) == (ROWS, [10, 62])


@pytest.mark.parametrize("block_size", [400, 401, 433, 500])
def test_blocks_match_the_entire_log(block_size, tmp_path, monkeypatch):
    lines = [f"12:00:01.023 -> {line};" for line in format_lines()]
    (tmp_path / "log").write_text("\n".join([*lines[:11], "", *lines[11:], "12:00:01.023 -> 1.00,2.00,ri"]))
    monkeypatch.setattr(text, "_BLOCK_SIZE", block_size)
    blocks = list(read_blocks(tmp_path / "log"))
    assert [row for block in blocks for row in get_rows(block)] == ROWS
    assert [line for block in blocks for line, _ in block.skipped] == [12, 62]


def test_zipped_text_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", "\n".join(format_lines()))
    assert get_rows(read_table(tmp_path / "log.zip")) == ROWS


def test_gzip_bomb_is_rejected_regardless_of_its_trailer(tmp_path):
    content = gzip.compress(b"1,2\n" * 2**22) * 280 + gzip.compress(b"1,2\n")
    with pytest.raises(NomulError, match="limit"):
        read_content(content, tmp_path)


def test_zip_bomb_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_RATIO_FREE_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * 2**22)
    with pytest.raises(NomulError, match="200 times"):
        read_table(tmp_path / "book.xlsx")
