"""The reference arithmetic on a single row, which would use one lane of the batch kernel. Here a lane is a neuron."""

from typing import Any

import numpy as np

from nomul.backends.native.input_lowering import HIGH, LOW, MISSING, ORIGIN, SCALE
from nomul.backends.native.lowering import FEATURE_LANES
from nomul.backends.native.lowering import NEURON_LANES as LANES
from nomul.data.quantization_kernel import scale_number
from nomul.simd.jit import Array, inline_kernel, kernel
from nomul.simd.vectors import convert, gather, load, maximum, minimum, select, splat, store

INFINITE_INPUT = -1
INFINITY_MESSAGE = "the data holds infinity; use NaN for a missing value"
# The leading fields of a `FeatureTable`.
_INPUT_INDEX, _START, _STOP, _RIGHT_SHIFT, _LEFT_SHIFT, _BASE, _MATCH_CODE, _MATCH_VALUE = range(8)


@inline_kernel
def get_quantization(table: Array, column: int) -> Any:
    return table[ORIGIN, column], table[SCALE, column], table[LOW, column], table[HIGH, column], table[MISSING, column]


@inline_kernel
def quantize_cell(cell: Any, quantization: Any) -> Any:
    """Return `cell` quantized, where `quantization` is from `get_quantization`."""
    origin, scale, low, high, missing_code = quantization
    quantized = min(max(scale_number(cell, origin, scale), low), high)
    return np.int32(quantized if cell == cell else missing_code)


@inline_kernel
def quantize_row(row: Array, quantization: Array, inputs: Array) -> bool:
    """Fill `inputs` from `row`, (1, inputs), and return whether a cell is infinite."""
    has_infinity = False
    for column in range(np.uint64(row.shape[1])):
        cell = np.float64(row[0, column])
        inputs[column] = quantize_cell(cell, get_quantization(quantization, column))
        has_infinity |= abs(cell) == np.inf
    return has_infinity


@inline_kernel
def _list_nonzeros(values: Array, value_count: int, nonzeros: Array, offsets: Array) -> int:
    """List the non-zero `values` and the offsets of their weights, without a branch, and return their count."""
    count = 0
    for index in range(value_count):
        value = values[np.uint64(index)]
        nonzeros[np.uint64(count)], offsets[np.uint64(count)] = value, index * LANES
        count += value != 0
    return count


@inline_kernel
def _load_field(table: Array, field: int, index: int) -> Any:
    return load(table, field * table.shape[1] + index, FEATURE_LANES)


@inline_kernel
def _compute_features(table: Array, inputs: Array, features: Array) -> None:
    for index in range(0, table.shape[1], FEATURE_LANES):
        values, start = gather(inputs, 0, _load_field(table, _INPUT_INDEX, index)), _load_field(table, _START, index)
        clipped = minimum(maximum(values, start), _load_field(table, _STOP, index)) - start
        scaled = clipped >> _load_field(table, _RIGHT_SHIFT, index) << _load_field(table, _LEFT_SHIFT, index)
        linear, is_match = scaled + _load_field(table, _BASE, index), values == _load_field(table, _MATCH_CODE, index)
        store(features, index, select(is_match, _load_field(table, _MATCH_VALUE, index), linear))


@kernel
def run_row(
    row: Array, quantization: Array | None, features: Array, parameters: Array, weights: Array, scores: Array
) -> int:
    """Run a `RowPlan` on `row`, (1, inputs), and fill `scores`, which is (1, scores) or (1, 0).

    Args:
        quantization: The quantization table, or None if `row` holds the features.

    Returns:
        The index of the first maximum score, or `INFINITE_INPUT`.
    """
    out_features, capacity, has_infinity = parameters[1], parameters[2], False
    scratch = np.empty(3 * capacity, np.int32)
    nonzeros, offsets, values = scratch[:capacity], scratch[capacity : 2 * capacity], scratch[2 * capacity :]
    if quantization is None:
        for index in range(np.uint64(out_features)):
            values[index] = row[0, index]
    else:
        has_infinity = quantize_row(row, quantization, nonzeros)
        _compute_features(features, nonzeros, values)
    cursor, block = 3, 0
    for _ in range(parameters[0]):
        in_features, out_features, table_size = out_features, parameters[cursor], parameters[cursor + 1]
        table_offset = cursor + 5 - parameters[cursor + 2]
        chunk_size, product_shift = parameters[cursor + 3], parameters[cursor + 4]
        cursor, count = cursor + 5 + table_size, _list_nonzeros(values, in_features, nonzeros, offsets)
        for first_neuron in range(0, out_features, LANES):
            sums = load(parameters, cursor, LANES)
            for term in range(np.uint64(0 if chunk_size else count)):
                products = convert(load(weights, block + offsets[term], LANES), np.int32) * nonzeros[term]
                sums = sums + (products + (1 << product_shift >> 1) >> product_shift)
            for start in range(0, count if chunk_size else 0, max(1, chunk_size)):
                chunk = splat(0, np.int16, LANES)
                for term in range(np.uint64(start), np.uint64(min(start + chunk_size, count))):
                    chunk = chunk + convert(load(weights, block + offsets[term], LANES), np.int16) * nonzeros[term]
                sums = sums + convert(chunk, np.int32)
            sums = maximum(sums >> load(parameters, cursor + LANES, LANES), load(parameters, cursor + 2 * LANES, LANES))
            store(values, first_neuron, minimum(sums, load(parameters, cursor + 3 * LANES, LANES)))
            cursor, block = cursor + 4 * LANES, block + in_features * LANES
        for neuron in range(np.uint64(out_features if table_size else 0)):
            values[neuron] = parameters[table_offset + values[neuron]]
    for neuron in range(scores.shape[1]):
        scores[0, neuron] = values[neuron]
    return INFINITE_INPUT if has_infinity else int(values[:out_features].argmax())
