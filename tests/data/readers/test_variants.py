"""Common export variants of a table parse to the same values as the clean table."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import get_values

from nomul import NomulError
from nomul.data.dataset import ColumnRoles, Dataset
from nomul.data.options import ReadOptions
from nomul.data.readers import text
from nomul.data.readers.dispatch import read_blocks, read_table


def build_clean_frame(column_types):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"heat": rng.normal(0, 9, 90).round(2), "größe": rng.integers(0, 3000, 90), "load": rng.random(90).round(3)}
    )
    if column_types == "numeric":
        return frame.assign(state=rng.integers(0, 3, 90))
    frame.insert(0, "motor", rng.choice(["ac", "dc", "#1"], 90))
    return frame.assign(state=rng.choice(["None", "NA", "T", "#1", "café"], 90))


def format_csv(frame, **options):
    return frame.to_csv(index=False, **options)


def insert_lines(content, index, *lines):
    original_lines = content.splitlines()
    return "\n".join([*original_lines[:index], *lines, *original_lines[index:]]) + "\n"


def capture_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def format_arff(frame):
    attributes = "".join(
        f"@ATTRIBUTE '{name}' {'real' if frame[name].dtype.kind in 'if' else 'string'}\n" for name in frame
    )
    data = format_csv(frame, header=False, quotechar="'", quoting=2)
    return f"% notes\n@RELATION r\n{attributes}@DATA\n% more\n{data}"


VARIANTS = {
    "tabs": lambda f: format_csv(f, sep="\t"),
    "pipes": lambda f: format_csv(f, sep="|"),
    "semicolons": lambda f: format_csv(f, sep=";"),
    "decimal commas": lambda f: format_csv(f, sep=";", decimal=","),
    "decimal commas, no header": lambda f: format_csv(f, sep=";", decimal=",", header=False),
    "decimal commas in quotes": lambda f: format_csv(f, decimal=","),
    "decimal commas and tabs": lambda f: format_csv(f, sep="\t", decimal=","),
    "decimal commas and spaces": lambda f: f.to_string(index=False, decimal=","),
    "thousands": lambda f: format_csv(f.assign(größe=f.größe.map("{:,}".format))),
    "points for thousands": lambda f: format_csv(
        f.assign(größe=[f"{n:,}".replace(",", ".") for n in f.größe]), sep=";", decimal=","
    ),
    "aligned": lambda f: f.to_string(index=False),
    "aligned, no header": lambda f: f.to_string(index=False, header=False),
    "spaces after commas": lambda f: format_csv(f, quoting=2).replace(",", ", "),
    "all quoted": lambda f: format_csv(f, quoting=1),
    "minus sign": lambda f: format_csv(f).replace("-", "\u2212"),
    "byte-order mark": lambda f: format_csv(f).encode("utf-8-sig"),
    "utf-16": lambda f: format_csv(f, sep="\t").encode("utf-16"),
    "utf-16, big-endian": lambda f: ("\ufeff" + format_csv(f)).encode("utf-16-be"),
    "cp1252": lambda f: format_csv(f).encode("cp1252"),
    "crlf": lambda f: format_csv(f, lineterminator="\r\n"),
    "cr": lambda f: format_csv(f, lineterminator="\r"),
    "no final newline": lambda f: format_csv(f).strip(),
    "title": lambda f: insert_lines(format_csv(f), 0, "Logger 7, bench test", "Rate,100", ""),
    "padded title": lambda f: insert_lines(
        format_csv(f), 0, "Logger" + "," * (f.shape[1] - 1), "Rate,100" + "," * (f.shape[1] - 2)
    ),
    "comments": lambda f: insert_lines(
        insert_lines(format_csv(f), 30, "# paused, then resumed"), 0, "# run 4", "# by: a, b, c, d"
    ),
    "header as a comment": lambda f: "# " + format_csv(f),
    "units": lambda f: insert_lines(format_csv(f), 1, "," * (f.shape[1] - 4) + "°C,mm,%,"),
    "repeated header": lambda f: insert_lines(format_csv(f), 40, ",".join(f)),
    "totals": lambda f: format_csv(f) + "Total" + ",9" * (f.shape[1] - 1),
    "separator directive": lambda f: "sep=;\n" + format_csv(f, sep=";"),
    "empty rows": lambda f: insert_lines(format_csv(f), 20, "", "   ", "," * (f.shape[1] - 1)) + "\n\n",
    "trailing separators": lambda f: format_csv(f).replace("\n", ",\n"),
    "trailing separators below the header": lambda f: format_csv(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "one trailing separator": lambda f: format_csv(f).replace("\n", ",\n", 1),
    "no header": lambda f: format_csv(f, header=False),
    "row numbers": lambda f: f.to_csv(),
    "row numbers as R writes them": lambda f: f.to_csv(index_label=False),
    "extra spaces and case": lambda f: format_csv(f).replace(",None\n", ", none \n", 1).replace(",T\n", ",T \n", 3),
    "gzip": lambda f: gzip.compress(format_csv(f).encode()),
    "excel": lambda f: capture_bytes(lambda stream: f.to_excel(stream, index=False, startrow=2, startcol=1)),
    "parquet": lambda f: capture_bytes(pl.DataFrame(f.to_dict("list")).write_parquet),
    "arff": format_arff,
}


def save_content(content, directory):
    path = directory / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_dataset(content, directory, **options):
    table = read_table(save_content(content, directory), "train", ReadOptions(**options))
    return Dataset.from_training_table(table, ColumnRoles())[0]


@pytest.mark.parametrize("column_types", ["numeric", "mixed"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_the_clean_table(variant, column_types, tmp_path):
    frame = build_clean_frame(column_types)
    dataset = read_dataset(VARIANTS[variant](frame), tmp_path)
    columns = [*dataset.features.columns, *dataset.targets]
    assert [get_values(column) for column in columns] == [frame[name].tolist() for name in frame]
    assert "no header" in variant or [column.name for column in columns] == list(frame)


@pytest.mark.parametrize("variant", ["decimal commas", "comments", "trailing separators", "all quoted", "aligned"])
def test_small_blocks_match_a_single_block(variant, tmp_path, monkeypatch):
    path = save_content(VARIANTS[variant](pd.concat([build_clean_frame("mixed")] * 6)), tmp_path)
    expected = read_table(path)
    monkeypatch.setattr(text, "_BLOCK_SIZE", 1500)
    blocks = list(read_blocks(path))
    assert len(blocks) > 5
    for table in (blocks, [read_table(path)]):
        assert [cell for block in table for cell in get_values(block.find_column("heat"))] == get_values(
            expected.find_column("heat")
        )


@pytest.mark.parametrize("token", ["?", "NA", "n/a", "#DIV/0!", "#N/A", "nan", ""])
def test_missing_token_becomes_nan(token, tmp_path):
    dataset = read_dataset(insert_lines(format_csv(build_clean_frame("numeric")), 1, f"{token},5,{token},1"), tmp_path)
    assert (len(dataset), dataset.features.has_column_names) == (91, True)
    assert np.isnan(dataset.features.find_column("heat").to_numbers()).tolist() == [True] + [False] * 90


@pytest.mark.parametrize(
    ("header", "row", "names", "row_count"),
    [
        ("0,1,2", "1.5,2.5,0", ("0", "1", "2"), 9),
        ("Temp (C)   RH (%)   state", "  1.5  2.5  a", ("Temp (C)", "RH (%)", "state"), 9),
        ("p,q,y\n,,a", "1.5,2.5,a", ("p", "q", "y"), 10),
    ],
)
def test_atypical_header_is_detected(header, row, names, row_count, tmp_path):
    table = read_table(save_content("\n".join([header, *[row] * 9]), tmp_path))
    assert (table.names, len(table)) == (names, row_count)


@pytest.mark.parametrize(("separator", "last_value"), [(",", "7.6"), (";", "7,6")])
def test_decimal_after_integer_rows_is_parsed(separator, last_value, tmp_path):
    rows = [f"{last_value if row == 30_000 else row * 7 % 13}{separator}{row % 2}" for row in range(30_001)]
    assert (
        read_table(save_content("\n".join([f"a{separator}b", *rows]), tmp_path)).find_column("a").to_numbers()[-1]
        == 7.6
    )


def test_dropped_and_merged_content_is_reported(tmp_path):
    frame = build_clean_frame("numeric").assign(state=["a", "A", "Walk"] * 29 + ["walk", "a", ""])
    frame = frame.assign(
        unit=7,
        when=pd.date_range("2020-01-01", periods=90, freq="h"),
        millis=np.arange(90) * 20 + 5,
        tag=[f"X{n * 37 % 90}" for n in range(90)],
        remark=[f"the motor was run {n * n} times" for n in range(90)],
    )
    table = read_table(save_content("Title\n" + format_csv(frame), tmp_path))
    dataset = Dataset.from_training_table(table, ColumnRoles(["STATE "]))[0]
    assert (dataset.features.names, dataset.targets[0].factorize()[0]) == (
        ("heat", "größe", "load"),
        ["A", "Walk", "a"],
    )
    for fragment in ("line 1", "'unit': constant", "'when'", "'millis'", "'tag'", "'remark'", "'walk'", "line 92"):
        assert any(fragment in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("content", "expected_message", "read_options"),
    [
        ('a,b\n"1,234",x\n12,y\n', "--decimal", {"decimal": "point"}),
        ("a;b\n1.234;x\n12;y\n", "--decimal", {"decimal": "comma"}),
        ("a,b,c\n" + "1,2,x\n3,4,y\n" * 5 + "5,y\n", "line 12: expected 3 fields, got 2", None),
        ("a,b,c\n" + "1,2,x\n3,4,y\n" * 5 + "5,6,7,y\n", "line 12: expected 3 fields, got 4", None),
        ("a,b,c\n" + "1,2,x\n3,4,y\n" * 5 + '5,6,"y\n1,2,x\n', "line 12 never closes", None),
        ("a,b,c\n" + "1,2,x\n3,4,y\n" * 5 + "5,ERR,y\n", "line 12 .* 'ERR'.*--missing", {"missing": ("ERR",)}),
        ("a;b;c\n" + "1,5;2;x\n3,5;4;y\n" * 5 + "5.5;6;y\n", "line 12 contains '5.5'", None),
        ("9,oops,3,1\n" + "1,2,5,0\n3,4,6,1\n" * 5, "--header", {"header": True}),
        ("a,a,b\n1,2,x\n3,4,y\n", "named 'a'", None),
        (gzip.compress(b"a,b\n1,x\n" * 99)[:-9], "cannot read", None),
        (gzip.compress(b"0" * 2**25), "limit", None),
        ("a," * 80_000 + "b\n" + "1," * 80_000 + "2\n", "limit", None),
    ],
    ids=range(12),
)
def test_ambiguous_or_malformed_file_is_rejected_with_location_and_option(
    content, expected_message, read_options, tmp_path
):
    with pytest.raises(NomulError, match=expected_message):
        read_dataset(content, tmp_path)
    assert read_options is None or len(read_dataset(content, tmp_path, **read_options))


def test_workbook_with_several_tables_requires_sheet_option(tmp_path):
    with pd.ExcelWriter(tmp_path / "workbook.xlsx") as workbook:
        for column_types in ("numeric", "mixed"):
            build_clean_frame(column_types).to_excel(workbook, sheet_name=column_types, index=False)
    with pytest.raises(NomulError, match="--sheet"):
        read_table(tmp_path / "workbook.xlsx")
    assert read_table(tmp_path / "workbook.xlsx", "train", ReadOptions(sheet="mixed")).names[0] == "motor"


def test_npz_does_not_execute_pickled_code(tmp_path):
    class PickledCall:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "set.npz", x_train=np.array([[PickledCall()]]), y_train=[1])
    with pytest.raises(NomulError, match="non-object arrays"):
        read_table(tmp_path / "set.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "variant", ["units", "decimal commas", "aligned", "utf-16", "gzip", "excel", "parquet", "arff", "npz"]
)
def test_corrupted_file_parses_or_raises_nomul_error(variant, tmp_path):
    arrays = capture_bytes(lambda stream: np.savez(stream, x_train=np.eye(4), y_train=np.arange(4)))
    content, rng = (
        arrays if variant == "npz" else VARIANTS[variant](build_clean_frame("mixed")[:12]),
        np.random.default_rng(0),
    )
    rejection_count = 0
    for _ in range(100):
        corrupted = bytearray(content.encode() if isinstance(content, str) else content)
        for index in rng.integers(len(corrupted), size=rng.integers(1, 4)):
            corrupted[index : index + rng.choice([0, 1, 1, 1, 30, 9999])] = [rng.choice(list(b'\0\n\r",;#-e9 \xff'))]
        try:
            assert len(read_dataset(bytes(corrupted), tmp_path))
        except NomulError:
            rejection_count += 1
    assert rejection_count
