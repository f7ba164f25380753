"""Lowers features, layers and requantization to calls and kernel operands. `backbone_lowering` does the rest."""

from typing import NamedTuple

import numpy as np

from nomul.backends.c.program import Call, FunctionSpec, ProgramTypes, TableField, TableRecord, find_narrowest_dtype
from nomul.backends.c.trip_counts import INDICATOR_SHIFT
from nomul.backends.c.truth_tables import TruthTableOperands, lower_truth_tables
from nomul.ir import Clamp, Encoding, IntArray, LookupTable, Network, Range, Requantize
from nomul.ir.network import UINT8_RELU
from nomul.targets import McuTarget

START_DTYPES = {
    "uint8": ("uint8", "uint16"),
    "int8": ("int8", "int16"),
    "uint16": ("uint8", "uint16"),
    "int16": ("uint8", "int16"),
    "int32": ("uint8", "int16", "int32"),
}
"""For each input dtype, the dtypes that can store the start of a feature's clipping range: one of each size."""

UNSIGNED_DTYPES = ("uint8", "uint16", "uint32")
_DEFAULT_ACTIVATION_DENSITY = 0.6


class KernelOperands(NamedTuple):
    """Everything that a kernel needs to compute one layer.

    Attributes:
        weight_matrix: (neurons, elements of `source`).
        input_magnitudes: The largest magnitude of each element of `source`.
        bias_values, shifts: One for each neuron.
        clamp_bounds: Each neuron's minimum and maximum, or None for one that its range never passes.
        accumulator_magnitude: A bound on the magnitude of every partial sum.
        shared_clamp: The clamp of every hidden neuron, if they all have the same one, there is no activation table,
            and the scores are the last accumulators. Otherwise None.
        bias_call: Initializes the accumulators.
        requantize_call: Converts the accumulators to activations or, in the last layer, to scores.
        source: A C expression for the layer's inputs.
        destination: A C expression for the outputs of a fused kernel.
        target: The chip, for a kernel whose code depends on it.
        input_groups: For each element of `source`, -1 or the index of a group of which at most one is non-zero.
        truth_tables: Set if the layer's inputs are truth tables, which it evaluates as it adds them.
    """

    weight_matrix: IntArray
    input_magnitudes: IntArray
    weight_dtype: str
    multiplies: bool
    product_shift: int
    bias_values: list[int]
    shifts: list[int]
    clamp_bounds: list[tuple[int | None, int | None]]
    accumulator_magnitude: int
    shared_clamp: Clamp | None
    bias_call: Call
    requantize_call: Call
    types: ProgramTypes
    activation_density: float
    title: str
    is_last: bool
    source: str
    destination: str = "accumulators"
    target: McuTarget | None = None
    input_groups: IntArray | None = None
    truth_tables: TruthTableOperands | None = None

    @property
    def neuron_count(self) -> int:
        return len(self.weight_matrix)

    @property
    def input_count(self) -> int:
        return int(self.weight_matrix.shape[1])


def lower_network(
    network: Network, constant_time: bool = False, trainable: bool = False, input_order: IntArray | None = None
) -> tuple[list[Call], list[KernelOperands]]:
    """Return the calls that compute the features, if any are needed, and the operands of each dense layer.

    After image convolutions, `input_order` has the first layer's input index of each stored value, or -1 for none.
    """
    types, shared_clamp, layers = _choose_types(network), _find_shared_clamp(network), []
    densities = network.activation_density or [_DEFAULT_ACTIVATION_DENSITY] * len(network.layers)
    for index, layer in enumerate(network.inference_layers):
        layer_types = network.layer_types[index]
        input_magnitudes = layer_types.input.value_range.magnitude
        title, is_last, bias = f"Layer {index + 1}", index == len(network.layers) - 1, layer.bias.tolist()
        operands = KernelOperands(
            weight_matrix=layer.weights,
            input_magnitudes=input_magnitudes,
            weight_dtype=layer.weight_dtype,
            multiplies=layer.multiplies,
            product_shift=layer.product_shift,
            bias_values=bias,
            shifts=layer.requantize.shift.tolist(),
            clamp_bounds=_find_live_clamp_bounds(layer.requantize, layer_types.pre_activation_range),
            accumulator_magnitude=int((abs(layer.bias) + abs(layer.weights) @ input_magnitudes).max()),
            shared_clamp=shared_clamp,
            bias_call=_lower_bias(TableField(types.accumulator, bias), title),
            requantize_call=lower_requantize(layer.requantize, title, is_last, network.is_classifier, constant_time),
            types=types,
            activation_density=densities[index],
            title=title,
            is_last=is_last,
            source="activations",
        )
        layers.append(operands)
    if network.backbone:
        return [], [layers[0]._replace(source="pooled"), *layers[1:]]
    if network.truth_tables:
        tables = lower_truth_tables(network, network.layers[0].bit_weights, types.accumulator)
        return tables.calls, [layers[0]._replace(source="bits", truth_tables=tables), *layers[1:]]
    if network.image_convolutions:
        order = np.arange(layers[0].input_count) if input_order is None else input_order
        matrix = np.pad(layers[0].weight_matrix, ((0, 0), (0, 1)))[:, order]
        magnitudes = np.append(layers[0].input_magnitudes, 255)[order]
        first_layer = layers[0]._replace(weight_matrix=matrix, input_magnitudes=magnitudes, source="feature_map")
        return [], [first_layer, *layers[1:]]
    if trainable or not _has_identity_features(network.encoding, types):
        first_layer = layers[0]._replace(input_groups=_group_exclusive_features(network.encoding))
        return [_lower_features(network.encoding, types, constant_time)], [first_layer, *layers[1:]]
    weight_matrix = np.zeros((layers[0].neuron_count, len(network.encoding.inputs)), np.int64)
    weight_matrix[:, network.encoding.feature_table.input_index] = layers[0].weight_matrix
    magnitudes = np.full(weight_matrix.shape[1], 255)
    first_layer = layers[0]._replace(weight_matrix=weight_matrix, input_magnitudes=magnitudes, source="input")
    return [], [first_layer, *layers[1:]]


def _group_exclusive_features(encoding: Encoding) -> IntArray:
    """Return `KernelOperands.input_groups` for the features. An input matches at most one of its indicators' codes."""
    table = encoding.feature_table
    indicators, groups = np.flatnonzero(table.is_indicator), np.full(len(table.input_index), -1)
    keys = np.column_stack([table.input_index, table.match_code])[indicators]
    distinct_indicators = indicators[np.unique(keys, axis=0, return_index=True)[1]]
    groups[distinct_indicators] = table.input_index[distinct_indicators]
    return groups


def _find_live_clamp_bounds(requantize: Requantize, value_range: Range) -> list[tuple[int | None, int | None]]:
    if requantize.maximum is None:
        return [(None, None)] * len(requantize.shift)
    minimum, maximums = requantize.minimum, np.broadcast_to(requantize.maximum, requantize.shift.shape).tolist()
    rows = zip(value_range.low, value_range.high, maximums, strict=True)
    return [(minimum if low < minimum else None, maximum if high > maximum else None) for low, high, maximum in rows]


def _choose_types(network: Network) -> ProgramTypes:
    activation_bounds, accumulator_bounds, max_shift = list[int](), list[int](), 0
    for layer, layer_types in zip(network.inference_layers, network.layer_types, strict=True):
        (low, high), requantize = layer_types.input.value_range, layer.requantize
        activation_bounds += layer_types.input.value_range.bounds
        # With 0 in every input's range, the bounds also hold for partial sums.
        input_type = layer_types.input._replace(value_range=Range(np.minimum(low, 0), np.maximum(high, 0)))
        accumulator_bounds += layer.infer_types(input_type).accumulator_range.bounds
        if requantize.maximum is not None:
            accumulator_bounds += requantize.minimum, int(requantize.maximum.max())
        max_shift = max(max_shift, int(requantize.shift.max()))
    activation = TableField.from_values(activation_bounds).dtype
    accumulator = find_narrowest_dtype(min(accumulator_bounds), max(accumulator_bounds), ("int16", "int32"))
    # AVR's int has 16 bits, so a 16-bit accumulator must not be combined with wider values, products or shifts.
    if network.multiplies or activation in ("uint16", "int32") or max_shift > 15:
        accumulator = "int32"
    # Backpropagation changes the weights, so the inferred activation ranges do not hold.
    return ProgramTypes(network.encoding.input_dtype, "int16" if network.learning else activation, accumulator)


def _has_identity_features(encoding: Encoding, types: ProgramTypes) -> bool:
    """Return whether each feature equals a distinct input, as for images, so that a kernel can read the inputs."""
    table = encoding.feature_table
    is_identity = not np.any([table.start, table.stop - 255, table.right_shift, table.left_shift, table.base])
    is_distinct = len(set(table.input_index.tolist())) == len(table.input_index)
    return types.input == types.activation == "uint8" and is_identity and is_distinct


def _lower_features(encoding: Encoding, types: ProgramTypes, constant_time: bool) -> Call:
    table, sentinel = encoding.feature_table, np.iinfo(types.input).min
    has_sentinel = np.array([spec.has_sentinel for spec in encoding.inputs])[table.input_index]
    # The fill value replaces any feature of a missing input, so an indicator of the sentinel needs no comparison.
    is_indicator = (table.is_indicator == 1) & ~(has_sentinel & (table.match_code == sentinel))
    starts = np.where(is_indicator, table.match_code, table.start)
    lengths = np.where(is_indicator, table.match_value, table.stop - table.start)
    shifts = np.where(is_indicator, INDICATOR_SHIFT, table.right_shift - table.left_shift)
    fill_values = table.evaluate(np.full((1, len(encoding.inputs)), sentinel))[0]
    start_dtype = find_narrowest_dtype(starts.min(), starts.max(), START_DTYPES[types.input])
    bit_count = max(np.iinfo(start_dtype).bits, np.iinfo(find_narrowest_dtype(0, lengths.max(), UNSIGNED_DTYPES)).bits)
    # The table omits a column whose dtype is None.
    dtypes = {
        "index_dtype": find_narrowest_dtype(0, len(encoding.inputs) - 1, UNSIGNED_DTYPES),
        "start_dtype": next(dtype for dtype in START_DTYPES[types.input] if np.iinfo(dtype).bits == bit_count),
        "length_dtype": f"uint{bit_count}",
        "shift_dtype": "int8",
        "base_dtype": types.activation if table.base.any() else None,
        "fill_dtype": types.activation if has_sentinel.any() else None,
    }
    records = []
    for row in np.column_stack([table.input_index, starts, lengths, shifts, table.base, fill_values]).tolist():
        fields = [TableField(dtype, [value]) for dtype, value in zip(dtypes.values(), row, strict=True) if dtype]
        records.append(TableRecord(fields, encoding.inputs[row[0]].name))
    flags = {"has_indicators": bool(is_indicator.any()), "has_left_shifts": bool(table.left_shift.any())}
    function = FunctionSpec.create("compute_features", None, **dtypes, **flags, is_branchless=constant_time)
    instructions = (12 + bit_count // 2 + 2 * flags["has_indicators"]) * len(records)
    return Call(function, ("input", "activations", len(records)), records, instructions, "Features")


def _lower_bias(bias: TableField, title: str) -> Call:
    function, neuron_count = FunctionSpec.create("load_biases"), len(bias.values)
    instructions = 2 * neuron_count + 3 * bias.byte_count + 6
    return Call(function, ("accumulators", neuron_count), [TableRecord([bias])], instructions, f"{title}: biases")


def lower_requantize(
    requantize: Requantize, title: str, is_last: bool, is_classifier: bool, constant_time: bool
) -> Call:
    """Return the call that applies `requantize` to the accumulators and, for a classifier's scores, the argmax."""
    neuron_count, has_argmax = len(requantize.shift), is_last and is_classifier
    has_shifts = not is_last or bool(requantize.shift.any())
    columns = [TableField("uint8", requantize.shift.tolist())] if has_shifts else []
    maximum, maximum_dtype = None if requantize.maximum is None else requantize.maximum.tolist(), None
    if isinstance(maximum, list):
        columns.append(TableField.from_values(maximum))
        maximum, maximum_dtype = None, columns[-1].dtype
    table = None if requantize.table is None else LookupTable(requantize.minimum, tuple(requantize.table.tolist()))
    function = FunctionSpec.create(
        "store_scores" if is_last else "apply_activation",
        {"minimum": requantize.minimum, "maximum": maximum, "table": table},
        has_shifts=has_shifts,
        has_clamp=requantize.is_clamped,
        maximum_dtype=maximum_dtype,
        table_dtype=table and TableField.from_values(table.values).dtype,
        has_argmax=has_argmax,
        is_branchless=constant_time and (requantize.is_clamped or has_argmax),
    )
    fields = [TableField(dtype, [values[neuron]]) for neuron in range(neuron_count) for dtype, values in columns]
    arguments = "accumulators", "scores" if is_last else "activations", neuron_count
    title += ": shifts and maxima" if maximum_dtype else ": shifts"
    return Call(function, arguments, [TableRecord(fields)] if fields else [], 11 * neuron_count + 6, title)


def _find_shared_clamp(network: Network) -> Clamp | None:
    """Return `KernelOperands.shared_clamp`. Without hidden layers, any clamp qualifies."""
    *hidden, last = (layer.requantize for layer in network.inference_layers)
    clamps = {
        Clamp(r.minimum, int(r.maximum)) if r.table is None and r.maximum is not None and not r.maximum.ndim else None
        for r in hidden
    }
    return None if last.is_clamped or last.shift.any() or len(clamps) > 1 else next(iter(clamps), UINT8_RELU)
