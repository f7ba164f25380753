"""The anomaly scorer's kernel. A lane is a prototype, so it serves a single row and a batch."""

import numpy as np

from nomul.backends.native.range_lowering import IS_NAN_OUT_OF_RANGE, SENTINEL, START, STOP
from nomul.ir.anomaly import RANGE_PENALTY
from nomul.simd import vectors
from nomul.simd.jit import Array, inline_kernel, kernel
from nomul.simd.memory import prefetch
from nomul.simd.vectors import load, maximum, minimum, reduce_min, reinterpret, splat, store

PROTOTYPE_LANES, COORDINATE_LANES = 128, 8
_WORD_LANES, _FLAG_LANES = PROTOTYPE_LANES // 2, 64
_OUTPUT_INDEX, _SHIFT, _LOW, _HIGH, _FIRST_ENTRY = range(5)


@inline_kernel
def _flag_violations(cells: Array, table: Array, flags: Array) -> None:
    """Set the flag of each of `cells` that is out of range. LLVM vectorizes the inner loop."""
    for start in range(0, len(cells), max(1, table.shape[1])):
        block, block_flags = cells[start : start + table.shape[1]], flags[start:]
        for index in range(len(block)):
            value = table.dtype.type(block[index])
            is_outside = (value < table[START, index]) | (value >= table[STOP, index])
            is_invalid_nan = (value != value) & (table[IS_NAN_OUT_OF_RANGE, index] != 0)
            block_flags[index] = is_outside & (value != table[SENTINEL, index]) | is_invalid_nan


@inline_kernel
def _has_flag(flags: Array, begin: int, end: int) -> bool:
    """`flags` must extend `_FLAG_LANES` beyond `end`."""
    bits = 0
    for index in range(begin, end, _FLAG_LANES):
        bits |= vectors.pack_mask(load(flags, index, _FLAG_LANES) > 0) << max(0, index + _FLAG_LANES - end)
    return bits != 0


@inline_kernel
def _find_terms(outputs: Array, coordinates: Array, pitch: int, term_offsets: Array) -> None:
    """Fill `term_offsets`, (rows, padded coordinates), with the offset of each coordinate's entry in the terms."""
    width = coordinates.shape[1]
    for index in range(0, width, COORDINATE_LANES):
        output_indices = load(coordinates, _OUTPUT_INDEX * width + index, COORDINATE_LANES)
        shifts = load(coordinates, _SHIFT * width + index, COORDINATE_LANES)
        low, high = load(coordinates, _LOW * width + index, shifts), load(coordinates, _HIGH * width + index, shifts)
        first_entries = load(coordinates, _FIRST_ENTRY * width + index, COORDINATE_LANES)
        for row in range(len(outputs)):
            values = vectors.gather(outputs, row * outputs.shape[1], output_indices) >> shifts
            entries = minimum(maximum(values, low), high) - low + first_entries
            store(term_offsets, row * width + index, entries * pitch)


@inline_kernel
def _compute_distance(
    term_offsets: Array, row: int, coordinate_count: int, terms: Array, prototype_offsets: Array
) -> int:
    """A 16-bit lane sums the terms of two prototypes. Subtracting the sum of its high bytes leaves that of the low."""
    distances, next_row = splat(2**15 - 1, np.uint16, _WORD_LANES), min(row + 2, len(term_offsets) - 1)
    for block in range(0, len(prototype_offsets) // 2, _WORD_LANES):
        word_sums = high_sums = splat(0, np.uint16, _WORD_LANES)
        for index in range(coordinate_count):
            words = load(terms, term_offsets[row, index] + block, _WORD_LANES)
            # The terms often exceed the second-level cache.
            next_offset = term_offsets[next_row, index] + block
            prefetch(terms, next_offset)
            prefetch(terms, next_offset + _WORD_LANES // 2)
            word_sums, high_sums = word_sums + words, high_sums + (words >> 8)
        even_sums = word_sums - (high_sums << 8) + load(prototype_offsets, 2 * block, _WORD_LANES)
        odd_sums = high_sums + load(prototype_offsets, 2 * block + _WORD_LANES, _WORD_LANES)
        distances = minimum(distances, minimum(even_sums, odd_sums))
    return int(reduce_min(reinterpret(distances, np.int16)))


@kernel
def score_rows(
    outputs: Array,
    samples: Array,
    starts: Array,
    scores: Array,
    indices: Array,
    range_table: Array,
    window: int,
    threshold: int,
    coordinate_count: int,
    coordinates: Array,
    terms: Array,
    prototype_offsets: Array,
) -> int:
    """Fill `scores`, (rows, classes + 1), and the label `indices`, (rows,), from the last layer's `outputs`.

    Either may instead have no rows. The result is the last label index.

    Args:
        samples: (samples, inputs). Each row's `window` begins at its entry of `starts`, which must not be empty.
        range_table: From `build_range_table`.
        coordinates, terms, prototype_offsets: A `TermTable`.
    """
    first_start = last_start = starts[0]
    for index in range(len(starts)):
        first_start, last_start = min(first_start, starts[index]), max(last_start, starts[index])
    checked_count, class_count = samples.shape[1] if range_table.shape[1] else 0, scores.shape[1] - 1
    cells = samples.reshape(-1)[first_start * checked_count : (last_start + window) * checked_count]
    flags = np.empty(len(cells) + _FLAG_LANES, np.uint8)
    _flag_violations(cells, range_table, flags)
    term_offsets = np.empty((len(outputs), coordinates.shape[1]), np.int32)
    _find_terms(outputs, coordinates, len(prototype_offsets) // 2, term_offsets)
    label_index = 0
    for row in range(len(outputs)):
        begin = (starts[row] - first_start) * checked_count
        penalty = RANGE_PENALTY * _has_flag(flags, begin, begin + window * checked_count)
        score = _compute_distance(term_offsets, row, coordinate_count, terms, prototype_offsets) + penalty
        label_index = 0
        for index in range(1, class_count):
            label_index = index if outputs[row, index] > outputs[row, label_index] else label_index
        label_index = max(class_count, 1) if score > threshold else label_index
        if len(indices):
            indices[row] = label_index
        if len(scores):
            for index in range(class_count):
                scores[row, index] = outputs[row, index]
            scores[row, class_count] = score
    return label_index
