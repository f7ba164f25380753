"""Lowers thresholds, truth tables and population counts to calls of the functions in truth_tables.c.j2.

The array `bits` has the features and then the outputs of each layer but the last, which are counted at once.
"""

from itertools import accumulate, batched
from typing import Any, NamedTuple

import numpy as np

from nomul.backends.c.program import Call, FunctionSpec, TableField, TableRecord, find_narrowest_dtype, format_pointer
from nomul.errors import require
from nomul.ir import Encoding, IntArray, Network, TruthTableLayer
from nomul.ir.inputs import get_dtype_range

FUNCTION_NAMES = "compare_inputs", "look_up_tables", "count_tables"
"""Their options name every dtype that their code depends on."""
FAN_INS = 4, 6
"""Other tables are padded to the next of these."""
INPUT_INDEX_DTYPES = "uint8", "uint16", "uint32"
BIT_INDEX_DTYPES = "uint8", "uint16"
_MAX_RUN_LENGTH = 255


class TruthTableOperands(NamedTuple):
    """`calls` fill `bit_count` bits, and `count_calls` add the last tables' outputs to the accumulators."""

    calls: list[Call]
    count_calls: list[Call]
    bit_count: int


def lower_truth_tables(network: Network, weights: IntArray, accumulator_dtype: str) -> TruthTableOperands:
    """`weights` is what each table of the last layer adds to each accumulator, (neurons, tables)."""
    sizes = [types.input.shape[0] for types in network.truth_table_types]
    require(max(*sizes, len(weights)) < 2**16, "C supports at most 65,535 thresholds, hidden truth tables and scores")
    offsets, (*hidden, last) = [0, *accumulate(sizes)], network.truth_tables
    calls, is_inverted = [_lower_comparisons(network.encoding)], network.encoding.output_type.value_range.low
    for index, layer in enumerate(hidden):
        records, options = _build_table_records(layer, is_inverted)
        arguments = format_pointer("bits", offsets[index]), format_pointer("bits", offsets[index + 1]), len(records)
        function, title = FunctionSpec.create("look_up_tables", **options), f"Truth tables {index + 1}"
        calls.append(Call(function, arguments, records, _estimate_instructions(function, len(records)), title))
        is_inverted = np.zeros(layer.out_features, int)
    tables, options = _build_table_records(last, is_inverted)
    function = FunctionSpec.create("count_tables", **options, accumulator_dtype=accumulator_dtype)
    title, source = f"Truth tables {len(sizes)} and their population counts", format_pointer("bits", offsets[-2])
    count_calls = [build_count_call(function, source, tables, weights, title)] if weights.any() else []
    return TruthTableOperands(calls, count_calls, offsets[-1])


def _lower_comparisons(encoding: Encoding) -> Call:
    """Each feature is `wrap(input + offset) > limit`. That of the constant 1 is 0, which its readers invert."""
    minimum, maximum = get_dtype_range(encoding.input_dtype)
    rows = []
    for index, threshold, has_threshold, code, has_match in np.transpose(encoding.comparison_table).tolist():
        has_threshold = has_threshold and threshold > minimum
        # The offset moves the code to the maximum. A threshold's code is the sentinel, which is the minimum.
        offset = (maximum - code - minimum) % (maximum - minimum + 1) + minimum if has_match else 0
        limit = (threshold - 1 if has_threshold else maximum) - has_match
        conditions = [f">= {threshold}"] * has_threshold + [f"== {code}"] * has_match
        rows.append((index, offset, limit, f"{encoding.inputs[index].name} {' or '.join(conditions) or 'is ignored'}"))
    index_dtype = find_narrowest_dtype(0, len(encoding.inputs) - 1, INPUT_INDEX_DTYPES)
    has_offsets, dtype = any(offset for _, offset, *_ in rows), encoding.input_dtype
    records = [
        TableRecord(
            [TableField(index_dtype, [index]), TableField(dtype, [offset] * has_offsets), TableField(dtype, [limit])],
            text,
        )
        for index, offset, limit, text in rows
    ]
    function = FunctionSpec.create(
        "compare_inputs", input_dtype=dtype, index_dtype=index_dtype, has_offsets=has_offsets
    )
    instructions = (1 + 4 * sum(field.byte_count for field in records[0].fields)) * len(records)
    return Call(function, ("input", "bits", len(records)), records, instructions, "Thresholds")


def _build_table_records(layer: TruthTableLayer, is_inverted: IntArray) -> tuple[list[TableRecord], dict[str, Any]]:
    """Return a record for each table, and its reader's options. `is_inverted` is 1 for each input that is stored so."""
    fan_in = next(size for size in FAN_INS if size >= layer.fan_in)
    inversions = is_inverted[layer.input_indices] @ (1 << np.arange(layer.fan_in))
    entries = np.take_along_axis(layer.entries, np.arange(2**fan_in) % 2**layer.fan_in ^ inversions[:, None], axis=1)
    indices = np.pad(layer.input_indices, ((0, 0), (0, fan_in - layer.fan_in)))
    index_dtype = find_narrowest_dtype(0, indices.max(), BIT_INDEX_DTYPES)
    rows = zip(indices.tolist(), np.packbits(entries, axis=1, bitorder="little").tolist(), strict=True)
    records = [TableRecord([TableField(index_dtype, inputs), TableField("uint8", content)]) for inputs, content in rows]
    return records, {"fan_in": fan_in, "index_dtype": index_dtype}


def build_count_call(
    function: FunctionSpec, source: str, tables: list[TableRecord], weights: IntArray, title: str
) -> Call:
    """Return the call that reads runs of `tables` with one neuron and weight. A table repeats for each reader."""
    records, run_count = [], 0
    for neuron, row in enumerate(weights):
        for weight in np.unique(row[row != 0]).tolist():
            for run in batched(np.flatnonzero(row == weight), _MAX_RUN_LENGTH, strict=False):
                dtypes = "uint16", function.settings["accumulator_dtype"], "uint8"
                fields = list(map(TableField, dtypes, ([neuron], [weight], [len(run)]), strict=True))
                records += [TableRecord(fields, f"sum {neuron}, weight {weight}"), *(tables[index] for index in run)]
                run_count += 1
    instructions = _estimate_instructions(function, len(records) - run_count) + 18 * run_count
    return Call(function, (source, "accumulators", run_count), records, instructions, title)


def _estimate_instructions(function: FunctionSpec, table_count: int) -> float:
    settings = function.settings
    return float(table_count * (9 + settings["fan_in"] * (5 if settings["index_dtype"] == "uint8" else 8)))
