"""The folded design's microcode, which has one word for each feature and each neuron.

One requantization unit computes every value from `x`, which is an input or an accumulator:

    value = match_value if has_match and x == match_code else clamp(((x << left_shift) + offset) >> right_shift)
    result = activation_table[value + table_offset] if uses_table else value

`is_group_end` marks the last word of an input or of a group of neurons, and `is_layer_end` the last of a layer.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nomul.ir import Encoding, IntArray, Range, Requantize

_VALUE_FIELDS = "offset", "left_shift", "right_shift", "minimum", "maximum", "has_match", "match_code", "match_value"
FIELD_NAMES = *_VALUE_FIELDS, "uses_table", "table_offset", "is_group_end", "is_layer_end"
_WORD_DTYPE = np.dtype([(name, np.int64) for name in FIELD_NAMES])


class LayerProgram(NamedTuple):
    """One layer of the folded design.

    Attributes:
        weight_rows: (groups * stored inputs, lanes). The accumulators read one row per clock cycle.
        words: The microcode, (neurons,).
        sum_bits: The signed width of the sums, without the bias.
        table_entries: The activation table, if any.
    """

    weight_rows: IntArray
    words: NDArray[Any]
    sum_bits: int
    table_entries: list[int]


def build_feature_words(encoding: Encoding, min_code: int) -> tuple[NDArray[Any], IntArray]:
    """Return the features' words in input order, and each word's feature index.

    An input with no feature still needs a word, whose feature index is -1. A match code saturates at `min_code`.
    """
    table = encoding.feature_table
    input_indices = np.append(table.input_index, np.setdiff1d(np.arange(len(encoding.inputs)), table.input_index))
    words, order = np.zeros(len(input_indices), _WORD_DTYPE), np.argsort(input_indices, kind="stable")
    features = words[: len(table.input_index)]
    features["offset"] = (table.base << table.right_shift) - (table.start << table.left_shift)
    features["left_shift"], features["right_shift"] = table.left_shift, table.right_shift
    features["minimum"], features["maximum"] = np.where(table.is_indicator, 0, encoding.output_type.value_range)
    features["has_match"], features["match_value"] = table.has_match, table.has_match * table.match_value
    features["match_code"] = table.has_match * np.maximum(table.match_code, min_code)
    words = words[order]
    words["is_group_end"][np.bincount(input_indices).cumsum() - 1] = words["is_layer_end"][-1] = 1
    return words, np.where(order < len(features), order, -1)


def build_neuron_words(bias: IntArray, requantize: Requantize, output_range: Range, lane_count: int) -> NDArray[Any]:
    """Return one word for each neuron, in groups of `lane_count`. The caller sets the activation table's fields."""
    words = np.zeros(len(bias), _WORD_DTYPE)
    words["offset"], words["right_shift"] = bias, requantize.shift
    bounds = (requantize.minimum, requantize.maximum) if requantize.is_clamped else output_range.bounds
    words["minimum"], words["maximum"] = bounds
    words["is_group_end"][lane_count - 1 :: lane_count] = words["is_group_end"][-1] = words["is_layer_end"][-1] = 1
    return words
