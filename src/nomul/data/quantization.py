"""Quantizing a table to the integers that a network and its firmware take.

A table must already have one column for each input, in order: see `nomul.data.schema`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nomul.data.cells import DeferredText
from nomul.data.table import Column, Table
from nomul.ir import FloatArray, InputSchema, InputSpec, IntArray

BLOCK_ROW_COUNT = 2**20
"""Long columns are processed in blocks of this many rows, which bounds the size of temporary arrays."""


class QuantizedInputs(NamedTuple):
    """A quantized table.

    Attributes:
        values: The quantized inputs, (rows, inputs), in the schema's `input_dtype`. Only a signal's are in C order.
        out_of_range_counts: By input name, the non-zero counts of saturated values and unknown categories.
    """

    values: IntArray
    out_of_range_counts: dict[str, int]


def scale_values(numbers: NDArray[Any], origin: float | FloatArray, scale: float | FloatArray) -> FloatArray:
    """Return `round((numbers - origin) * scale)` as float64, without saturating."""
    with np.errstate(over="ignore"):
        shifted = np.subtract(numbers, origin, dtype=np.float64) if np.count_nonzero(origin) else numbers
        scaled: FloatArray = np.multiply(shifted, scale, dtype=np.float64)
    return np.rint(scaled, out=scaled)


def quantize_inputs(schema: InputSchema, table: Table) -> QuantizedInputs:
    """Quantize `table`, saturating each input at its training range.

    Raises:
        NomulError: A numeric input's column holds text or infinity.
    """
    values, counts = np.empty((len(schema.inputs), len(table)), schema.input_dtype), {}
    for index, (column, spec) in enumerate(zip(table.columns, schema.inputs, strict=True)):
        counts[spec.name] = _quantize_column(column, spec, spec.low, spec.high, values[index])
    rows = np.ascontiguousarray(values.T) if schema.signal else values.T
    return QuantizedInputs(rows, {name: count for name, count in counts.items() if count})


def quantize_table(schema: InputSchema, table: Table) -> IntArray:
    """Return only the values of `quantize_inputs`, (rows, inputs), in C order."""
    return np.ascontiguousarray(quantize_inputs(schema, table).values)


def quantize_unclipped(schema: InputSchema, table: Table) -> IntArray:
    """Return the int64 values, (rows, inputs), that firmware computes if it scales its sensors without saturating."""
    values = np.empty((len(table), len(schema.inputs)), np.int64)
    for index, (column, spec) in enumerate(zip(table.columns, schema.inputs, strict=True)):
        _quantize_column(column, spec, -(2**62), 2**62, values[:, index])
    return values


def _quantize_column(column: Column, spec: InputSpec, minimum: int, maximum: int, output: IntArray) -> int:
    """Fill `output`, and return the number of values that are outside `minimum` to `maximum` or unknown categories."""
    if spec.categories:
        codes = column.encode_categories(spec.categories)
        output[:] = np.where(codes < 0, spec.missing_code, codes)
        return int(np.count_nonzero(codes < 0) - np.count_nonzero(column.factorize()[1] < 0))
    # `to_numbers` raises for text and infinity. It reads every number, so it runs only if the column may hold one.
    numbers, count = column.to_numbers() if len(column.parsed.non_numeric_indices) else column.parsed.values, 0
    if isinstance(column.cells, DeferredText) and output.itemsize <= 4:
        from nomul.data.quantization_kernel import quantize_numbers

        limits = np.array([minimum, maximum, spec.missing_code], np.float64)
        if (kernel_count := quantize_numbers(numbers, float(spec.origin), 10.0**spec.decimals, limits, output)) >= 0:
            return kernel_count
    is_quantized = numbers.dtype == output.dtype and not (spec.origin or spec.decimals)
    for start in range(0, len(numbers), BLOCK_ROW_COUNT):
        block = slice(start, start + BLOCK_ROW_COUNT)
        scaled = numbers[block] if is_quantized else scale_values(numbers[block], spec.origin, 10.0**spec.decimals)
        # NaN fails both comparisons.
        if len(rows := np.flatnonzero(~((scaled >= minimum) & (scaled <= maximum)))):
            strays = scaled[rows]
            if np.isinf(strays).any():
                column.to_numbers()
            is_missing, scaled = np.isnan(strays), scaled.copy() if is_quantized else scaled
            scaled[rows] = np.where(is_missing, spec.missing_code, strays.clip(minimum, maximum))
            count += len(rows) - int(np.count_nonzero(is_missing))
        output[block] = scaled
    return count
