"""Lowers a network to the flat arrays that the batch, single-row and backbone kernels interpret."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nomul.backends.native.records import build_record_dtype, convert_to_records
from nomul.errors import require
from nomul.ir import Dense, IntArray, LayerTypes, Network, Range
from nomul.ir.reference import evaluate_layers
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned

LANES = 64
"""The rows in one block of the batch kernel, where each value is a vector with one lane for each row."""
NEURON_LANES = 64
"""The neurons in one block of the single-row kernel, where each lane is a neuron."""
FEATURE_LANES = 8
NO_TABLE = -(2**31)
END_OF_TERMS = -1
# With 16-bit lanes this many inputs fill 32 KB, and so stay in the L1 cache.
_MAX_PASS_INPUTS = 256
# A chunk holds a few windows and this many more samples, so that its planes stay in the L2 cache.
_CHUNK_EXTRA_SAMPLES = 2048


_PASS_FLAGS = "is_first", "is_last", "is_narrow", "multiplies", "is_max"
_PASS = build_record_dtype(
    "first_sum", "sum_count", "input", "output", "pitch", *_PASS_FLAGS, "product_shift", "input_mask", "table"
)
_SUM = build_record_dtype("begin", "middle", "end", "initial", "offset", "shift", "low", "high")
_CONVOLUTION = build_record_dtype(
    *("stride", "span", "in_channels", "input", "pitch", "phases", "phase_pitch"),
    *("first_tap", "tap_count", "first_pass", "pass_count"),
)
_POOL_CHANNEL = build_record_dtype("input", "input_mask", "size", "stride", "is_max", "bias", "shift", "low", "high")


class BatchPlan(NamedTuple):
    """The batch kernel's program.

    Attributes:
        passes: Each adds one block of a layer's inputs into all of its neurons. `output` is the offset of the layer's
            first output value, or -1 for the scores, and `pitch` the distance to the next. `table` is the index in
            `tables` of the activation of 0. A narrow pass computes a complete layer in 16 bits. The batch kernel adds
            `input` to the offset of each term. With `is_max`, an output replaces only a smaller value.
        sums: One record for each neuron of each pass. It adds `terms[begin:middle]` and subtracts `terms[middle:end]`.
        terms: Offsets of input values, where `END_OF_TERMS` ends each of those slices. In a pass that multiplies,
            offsets and weights alternate instead.
    """

    passes: Array
    sums: Array
    terms: IntArray
    tables: IntArray


class BackbonePlan(NamedTuple):
    """The backbone kernel's program. A lane is a position in time, and each channel has a plane of all positions.

    Attributes:
        filters: The passes of all convolutions. They read a patch, and write planes; offsets are those of position 0.
        taps: The offset in the planes of each vector of a patch. A patch has only the inputs that some filter reads,
            and is aligned, as loads that cross a cache line are twice as slow.
        convolutions: The input planes start at `input`, `pitch` apart. With a stride, each is split into `stride`
            planes of every `stride`-th position, which start at `phases`, so that the lanes of a tap are adjacent.
        pool_channels: `stride` is that of the backbone.
        chunk_size: The most samples that one call processes.
        input_pitch: The distance between the planes of the features, which start at offset 0.
        value_count: The size of all planes.
    """

    filters: BatchPlan
    taps: IntArray
    convolutions: Array
    pool_channels: Array
    chunk_size: int
    input_pitch: int
    value_count: int


class LayerLayout(NamedTuple):
    """A layer, and the offsets of its values. `output` and `pitch` are as in a pass."""

    layer: Dense
    types: LayerTypes
    input_offsets: IntArray
    output: int
    pitch: int = LANES
    max_pass_inputs: int = _MAX_PASS_INPUTS


class RowPlan(NamedTuple):
    """The single-row kernel's program. Each array argument adds call overhead, so `parameters` is one flat array.

    Attributes:
        features: The columns of the `FeatureTable`, padded to a multiple of `FEATURE_LANES`.
        parameters: The numbers of layers and features, and the scratch size. Then for each layer: its neuron count,
            table size, table minimum, chunk size and product shift; its table; and for each block of neurons the bias,
            shift, minimum and maximum. With a chunk size of 0, the products take 32 bits.
        weights: For each block of neurons, (in_features, NEURON_LANES), flattened.
    """

    features: Array
    parameters: IntArray
    weights: IntArray


def build_batch_plan(network: Network) -> BatchPlan:
    return lower_layers(build_dense_layouts(network, 0))


def count_batch_values(network: Network) -> int:
    """Return the number of features and hidden outputs, each of which is one vector in the batch kernel."""
    return sum(math.prod(types.input.shape) for types in (*network.image_types, *network.layer_types))


def build_dense_layouts(network: Network, first_input: int) -> list[LayerLayout]:
    layouts = []
    for layer, types in zip(network.inference_layers, network.layer_types, strict=True):
        first_output = first_input + layer.in_features
        output = -1 if types is network.layer_types[-1] else first_output * LANES
        layouts.append(LayerLayout(layer, types, np.arange(first_input, first_output) * LANES, output))
        first_input = first_output
    return layouts


def build_filter_layout(filters: Dense, types: LayerTypes, offsets: IntArray, output: int, pitch: int) -> LayerLayout:
    """Return the layout of a convolution's `filters`, whose `types` have one input range for each channel."""
    tap_range = Range(*(np.resize(bound, filters.in_features) for bound in types.input.value_range))
    types = types._replace(input=types.input._replace(value_range=tap_range))
    return LayerLayout(filters, types, offsets, output, pitch, filters.in_features)


def allocate_filter_buffers(convolutions: Array, filters: BatchPlan) -> tuple[Array, Array]:
    """Return the buffers for one patch, and for the accumulators between passes."""
    patch = allocate_aligned(int(convolutions["tap_count"].max(initial=0)) * LANES, np.int16)
    return patch, allocate_aligned(int(filters.passes["sum_count"].max(initial=0)) * LANES, np.int32)


def compute_pitch(length: int) -> int:
    """Return whole blocks for `length` positions. An odd count of cache lines spreads planes over the cache's sets."""
    return length + -length % LANES + LANES // 2


def build_backbone_plan(network: Network) -> BackbonePlan:
    assert network.backbone and network.signal
    length = chunk_size = 3 * network.signal.window + _CHUNK_EXTRA_SAMPLES
    pitch = input_pitch = compute_pitch(length + LANES)
    records, layouts, start = np.zeros(len(network.backbone.convolutions), _CONVOLUTION), [], 0
    taps: list[int] = []
    for index, (layer, types) in enumerate(zip(network.backbone.convolutions, network.backbone_types, strict=False)):
        # A stride has no effect on a single output, and may then exceed the window.
        stride, channel_count = layer.stride if types.output.shape[0] > 1 else 1, layer.in_channels
        phases = start + channel_count * pitch * (stride > 1)
        phase_pitch = compute_pitch(-(-length // stride)) if stride > 1 else pitch
        is_used = layer.filters.count_input_uses() > 0
        planes = channel_count, start, pitch, phases, phase_pitch
        records[index] = stride, layer.span, *planes, len(taps), is_used.sum(), 0, 0
        delays, phase_indices = np.divmod(np.arange(layer.kernel_size)[:, None] * layer.dilation, stride)
        offsets = phases + (np.arange(channel_count) * stride + phase_indices) * phase_pitch + delays
        taps += offsets.ravel()[is_used].tolist()
        start, length = phases + channel_count * stride * phase_pitch, (length - layer.span) // stride + 1
        pitch = compute_pitch(length)
        layouts.append(build_filter_layout(layer.filters, types, (is_used.cumsum() - 1) * LANES, start, pitch))
    pool, types = network.backbone.pool, network.backbone_types[-1]
    # Vector loads read a few blocks beyond the last plane.
    value_count = start + pool.channel_count * pitch + 4 * LANES
    require(value_count < 2**31, f"the convolutions need {value_count:,} values in memory; the limit is 2**31")
    filters, indices = lower_layers(layouts), np.arange(pool.channel_count)
    records["first_pass"] = np.flatnonzero(filters.passes["is_first"])
    records["pass_count"] = np.diff(records["first_pass"], append=len(filters.passes))
    columns = np.broadcast_arrays(
        *(start + indices * pitch, _get_input_mask(types), pool.size, math.prod(records["stride"].tolist())),
        *(indices >= pool.sum_channel_count, pool.bias, pool.requantize.shift, *types.output.value_range),
    )
    pool_channels = convert_to_records(columns, _POOL_CHANNEL)
    return BackbonePlan(filters, np.array(taps, np.int32), records, pool_channels, chunk_size, input_pitch, value_count)


def _get_input_mask(types: LayerTypes) -> int:
    """Return the mask that recovers a layer's input from its sign-extended 16 bits."""
    return -1 if types.input.value_range.low.min() < 0 else 0xFFFF


def lower_layers(layouts: list[LayerLayout]) -> BatchPlan:
    passes, sums, tables = [], [np.zeros(0, _SUM)], [0]
    terms: list[IntArray] = [np.zeros(0, np.int32)]
    sum_count, term_count = 0, 0
    for layout in layouts:
        layer, types, _, output, pitch, max_pass_inputs = layout
        requantize, input_range, table = layer.requantize, types.input.value_range, NO_TABLE
        if requantize.table is not None:
            table = len(tables) - requantize.minimum
            tables += requantize.table.tolist()
        spans = np.abs(layer.weights) * (input_range.high - input_range.low)
        multiplies = layer.multiplies or spans.max() >= 2**16
        edges = [0, layer.in_features] if multiplies else _split_inputs(spans, max_pass_inputs)
        is_narrow = len(edges) == 2 and not multiplies and _fits_16_bits(layer, types)
        for start, stop in pairwise(edges):
            pass_sums, pass_terms = _lower_pass(layout, slice(start, stop), multiplies, is_narrow)
            for field in ("begin", "middle", "end"):
                pass_sums[field] += term_count
            flags = start == 0, stop == layer.in_features, is_narrow, multiplies, False
            arithmetic = layer.product_shift, _get_input_mask(types), table
            passes.append((sum_count, layer.out_features, 0, output, pitch, *flags, *arithmetic))
            sums.append(pass_sums)
            terms.append(pass_terms)
            sum_count, term_count = sum_count + layer.out_features, term_count + len(pass_terms)
    term_array = np.concatenate(terms, dtype=np.int32)
    return BatchPlan(np.array(passes, _PASS), np.concatenate(sums), term_array, np.array(tables, np.int32))


def _fits_16_bits(layer: Dense, types: LayerTypes) -> bool:
    has_short_ranges = types.accumulator_range.fits_dtype(np.int16) and types.output.value_range.fits_dtype(np.int16)
    return has_short_ranges and layer.requantize.table is None and int(layer.requantize.shift.max()) < 16


def _split_inputs(spans: IntArray, max_size: int) -> list[int]:
    """Return the edges of blocks of inputs, such that no neuron's sum over one block spans more than 16 bits."""
    edges = [0]
    while edges[-1] < spans.shape[1]:
        cumulative_spans = spans[:, edges[-1] : edges[-1] + max_size].cumsum(axis=1).max(axis=0)
        edges.append(edges[-1] + int((cumulative_spans < 2**16).sum()))
    return edges


def _lower_pass(layout: LayerLayout, block: slice, multiplies: bool, is_narrow: bool) -> tuple[Array, IntArray]:
    """Return the sum records and the terms for the inputs in `block`."""
    layer, types, input_offsets = layout.layer, layout.types, layout.input_offsets[block]
    weights, bias = layer.weights[:, block], layer.bias if block.start == 0 else 0
    sums = np.zeros(layer.out_features, _SUM)
    sums["shift"] = layer.requantize.shift
    sums["low"], sums["high"] = layer.requantize.clamp_range(types.pre_activation_range)
    if multiplies:
        neurons, columns = np.nonzero(weights)
        terms = np.stack([input_offsets[columns], weights[neurons, columns]], axis=1).ravel()
        add_counts = term_counts = 2 * np.count_nonzero(weights, axis=1)
        sums["offset"] = bias
    else:
        # A weight of 2 or 3 repeats its term.
        once = np.ones((layer.out_features, 1), np.int64)
        repeats = np.hstack([np.maximum(weights, 0), once, np.maximum(-weights, 0), once])
        terms = np.repeat(np.tile(np.append(input_offsets, END_OF_TERMS), 2 * layer.out_features), repeats.ravel())
        add_counts, term_counts = np.maximum(weights, 0).sum(axis=1) + 1, repeats.sum(axis=1)
        # Relative to its minimum, a block's sum is an unsigned 16-bit integer, even if a partial sum wraps around.
        minimum = np.minimum(*(weights * bound[block] for bound in types.input.value_range)).sum(axis=1)
        sums["initial"], sums["offset"] = (bias, 0) if is_narrow else (-minimum, bias + minimum)
    sums["end"] = term_counts.cumsum()
    sums["begin"] = sums["end"] - term_counts
    sums["middle"] = sums["begin"] + add_counts
    return sums, terms


def lower_readout(network: Network) -> tuple[IntArray, IntArray, Callable[[IntArray], IntArray] | None]:
    """Lower the dense layer that reads truth tables.

    Returns:
        Its `bit_weights`; each neuron's bias, shift, minimum and maximum, (out_features, 4); and a function from the
        results to the scores, or None if they are the scores.
    """
    (layer, *others), types = network.inference_layers, network.layer_types[0]
    requantize = layer.requantize
    neurons = np.column_stack([layer.bias, requantize.shift, *requantize.clamp_range(types.pre_activation_range)])

    def compute_scores(values: IntArray) -> IntArray:
        values = values if requantize.table is None else requantize.table[values - requantize.minimum]
        return evaluate_layers(others, values)

    return layer.bit_weights, neurons, compute_scores if others or requantize.table is not None else None


def build_row_plan(network: Network) -> RowPlan:
    scratch_size = max(*network.shape, network.layers[0].in_features) + NEURON_LANES
    parameters, blocks = [len(network.layers), network.layers[0].in_features, scratch_size], []
    for layer, types in zip(network.inference_layers, network.layer_types, strict=True):
        # A 16-bit lane can sum this many products.
        chunk_size = 32767 // max(1, int((np.abs(layer.weights) * types.input.value_range.magnitude).max()))
        chunk_size = 0 if layer.product_shift else chunk_size
        requantize, padding = layer.requantize, ((0, -layer.out_features % NEURON_LANES), (0, 0))
        table = [] if requantize.table is None else requantize.table.tolist()
        parameters += [layer.out_features, len(table), requantize.minimum, chunk_size, layer.product_shift, *table]
        columns = np.column_stack([layer.bias, requantize.shift, *requantize.clamp_range(types.pre_activation_range)])
        parameters += np.pad(columns, padding).reshape(-1, NEURON_LANES, 4).mT.ravel().tolist()
        blocks.append(np.pad(layer.weights, padding).reshape(-1, NEURON_LANES, layer.in_features).mT.ravel())
    weights = allocate_aligned(sum(map(len, blocks)), np.int16 if "int16" in network.weight_dtype else np.int8)
    weights[:] = np.concatenate(blocks)
    features = np.array(network.encoding.feature_table, np.int32)
    features = np.pad(features, ((0, 0), (0, -features.shape[1] % FEATURE_LANES)))
    return RowPlan(features, np.array(parameters, np.int32), weights)
