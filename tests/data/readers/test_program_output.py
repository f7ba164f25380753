"""Files as devices, terminals, spreadsheet libraries and NumPy write them."""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from tables import get_rows, get_values, read_content

from nomul import NomulError
from nomul.data.dataset import ColumnRoles, Dataset
from nomul.data.options import ReadOptions
from nomul.data.readers import delimited, text
from nomul.data.readers.audacity import read_labels
from nomul.data.readers.dispatch import has_test_split, read_table
from nomul.data.table import SkipReason

NAMES = ("time_us", "A0", "label")
ROWS = [[10_000 * index, index * 37 % 1024, "tap" if index < 15 else "shake"] for index in range(1, 31)]
HEADER, LINES = ",".join(NAMES), [",".join(map(str, row)) for row in ROWS]
BOOT_LINES = ["rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)", "mode:DIO, clock div:1", "entry 0x400805f0"]


def join_lines(*lines):
    return "".join(f"{line}\n" for line in lines)


def capture_bytes(write, *arguments, **options):
    stream = io.BytesIO()
    write(stream, *arguments, **options)
    return stream.getvalue()


CAPTURES = {
    "boot messages": join_lines(HEADER, *LINES[:15], *BOOT_LINES, HEADER, *LINES[15:]),
    "Ctrl-C": join_lines(HEADER, *LINES, "^C"),
    "NUL at the start": "\0" + join_lines(HEADER, *LINES),
    "NUL after each label": join_lines(HEADER, *(line + "\0\0" for line in LINES)),
    "noise before the header": join_lines("\ufffd" + HEADER, *LINES[:15], HEADER, *LINES[15:]),
    "fragment before the header": join_lines("0,774,tap", HEADER, *LINES),
    "rows before the header": join_lines("0,774,tap", *LINES[:15], HEADER, *LINES[15:]),
    "color codes": join_lines(*(f"\x1b[0;32m{line}\x1b[0m" for line in [HEADER, *LINES])),
    "Python bytes": join_lines(*(f"{line}\r\n".encode() for line in [HEADER, *LINES])),
    "byte order marks": join_lines("\ufeff" + HEADER, *LINES[:15], "\ufeff" + HEADER, *LINES[15:]),
    "header in another style": join_lines(HEADER, *LINES[:15], "Time US,a0,state", *LINES[15:]),
    "no-break spaces": join_lines(HEADER.replace(",", "\u00a0"), *(line.replace(",", " ") for line in LINES)),
    "title after an empty cell": join_lines(",Bench,Report", HEADER, *LINES),
    "no units": join_lines(HEADER, "-,-,", *LINES),
    "average after an empty row": join_lines(HEADER, *LINES, "", "155000,400,Average"),
}


@pytest.mark.parametrize("name", CAPTURES)
def test_capture_parses_to_the_logged_rows(name, tmp_path):
    table = read_content(CAPTURES[name], tmp_path)
    assert (table.names, get_rows(table)) == (NAMES, ROWS)


@pytest.mark.parametrize("fragment", ["16", "160000,59"])
def test_header_that_continues_a_truncated_line_is_a_repeat(fragment, tmp_path):
    table = read_content(join_lines(HEADER, *LINES[:15], fragment + HEADER, *LINES[15:]), tmp_path)
    assert (get_rows(table), table.skipped) == (ROWS, ((17, SkipReason.HEADER),))


@pytest.mark.parametrize("header", ["time_us,label,A0,site", "time_us,A0,site,label"])
def test_header_in_another_order_is_no_repeat(header, tmp_path):
    lines = [f"{line},lab" for line in LINES]
    table = read_content(join_lines(f"{HEADER},site", *lines[:15], header, *lines[15:]), tmp_path)
    with pytest.raises(NomulError, match="line 17 has 'time_us'"):
        table.columns[0].to_numbers()


@pytest.mark.parametrize("label", ["tap", "café"])
def test_boot_noise_is_skipped_in_utf8(label, tmp_path):
    noise, content = b"r\0l\x9c\x9e|\0\x8cl\xe0|\x02\x0c\x8c\x81\xec\r\n", join_lines(HEADER, *LINES, f"1,2,{label}")
    table = read_content((noise + content.encode()) * 2, tmp_path)
    assert (table.names, get_rows(table)) == (NAMES, [*ROWS, [1, 2, label]] * 2)


@pytest.mark.parametrize("label", ["café", "°C", "温度"])
def test_noise_that_is_valid_cp1252_does_not_change_the_encoding(label, tmp_path):
    noise, content = b"rl\0l\x9c\x9e|\0\x8cl\xe0|\x02\x0c\xec\r\n", join_lines(HEADER, *LINES, f"1,2,{label}")
    assert get_rows(read_content(noise + content.encode(), tmp_path)) == [*ROWS, [1, 2, label]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_preallocated_log_is_read_in_any_encoding(encoding, tmp_path):
    content = join_lines(HEADER, *LINES, "1,2,café").encode(encoding) + bytes(5000)
    assert get_rows(read_content(content, tmp_path)) == [*ROWS, [1, 2, "café"]]


@pytest.mark.parametrize("token", ["-nan(ind)", "1.#QNAN", "-1.#IND", "\\N", "\u2014"])
def test_token_of_a_c_library_or_a_database_is_missing(token, tmp_path):
    table = read_content(join_lines(HEADER, *LINES, f"1,{token},tap", *LINES), tmp_path)
    assert np.flatnonzero(np.isnan(table.columns[1].to_numbers())).tolist() == [30]


@pytest.mark.parametrize("template", ["{}", "\x02{}\x03"])
def test_another_encoding_is_no_noise(template, tmp_path):
    with pytest.raises(NomulError, match="set --encoding"):
        read_content(join_lines(*map(template.format, [HEADER, *LINES, "1,2,正常、"])).encode("shift_jis"), tmp_path)


def test_title_with_a_number_is_no_header_of_two_names(tmp_path):
    table = read_content(join_lines("Rate,100", *LINES), tmp_path)
    assert (table.has_column_names, get_rows(table)) == (False, ROWS)


def test_late_header_is_reported(tmp_path):
    table = read_content(CAPTURES["rows before the header"], tmp_path)
    assert "read the column names from line 17" in table.notes[1]


def test_labeled_row_of_error_codes_is_no_late_header(tmp_path):
    table = read_content(join_lines(*LINES[:15], "ovf,ERR,tap", *LINES[15:]), tmp_path)
    assert (table.has_column_names, len(table), table.notes) == (False, 31, [])


def test_short_row_that_starts_with_nan_is_no_log_message(tmp_path):
    with pytest.raises(NomulError, match="line 17: expected 3 fields, got 2"):
        read_content(join_lines(HEADER, *LINES[:15], "nan,tap", *LINES[15:]), tmp_path)


def test_first_row_of_the_category_dash_is_no_row_of_units(tmp_path):
    assert len(read_content(join_lines("sign,class", *["-,-", "+,-"] * 10), tmp_path)) == 20


@pytest.mark.parametrize("min_scanned_size", [0, 2**30])
@pytest.mark.parametrize("units", ["us,mV,", "1,mV,-"])
@pytest.mark.parametrize("titles", [[], ["Rate,100"]])
def test_concatenated_files_may_repeat_titles_and_units(titles, units, min_scanned_size, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_MIN_SCANNED_SIZE", min_scanned_size)
    table = read_content(join_lines(*titles, HEADER, units, *LINES) * 2, tmp_path)
    assert (get_rows(table), table.columns[1].unit) == (ROWS * 2, "mV")


@pytest.mark.parametrize("block_size", [*range(298, 316, 3), 2**23])
def test_short_line_with_a_newline_is_truncated_only_if_last(block_size, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_SIZE", block_size)
    content = join_lines(HEADER, *LINES[:19], "200000,51")
    assert len(content) == 311
    table = read_content(content + "\n\n", tmp_path)
    assert (get_rows(table), table.notes) == (ROWS[:19], ["skipped a truncated row on line 21"])
    with pytest.raises(NomulError, match="line 21: expected 3 fields, got 2"):
        read_content(content + join_lines(*LINES[19:]), tmp_path)


def test_empty_last_field_is_reported(tmp_path):
    table = read_content(join_lines(*(f"{line}," for line in LINES)), tmp_path)
    assert get_rows(table) == ROWS
    assert table.notes[0].startswith("ignored the empty field at the end of each row")


def test_records_in_one_cell_are_rejected(tmp_path):
    with pytest.raises(NomulError, match=r"line 31 has 3 fields separated by ',' within one cell.*Text to Columns"):
        read_content(join_lines(*(f'"{line}"' for line in [HEADER, *LINES])), tmp_path)
    assert get_rows(read_content('"1,5"\n"2,25"\n', tmp_path)) == [[1.5], [2.25]]


def test_directory_of_parts_is_rejected(tmp_path):
    for name in ("part-00000-a.csv", "part-00001-a.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    with pytest.raises(NomulError, match="holds the parts of one table; concatenate them"):
        read_table(tmp_path)


def test_serial_dates_and_variants_of_a_constant_are_no_features(tmp_path):
    lines = [f"{46_000 + i * 7 % 40},{'lab' if i else 'LAB'},{i * 37 % 11}.5,{i % 2}" for i in range(30)]
    table = read_content(join_lines("date,site,heat,label", *lines), tmp_path)
    assert Dataset.from_training_table(table, ColumnRoles())[0].features.names == ("heat",)


def test_last_row_of_the_class_average_is_retained(tmp_path):
    assert get_rows(read_content(join_lines(HEADER, *LINES, "1,2,average"), tmp_path)) == [*ROWS, [1, 2, "average"]]


def test_localized_sheet_error_does_not_start_a_comment(tmp_path):
    table = read_content(join_lines(HEADER, *LINES, "#VALEUR!,2,tap"), tmp_path)
    with pytest.raises(NomulError, match="line 32 has '#VALEUR!'"):
        table.columns[0].to_numbers()


def test_header_without_a_row_name_field_aligns_despite_trailing_separators(tmp_path):
    table = read_content(join_lines(f"{HEADER},", *(f"{i},{line}," for i, line in enumerate(LINES))), tmp_path)
    assert (table.names[1:], [row[1:] for row in get_rows(table)]) == (NAMES, ROWS)


def test_unnamed_index_of_sampled_rows_is_no_feature(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"heat": rng.normal(size=500), "label": rng.choice(["a", "b"], 500)}).sample(
        40, random_state=0
    )
    dataset, _ = Dataset.from_training_table(read_content(frame.to_csv(), tmp_path), ColumnRoles())
    assert dataset.features.names == ("heat",)


@pytest.mark.parametrize("separator", [";", "\t", "|", "; "])
@pytest.mark.parametrize("space", [" ", "\u00a0"])
def test_separator_is_detected_among_decimal_commas_and_spaced_thousands(separator, space, tmp_path):
    rows = (np.random.default_rng(0).normal(size=(30, 2)) * [10_000, 100]).round(2).tolist()
    cells = [[f"{value:_.2f}".replace("_", space).replace(".", ",") for value in row] for row in rows]
    assert get_rows(read_content(join_lines(*map(separator.join, cells)), tmp_path)) == rows


@pytest.mark.parametrize("template", ["${},250", "({}.5)", "{},5"])
def test_formatted_numbers_are_not_left_out_as_ids(template, tmp_path):
    lines = [f"{index % 7}.25;{index % 5}.5;{template.format(index)};{index % 2}" for index in range(1, 31)]
    with pytest.raises(NomulError, match=r"'c' holds numbers, but line 2 has .*write plain numbers"):
        Dataset.from_training_table(read_content(join_lines("a;b;c;label", *lines), tmp_path), ColumnRoles())


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_byte_order_mark(encoding, tmp_path):
    table = read_content(join_lines(HEADER, *LINES, "1,2,café").encode(encoding), tmp_path)
    assert get_rows(table) == [*ROWS, [1, 2, "café"]]


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (bz2.compress(b"1,2"), "bzip2"),
        (lzma.compress(b"1,2"), "xz"),
        (pickle.dumps(ROWS), "pickle"),
        (capture_bytes(np.save, np.eye(2)), "NPY"),
        (capture_bytes(pl.DataFrame({"a": [1]}).write_ipc), "Feather"),
        (gzip.compress(capture_bytes(pl.DataFrame({"a": [1]}).write_parquet)), "a file that is not text"),
        (pd.DataFrame(ROWS).to_html(), "HTML"),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_unsupported_format_is_named(content, description, tmp_path):
    with pytest.raises(NomulError, match=f"{description}.* is not supported"):
        read_content(content, tmp_path)


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    for row in [NAMES, *ROWS]:
        workbook.active.append(row)
    return workbook


def test_hidden_sheet_is_read_only_by_name(workbook, tmp_path):
    workbook.copy_worksheet(workbook.active).sheet_state = "hidden"
    workbook.worksheets[1]["B2"] = -1
    content = capture_bytes(workbook.save)
    assert get_rows(read_content(content, tmp_path)) == ROWS
    assert get_rows(read_content(content, tmp_path, sheet="2"))[0][1] == -1


def test_hidden_table_beside_a_visible_summary_needs_the_option(workbook, tmp_path):
    workbook.create_sheet("summary").append(["rows", 30])
    workbook.active = 1
    workbook.worksheets[0].sheet_state = "hidden"
    content = capture_bytes(workbook.save)
    with pytest.raises(NomulError, match=r"hidden sheet 'Sheet'.*--sheet"):
        read_content(content, tmp_path)
    assert get_rows(read_content(content, tmp_path, stored=ReadOptions(sheet="Sheet"))) == ROWS


@pytest.mark.parametrize(
    ("cells", "is_total"),
    [
        ((None, "=SUM(B2:B31)"), True),
        (("=SUBTOTAL(109,[time_us])", "=A32/2"), True),
        ((7, "=AVERAGE(B2:B31)", "tap"), False),
        (("=A31+1", "=SUM(A2:A32)", "tap"), False),
    ],
)
def test_last_row_of_column_aggregates_is_skipped(cells, is_total, workbook, tmp_path):
    workbook.active.append(cells)
    path = tmp_path / "book.xlsx"
    with zipfile.ZipFile(io.BytesIO(capture_bytes(workbook.save))) as original, zipfile.ZipFile(path, "w") as copy:
        for name in original.namelist():
            # openpyxl stores no value for a formula.
            copy.writestr(name, re.sub(rb"</f><v( ?/|></v)>", b"</f><v>5</v>", original.read(name)))
    table = read_table(path)
    assert (len(table), table.skipped) == ((30, ((32, SkipReason.METADATA),)) if is_total else (31, ()))


def test_opendocument_sheet_is_read(tmp_path):
    def format_cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in [NAMES, *ROWS])
    sheet = f'<office:spreadsheet><table:table table:name="log">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    table = read_table(tmp_path / "book.ods")
    assert (table.names, get_rows(table)) == (NAMES, ROWS)


def test_merged_label_applies_to_each_row(workbook, tmp_path):
    workbook.active.merge_cells("C2:C15")
    workbook.active.merge_cells("C16:C40")
    assert get_rows(read_content(capture_bytes(workbook.save), tmp_path)) == ROWS


def test_formula_without_a_value_is_reported(workbook, tmp_path):
    workbook.active["B3"] = "=A3/2"
    table = read_content(capture_bytes(workbook.save), tmp_path)
    assert get_rows(table)[1][1] is None
    assert "the formulas in 'B3' have no stored value" in table.notes[0]


def test_parquet_time_zone_may_be_a_fixed_offset(tmp_path):
    frame = pl.DataFrame({"time": [0], "x": [1.5]}).cast({"time": pl.Datetime("ms", "Poland")})
    content = capture_bytes(frame.write_parquet)
    # Polars writes no such zone, so a name of the same length is replaced in the Arrow schema.
    schema = pl.read_parquet_metadata(io.BytesIO(content))["ARROW:schema"].encode()
    content = content.replace(schema, base64.b64encode(base64.b64decode(schema).replace(b"Poland", b"+05:30")))
    assert get_rows(read_content(content, tmp_path)) == [["1970-01-01 00:00:00.000+00:00", 1.5]]


@pytest.mark.parametrize("names", [("X_train", "y_train"), ("X_train", "Y_train"), ("X", "y"), ("x", "y")])
def test_npz_array_names_may_have_capitals_and_no_split(names, tmp_path):
    content = capture_bytes(np.savez, **dict(zip(names, ([[1, 2], [3, 4]], [5, 6]), strict=True)))
    assert get_rows(read_content(content, tmp_path)) == [[1, 2, 5], [3, 4, 6]]


def test_npz_test_split_may_have_capitals(tmp_path):
    np.savez(path := tmp_path / "a.npz", X_train=[[1]], y_train=[2], X_test=[[3]], y_test=[4])
    assert has_test_split(path)
    assert get_rows(read_table(path, "test")) == [[3, 4]]


def test_npz_with_other_names_lists_them(tmp_path):
    with pytest.raises(NomulError, match="x_train and y_train, or x and y, but has 'arr_0'"):
        read_content(capture_bytes(np.savez, np.eye(2)), tmp_path)


@pytest.mark.parametrize(("targets", "expected"), [([[0, 0, 1], [1, 0, 0]], [[2, 0]]), ([[0, 1], [1, 1]], None)])
def test_npz_targets_are_classes_only_if_one_hot(targets, expected, tmp_path):
    table = read_content(capture_bytes(np.savez, x_train=[[1], [2]], y_train=targets), tmp_path)
    assert list(map(get_values, table.columns[1:])) == (expected or np.transpose(targets).tolist())


def test_edge_impulse_numbers_may_be_text(tmp_path):
    payload = {"interval_ms": "16", "sensors": [{"name": "accX"}], "values": [["1.5"], ["-2"]]}
    assert get_rows(read_content(json.dumps({"payload": payload}), tmp_path)) == [[1.5], [-2]]


def test_lvm_lines_may_end_in_spaces(tmp_path):
    lines = ["LabVIEW Measurement\t", "***End_of_Header***\t", "X_Value\tload\tComment", "0\t1.5", "1\t2.5"]
    table = read_content(join_lines(*(f"{line} " for line in lines)), tmp_path)
    assert (table.names, get_rows(table)) == (("X_Value", "load"), [[0, 1.5], [1, 2.5]])


@pytest.mark.parametrize(("content", "expected"), [("\ufeff\n", []), (".5\t1.5E+00\tgo on\n", [(0.5, 1.5, "go on")])])
def test_audacity_labels_may_be_blank_or_in_exponent_notation(content, expected, tmp_path):
    (path := tmp_path / "a.txt").write_text(content, "utf-8")
    assert read_labels(path, 10, ReadOptions()) == expected


def test_audacity_label_without_text_is_rejected(tmp_path):
    (path := tmp_path / "a.txt").write_text("1.0\t2.0\t\n")
    with pytest.raises(NomulError, match="line 1: the label has no text"):
        read_labels(path, 10, ReadOptions())
