"""Rows of totals and other statistics at the end of a text file."""

import pytest
from tables import get_rows, read_content

from nomul.data.table import SkipReason

ROWS = [[f"part {index}", index * 37 % 100, index / 4] for index in range(1, 31)]
COUNT_SUM, MASS_SUM = (sum(row[column] for row in ROWS) for column in (1, 2))


def format_rows(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [["name", "count", "mass"], *rows])


@pytest.mark.parametrize(
    "footer",
    [
        [["", COUNT_SUM, MASS_SUM]],
        [["", "", MASS_SUM + 0.05]],
        [["Total", COUNT_SUM, MASS_SUM]],
        [["Min", 3, 0.25], ["Max", 99, 7.5]],
        [[title, 5, 5] for title in ("count", "mean", "std", "min", "median", "max")],
    ],
    ids=str,
)
def test_closing_statistics_are_skipped(footer, tmp_path):
    table = read_content(format_rows(ROWS + footer), tmp_path)
    assert get_rows(table) == ROWS
    assert table.skipped == tuple((32 + index, SkipReason.METADATA) for index in range(len(footer)))


@pytest.mark.parametrize(
    "row", [["Max", 3, 0.25], ["crate", COUNT_SUM, MASS_SUM], ["", COUNT_SUM, 1], ["", "", MASS_SUM + 1]], ids=str
)
def test_last_row_that_is_no_total_is_data(row, tmp_path):
    assert len(read_content(format_rows([*ROWS, row]), tmp_path)) == 31


def test_sum_within_the_range_of_its_column_is_data(tmp_path):
    assert len(read_content("x,y\n" + "3,1\n-3,-1\n" * 10 + "0,0\n", tmp_path)) == 21


def test_total_with_decimal_commas_is_skipped(tmp_path):
    content = format_rows([*ROWS, ["", COUNT_SUM, MASS_SUM]]).replace(",", ";").replace(".", ",")
    assert get_rows(read_content(content, tmp_path)) == ROWS


def test_one_statistic_below_numbers_is_skipped(tmp_path):
    rows = [[index, *row[1:]] for index, row in enumerate(ROWS)]
    assert get_rows(read_content(format_rows([*rows, ["Max", 99, 7.5]]), tmp_path)) == rows
