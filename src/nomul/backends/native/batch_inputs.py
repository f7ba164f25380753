"""The batch kernels' first step: transpose a block of rows to one vector for each input, and compute its features."""

from typing import Any

import numpy as np

from nomul.backends.native.lowering import LANES
from nomul.backends.native.row_kernel import quantize_cell
from nomul.simd import vectors
from nomul.simd.jit import Array, inline_kernel
from nomul.simd.memory import CACHE_LINE_BYTES, allocate_on_stack, prefetch
from nomul.simd.transposition import SQUARE_BYTES, transpose
from nomul.simd.vectors import convert, load, maximum, minimum, reinterpret, saturate, select, splat, store

# Quantization and int32 features take this many lanes at a time, so that intermediate values stay in registers.
_STEP, _FEATURE_STEP = 16, 32
_VECTOR_BYTES, _TILE_BYTES = 4 * LANES, CACHE_LINE_BYTES * LANES


@inline_kernel
def _load_columns(cells: Array, start: int, shape: Any, strides: Any, columns: Array) -> None:
    """Fill `columns` with one vector for each column of the tile at `start`. Lanes beyond its `shape` are zeros."""
    (row_count, column_count), (row_stride, column_stride) = shape, strides
    overrun = -column_count % (SQUARE_BYTES // vectors.get_item_size(cells))
    if row_count == LANES and row_stride == 1:
        for column in range(column_count):
            store(columns, column * LANES, load(cells, start + column * column_stride, LANES))
    elif row_count == LANES and start + (LANES - 1) * row_stride + column_count + overrun <= len(cells):
        transpose(columns, cells, start, row_stride, LANES, column_count)
    else:
        for column in range(column_count):
            store(columns, column * LANES, splat(0, columns.dtype.type, LANES))
            for row in range(row_count):
                index = start + row * row_stride + column * column_stride
                columns[np.uint64(column * LANES + row)] = cells[np.uint64(index)]


@inline_kernel
def _quantize_single_precision(spec: Any, columns: Array, start: int, quantized: Array) -> bool:
    """Return whether the result is certain. It is not if a cell is close to a tie, NaN or infinite."""
    # The bits of non-negative floats compare as the floats do, with NaN last.
    max_errors = splat(0, np.int32, _STEP)
    for lane in range(0, LANES, _STEP):
        scaled = convert(load(columns, start + lane, _STEP), np.float32) * spec.single_scale
        rounded = vectors.rint(scaled)
        max_errors = maximum(max_errors, reinterpret(scaled - rounded, np.int32) & 2**31 - 1)
        store(quantized, lane, convert(minimum(maximum(rounded, spec.single_low), spec.single_high), np.int32))
    return bool(vectors.all_true(reinterpret(splat(spec.tolerance, np.float32, _STEP), np.int32) > max_errors))


@inline_kernel
def _quantize_double_precision(spec: Any, columns: Array, start: int, quantized: Array) -> bool:
    """Return whether a cell is infinite. LLVM vectorizes this loop."""
    quantization = spec.origin, spec.scale, np.float64(spec.low), np.float64(spec.high), spec.missing_code
    has_infinity = False
    for lane in range(np.uint64(LANES)):
        cell = columns[np.uint64(start) + lane]
        quantized[lane] = quantize_cell(cell, quantization)
        has_infinity |= abs(cell) == np.inf
    return has_infinity


@inline_kernel
def _compute_linear_feature(feature: Any, inputs: Any, unsigned_dtype: Any) -> Any:
    clipped = reinterpret(minimum(maximum(inputs, feature.start), feature.stop) - feature.start, unsigned_dtype)
    return convert((clipped >> feature.right_shift << feature.left_shift) + feature.base, np.int16)


@inline_kernel
def _saturate_integers(spec: Any, columns: Array, start: int, is_quantized: bool, quantized: Array) -> None:
    # A quantized cell may be a sentinel, which is outside the training range.
    keeps_sentinel = is_quantized and not spec.is_narrow
    low, high = -(2**31) if keeps_sentinel else spec.low, 2**31 - 1 if keeps_sentinel else spec.high
    for lane in range(0, LANES, _STEP):
        store(quantized, lane, minimum(maximum(saturate(load(columns, start + lane, _STEP), np.int32), low), high))


@inline_kernel
def _store_wide_features(spec: Any, features: Array, quantized: Array, values: Array, pitch: int) -> None:
    for index in range(np.uint64(spec.first_feature), np.uint64(spec.feature_stop)):
        feature = features[index]
        for lane in range(0, LANES, _FEATURE_STEP):
            inputs = load(quantized, lane, _FEATURE_STEP)
            result = _compute_linear_feature(feature, inputs, np.uint32)
            if feature.has_match:
                result = select(inputs == feature.match_code, feature.match_value, result)
            store(values, feature.output_index * pitch + lane, result)


@inline_kernel
def _store_narrow_features(spec: Any, features: Array, inputs: Any, values: Array, pitch: int) -> None:
    for index in range(np.uint64(spec.first_feature), np.uint64(spec.feature_stop)):
        feature = features[index]
        store(values, feature.output_index * pitch, _compute_linear_feature(feature, inputs, np.uint16))


@inline_kernel
def load_features(block: Any, first_row: int, inputs: Array, features: Array, values: Array, pitch: int) -> bool:
    """Compute a vector for each feature of the rows from `first_row`, and return whether a cell is infinite.

    Args:
        block: The flat cells, the row count, the strides of rows and columns, and whether the cells are quantized.
            One of the strides is 1.
        inputs, features: An `InputPlan`.
        values: Receives the vectors, `pitch` apart.
    """
    cells, row_count, strides, is_quantized = block
    quantized = allocate_on_stack(_VECTOR_BYTES, np.int32)
    columns = allocate_on_stack(_TILE_BYTES, cells.dtype)
    tile_width, has_infinity = CACHE_LINE_BYTES // vectors.get_item_size(cells), False
    for first_column in range(0, len(inputs), tile_width):
        shape = min(LANES, row_count - first_row), min(tile_width, len(inputs) - first_column)
        _load_columns(cells, first_row * strides[0] + first_column * strides[1], shape, strides, columns)
        for column in range(shape[1]):
            # The hardware does not foresee the next block, as a transposition does not read in order.
            next_cells = (first_row + LANES) * strides[0] + (first_column + column) * max(LANES, strides[1])
            for index in range(0, LANES, tile_width):
                prefetch(cells, next_cells + index)
            spec, start = inputs[np.uint64(first_column + column)], column * LANES
            if vectors.holds_floats(cells) or not (is_quantized or spec.has_unit_scale):
                if not _quantize_single_precision(spec, columns, start, quantized):
                    has_infinity |= _quantize_double_precision(spec, columns, start, quantized)
            elif spec.is_narrow and not spec.offset:
                _store_narrow_features(spec, features, saturate(load(columns, start, LANES), np.int16), values, pitch)
                continue
            else:
                _saturate_integers(spec, columns, start, is_quantized, quantized)
            if spec.is_narrow:
                narrow_inputs = saturate(load(quantized, 0, LANES) - spec.offset, np.int16)
                _store_narrow_features(spec, features, narrow_inputs, values, pitch)
            else:
                _store_wide_features(spec, features, quantized, values, pitch)
    return has_infinity
