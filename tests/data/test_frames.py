"""Data frames and arrays retain their dtypes and masks when converted to tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import get_rows, get_values

from nomul import Classifier
from nomul.data.table import convert_to_column, convert_to_table


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([10, 20, None], dtype="category"),
        pd.Series([10.0, 20.0, None]).astype("category"),
        pd.Series(["10", "20", None], dtype="category"),
        pl.Series(["10", "20", None], dtype=pl.Categorical),
        pl.Series(["10", "20", None], dtype=pl.Enum(["10", "20"])),
    ],
)
def test_categorical_dtype_is_not_numeric(series):
    column = convert_to_column("port", series)
    assert (column.is_numeric, get_values(column)) == (False, ["10", "20", None])
    np.testing.assert_array_equal(column.to_numbers(), [10, 20, np.nan])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, str])
def test_numeric_cells_match_declared_categories(dtype):
    column = convert_to_column("gain", np.array([7, 0.1, 1e-5, 20, 3]).astype(dtype))
    assert column.encode_categories(("0.1", "07", "0.00001", "20")).tolist() == [1, 0, 2, 3, -1]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": np.array([1, 2], np.int16), "y": [0.5, 1]}),
        pd.DataFrame({"x": pd.array([1, 2], "Int16")}),
        pl.DataFrame({"x": np.array([1, 2], np.int16)}),
    ],
)
def test_integer_dtype_is_preserved(frame):
    assert convert_to_table(frame).columns[0].cells.dtype == np.int16


def test_masked_text_is_missing():
    assert get_rows(convert_to_table(np.ma.masked_equal(np.array([["a"], ["x"]]), "x"))) == [["a"], [None]]


def test_masked_values_predict_as_nan():
    rows = np.random.default_rng(0).integers(0, 30, (100, 2))
    model = Classifier(8, method="integer", effort=0.1).fit(rows, rows[:, 0] < 8).network_
    expected = model.scores([[np.nan, 10]])
    assert (model.scores([[-9999, 10]]) != expected).any()
    for dtype in (np.float64, np.int16):
        masked = np.ma.masked_equal(np.array([[-9999, 10]], dtype), -9999)
        for data in (masked, list(masked)):
            assert (model.scores(data) == expected).all()
            assert (model.encode(data) == model.encode([[np.nan, 10]])).all()
