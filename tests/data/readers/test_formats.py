"""Structured formats: ARFF, .ts, LabVIEW, Edge Impulse, workbooks and Parquet."""

import datetime
import io
import json
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest
from tables import get_rows, get_values, read_content

from nomul import NomulError
from nomul.data.dataset import ColumnRoles, Dataset
from nomul.data.labels import build_head

ARFF_HEADER = """% valves
@relation valves
@attribute port {10,20}
@attribute 'it\\'s level' numeric % metres
@attribute state {shut,'it\\'s open','50%, or so'}
@data
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("10,1.5,shut", ["10", 1.5, "shut"]),
        ("10 , ? , shut ", ["10", None, "shut"]),
        ("?,1.5,shut % it's checked, twice", [None, 1.5, "shut"]),
        ("10,1.5,shut% checked", ["10", 1.5, "shut"]),
        ("10,1.5,'it\\'s open'", ["10", 1.5, "it's open"]),
        ("'10',1.5,\"it's open\"", ["10", 1.5, "it's open"]),
        ("10,1.5,'50%, or so' % checked", ["10", 1.5, "50%, or so"]),
        ("10,1.5,'50\\%, or so'", ["10", 1.5, "50%, or so"]),
        ("10\t1.5\t'it\\'s open'", ["10", 1.5, "it's open"]),
        ("10  1.5 'it\\'s open'", ["10", 1.5, "it's open"]),
        ("10,1.5,shut,{5}", ["10", 1.5, "shut"]),
        ("10,1.5,shut, {0.5} % weighted", ["10", 1.5, "shut"]),
        ("{1 1.5, 2 'it\\'s open'}", ["10", 1.5, "it's open"]),
        ("{0 20}, {2}", ["20", 0, "shut"]),
    ],
)
def test_arff_row_is_parsed(line, expected, tmp_path):
    table = read_content(f"{ARFF_HEADER}20,2,shut\n{line}\n", tmp_path)
    assert (table.names, get_rows(table)) == (("port", "it's level", "state"), [["20", 2, "shut"], expected])
    assert table.notes == ["ignored the instance weights on line 8"] * ("{5}" in line or ", {" in line)


@pytest.mark.parametrize("line", ["10,1.5", "10,1.5,shut,7", "10,1.5,'shut", "{3 1}"])
def test_arff_malformed_row_is_rejected_with_line_number(line, tmp_path):
    with pytest.raises(NomulError, match="line 7"):
        read_content(f"{ARFF_HEADER}{line}\n20,2,shut\n", tmp_path)


@pytest.mark.parametrize("fragment", ["10,1", "10,1,sh", "10,1,'it\\'s"])
def test_arff_truncated_last_line_is_skipped(fragment, tmp_path):
    table = read_content(ARFF_HEADER + "20,2,shut\n" * 3 + fragment, tmp_path)
    assert (len(table), table.notes) == (3, ["skipped a truncated row on line 10"])


def test_arff_types_determine_features_and_labels(tmp_path):
    header = "@relation r\n@attribute day date yyyyMMdd\n@attribute load {5%,50%}\n@attribute y {0,1}\n@data\n"
    rows = "".join(f"2026010{row % 7 + 1},{['5%', '50%'][row % 2]},{row % 50}\n" for row in range(100))
    dataset, task = Dataset.from_training_table(read_content(header + rows, tmp_path), ColumnRoles())
    assert (dataset.features.names, get_values(dataset.features.columns[0])[:2]) == (("load",), ["5%", "50%"])
    assert build_head(dataset.targets, task).labels == tuple(range(50))


@pytest.mark.parametrize(
    ("tags", "case", "expected", "target"),
    [
        ("@classLabel true 1 2", "1,2:3,?:2", [1, 2, 3, None, "2"], "class"),
        ("@targetLabel true", "1,2:3,4:0.5", [1, 2, 3, 4, 0.5], "target"),
        ("@classLabel false", "1,2:3,4", [1, 2, 3, 4], "class"),
        (
            "@timeStamps true\n@classLabel true Up",
            "(2026-01-01 10:00:00,1),(2026-01-01 10:00:01,2):(0,3),(1,4):Up",
            [1, 2, 3, 4, "Up"],
            "class",
        ),
    ],
)
def test_ts_case_becomes_one_row(tags, case, expected, target, tmp_path):
    table = read_content(f"# About\n@problemName P\n{tags}\n@data\n{case}\n{case}\n", tmp_path)
    assert table.names[:4] == ("channel1_t1", "channel1_t2", "channel2_t1", "channel2_t2")
    assert (get_rows(table), table.target_names) == ([expected] * 2, (target,))


def test_ts_unequal_lengths_are_rejected(tmp_path):
    with pytest.raises(NomulError, match=r"line 5.*equal lengths"):
        read_content("@problemName P\n@classLabel true a\n@data\n1,2:a\n1,2,3:a\n", tmp_path)


@pytest.mark.parametrize(("separator", "decimal"), [("\t", "."), ("\t", ","), (",", ".")])
@pytest.mark.parametrize("x_columns", ["One", "No", "Multi"])
def test_lvm_segments_are_concatenated(x_columns, separator, decimal, tmp_path):
    def format_line(x, first, second, *comment):
        return "|".join([x, first, *[x] * (x_columns == "Multi"), second, *comment]) + "\n"

    x = "" if x_columns == "No" else "0.5"
    segment = "|\nChannels|2|\n" + format_line("Y_Unit_Label", "V", "g") + "***End_of_Header***|\n"
    segment += format_line("X_Value", "Strain", "Load", "Comment") + format_line(x, "1.250", "2.000", "start")
    segment += format_line(x, "-1.000", "3.000") * 2
    content = f"LabVIEW Measurement|\nSeparator|{'Comma' if separator == ',' else 'Tab'}\n***End_of_Header***|\n"
    content += segment + "***Start_Special***\n1|2\n***End_Special***\n" + segment
    table = read_content(content.replace(".", decimal).replace("|", separator), tmp_path)
    assert table.names == ("X_Value",) * (x_columns != "No") + ("Strain", "Load")
    assert [row[-2:] for row in get_rows(table)] == [[1.25, 2], [-1, 3], [-1, 3]] * 2
    assert (table.find_column("Load").unit, table.notes[-1]) == ("g", "ignored the comments on lines 9, 20")


@pytest.mark.parametrize(("values", "expected"), [([[1, 2.5], [3, 4]], [[1, 2.5], [3, 4]]), ([1, 2], [[1], [2]])])
def test_edge_impulse_sample_becomes_one_row(values, expected, tmp_path):
    sensors = [{"name": name, "units": "m/s2"} for name in ("accX", "accY")[: len(expected[0])]]
    table = read_content(json.dumps({"payload": {"sensors": sensors, "values": values}}, indent=1), tmp_path)
    assert (get_rows(table), table.names[0], table.columns[0].unit) == (expected, "accX", "m/s2")


@pytest.mark.parametrize("content", ['[{"x": 1, "y": 2}]', '{"x": 1}\n{"x": 2}\n', '{"payload": {"sensors": ['])
def test_other_json_is_rejected_as_json(content, tmp_path):
    with pytest.raises(NomulError, match="it is JSON"):
        read_content(content, tmp_path)


def build_workbook(rows, **cells):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    for reference, value in cells.items():
        workbook.active[reference] = value
    workbook.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("options", [{}, {"decimal": "comma"}])
def test_workbook_numeric_cell_is_not_parsed_as_text(options, tmp_path):
    table = read_content(build_workbook([["mass"], [4.651], ["2,51"], [0.25], ["1.234,5"]]), tmp_path, **options)
    assert get_rows(table) == [[4.651], [2.51], [0.25], [1234.5]]


@pytest.mark.parametrize("reference", ["XFD1048576", "CV100000", "A900000", "XFD2", "E5", "B60"])
def test_workbook_isolated_cell_is_ignored_and_reported(reference, tmp_path):
    rows = [[row, row % 2] for row in range(30)]
    table = read_content(build_workbook([["x", "y"], *rows], **{reference: "checked"}), tmp_path)
    assert (get_rows(table), table.notes) == (rows, [f"ignored cells outside the table: {reference!r}"])


def test_workbook_empty_row_is_reported(tmp_path):
    table = read_content(build_workbook([["x", "y"], [1, 2], [], [3, 4]]), tmp_path)
    assert (get_rows(table), table.notes) == ([[1, 2], [3, 4]], ["skipped empty rows on line 3"])


def test_opendocument_distant_cell_is_rejected_with_reference(tmp_path):
    cell, stream = '<table:table-cell office:value-type="float" office:value="1"/>', io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(
            "content.xml",
            f"<table:table><table:table-row>{cell}</table:table-row>"
            '<table:table-row table:number-rows-repeated="99998"/>'
            f'<table:table-row><table:table-cell table:number-columns-repeated="99"/>{cell}</table:table-row>',
        )
    with pytest.raises(NomulError, match="CV100000"):
        read_content(stream.getvalue(), tmp_path)


def build_parquet(columns, pandas_metadata=None):
    stream = io.BytesIO()
    pl.DataFrame(columns).write_parquet(stream, metadata={"pandas": json.dumps(pandas_metadata or {})})
    return stream.getvalue()


@pytest.mark.parametrize("index_names", [["__index_level_0__"], ["run"], ["run", "__index_level_1__"]])
def test_parquet_pandas_index_is_neither_feature_nor_target(index_names, tmp_path):
    columns = {"x": [1, 2, 3], "y": ["a", "b", "a"]} | dict.fromkeys(index_names, (7, 3, 5))
    table = read_content(build_parquet(columns, {"index_columns": index_names}), tmp_path)
    dataset = Dataset.from_training_table(table, ColumnRoles())[0]
    assert (dataset.features.names, dataset.targets[0].name) == (("x",), "y")
    assert all(f"left out {name!r}: the pandas index" in dataset.notes for name in index_names)


def test_parquet_dtypes_are_read_or_reported(tmp_path):
    columns = {
        "duration": [datetime.timedelta(seconds=1.5), None],
        "decimal": pl.Series([1.25, 2]).cast(pl.Decimal(5, 2)),
        "int16": np.array([-5, 7], np.int16),
        "bytes": [b"a", b"b"],
        "enum": pl.Series(["10", "20"], dtype=pl.Enum(["10", "20"])),
        "port": [10.0, None],
        "blob": [b"\xff", b"a"],
        "list": [[1], [2]],
    }
    metadata = {"columns": [{"field_name": "port", "pandas_type": "categorical"}]}
    table = read_content(build_parquet(columns, metadata), tmp_path)
    assert get_rows(table) == [[1.5, 1.25, -5, "a", "10", "10"], [None, 2, 7, "b", "20", None]]
    assert table.find_column("int16").cells.dtype == np.int16
    assert [note.split(":")[0] for note in table.notes] == ["left out 'blob'", "left out 'list'"]
