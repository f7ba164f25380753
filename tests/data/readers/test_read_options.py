"""`--missing`, and the options that a model stores from its training file."""

import io
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import get_rows, get_values, read_content

from nomul.data import column
from nomul.data.options import ReadOptions
from nomul.data.readers import text
from nomul.data.readers.dispatch import read_blocks


@pytest.mark.parametrize(
    ("content", "sentinel"),
    [
        ("x,y\n-9999.0,a\n1.5,b\n", "-9999"),
        ("x,y\n-9999,a\n1.5,b\n", "-9.999e3"),
        ("x,y\n-9999.000,a\n1.5,b\n", "-9999"),
        ("x,y\n-99.90000153,a\n1.5,b\n", "-99.9"),
        ("x;y\n-9999,00;a\n1,5;b\n", "-9999"),
        ("x;y\n-9999.0;a\n1,5;b\n", "-9999"),
        ("x;y\n-99,90;a\n1,5;b\n", "-99,9"),
        ("x;y\n-99,90;a\n1,5;b\n", "-99.9"),
        ('x,y\n"1,000",a\n1.5,b\n', "1000"),
        ("ERR,7\n1.5,8\n", "ERR"),
    ],
)
def test_missing_sentinel_matches_text_by_value(content, sentinel, tmp_path):
    table = read_content(content, tmp_path, missing=(sentinel,))
    assert (get_values(table.columns[0]), table.notes) == ([None, 1.5], [])


@pytest.mark.parametrize(("dtype", "sentinel"), [("int16", "-9999"), ("float32", "-99.9"), ("float32", "9.96921e36")])
@pytest.mark.parametrize("file_format", ["parquet", "npz", "xlsx"])
def test_missing_sentinel_matches_in_binary_formats(file_format, dtype, sentinel, tmp_path):
    values, stream = np.array([float(sentinel), 2]).astype(dtype), io.BytesIO()
    if file_format == "npz":
        np.savez(stream, x_train=values[:, None], y_train=[0, 1])
    elif file_format == "parquet":
        pl.DataFrame({"x": values, "y": [0, 1]}).write_parquet(stream)
    else:
        pd.DataFrame({"x": values, "y": [0, 1]}).to_excel(stream, index=False)
    assert get_rows(read_content(stream.getvalue(), tmp_path, missing=(sentinel,))) == [[None, 0], [2, 1]]


def test_only_an_explicit_unmatched_sentinel_is_reported(tmp_path, monkeypatch):
    (tmp_path / "log").write_text("x,y\n" + "1,2\n" * 200 + "-1,-2\n")
    monkeypatch.setattr(text, "_BLOCK_SIZE", 100)
    options = ReadOptions(missing=("-1", "1,000")).with_defaults(ReadOptions(missing=("-2", "-3")))
    blocks = list(read_blocks(tmp_path / "log", options))
    assert [note for block in blocks for note in block.notes] == ["--missing '1,000' matches no cell"]
    assert [row for block in blocks for row in get_rows(block)] == [[1, 2]] * 200 + [[None, None]]


@pytest.mark.parametrize(
    ("stored", "content", "expected"),
    [
        ({"decimal": "comma"}, "x;y\n1.234;a\n12;b\n", [[1234, "a"], [12, "b"]]),
        ({"decimal": "comma"}, "x;y\n1.234;a\n", [[1234, "a"]]),
        ({"decimal": "point"}, 'x,y\n"1,234",a\n12,b\n', [[1234, "a"], [12, "b"]]),
        ({"header": True}, "9,oops,3\n1,2,5\n3,4,6\n", [[1, 2, 5], [3, 4, 6]]),
        ({"header": True}, "400,410,420\n3,2,5\n3,4,1\n", [[3, 2, 5], [3, 4, 1]]),
        ({"header": False}, "a,b\nc,d\n", [["a", "b"], ["c", "d"]]),
        ({"separator": ":"}, "x:y\n1:2\n", [[1, 2]]),
        ({"separator": ":"}, "1,5:2\n2,5:3\n", [[1.5, 2], [2.5, 3]]),
        ({"encoding": "cp1250"}, "x,y\n1,řeka\n".encode("cp1250"), [[1, "řeka"]]),
        ({"encoding": "shift_jis"}, "x,y\n1,正常\n2,正常、".encode("shift_jis")[:-1], [[1, "正常"], [2, "正常"]]),
    ],
)
def test_stored_option_resolves_an_ambiguous_file(stored, content, expected, tmp_path):
    assert get_rows(read_content(content, tmp_path, ReadOptions(**stored))) == expected


@pytest.mark.parametrize(
    "stored",
    [
        {"decimal": "comma"},
        {"decimal": "point"},
        {"header": True},
        {"header": False},
        {"separator": ","},
        {"separator": "space"},
        {"separator": "."},
        {"encoding": "cp1250"},
        {"encoding": "shift_jis"},
        {"encoding": "utf-16"},
        {"sheet": "data"},
    ],
    ids=str,
)
def test_stored_option_does_not_change_a_clean_file(stored, tmp_path):
    clean = "x,y,z\n1.25,4.651,café\n3.5,2.125,thé\n"
    variants = [clean, clean[6:], clean.replace(",", ", "), clean.replace(",", ";").replace(".", ",")]
    for content in [*variants, clean.encode("utf-16"), clean.encode("cp1252")]:
        table = read_content(content, tmp_path, ReadOptions(**stored))
        assert get_rows(table) == [[1.25, 4.651, "café"], [3.5, 2.125, "thé"]]


@pytest.mark.parametrize(("names", "expected"), [(["other", "data"], 1), (["other"], 0)])
def test_stored_sheet_selects_only_among_several_tables(names, expected, tmp_path):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream) as workbook:
        for index, name in enumerate(names):
            pd.DataFrame({"x": [index], "y": [5]}).to_excel(workbook, sheet_name=name, index=False)
    assert get_rows(read_content(stream.getvalue(), tmp_path, ReadOptions(sheet="data"))) == [[expected, 5]]


def test_text_file_does_not_import_the_workbook_library(tmp_path):
    (tmp_path / "log").write_text("x,y\n1,2\n")
    code = "import sys, pathlib, nomul.data.readers.dispatch as dispatch\n"
    code += "dispatch.read_table(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "log"], text=True).split()
    assert "polars" in modules
    assert "python_calamine" not in modules


@pytest.mark.parametrize("missing", [(), ("-9999", "ERR")])
def test_text_column_is_parsed_once(missing, tmp_path, monkeypatch):
    parse_numbers = Mock(wraps=column.parse_numbers)
    monkeypatch.setattr(column, "parse_numbers", parse_numbers)
    table = read_content("x,y\n1.5,a\n-9999,b\n2.5,ERR\n", tmp_path, missing=missing)
    table = table.select_rows(np.array([2, 1])).select_columns(["X", "y"])
    assert get_rows(table) == ([[2.5, None], [None, "b"]] if missing else [[2.5, "ERR"], [-9999, "b"]])
    assert table.columns[1].non_numeric_row_indices.tolist() == ([1] if missing else [0, 1])
    assert parse_numbers.call_count == 2


def test_missing_module_does_not_import_polars():
    code = "import sys; from nomul.data.missing import parse_number as p; print(p('1.234,5', None), *sys.modules)"
    value, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (value, "polars" in modules) == ("1234.5", False)
