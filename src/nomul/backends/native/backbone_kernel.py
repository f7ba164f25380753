"""The reference arithmetic of a backbone on a chunk of samples. A lane is a position in time.

A chunk concatenates runs of overlapping windows. Each run starts at a multiple of the backbone's stride, so the
convolutions treat the chunk as one signal, and the pool skips the outputs that straddle two runs.
"""

from typing import Any

import numpy as np

from nomul.backends.native.batch_inputs import load_features
from nomul.backends.native.batch_kernel import run_narrow_pass, run_pass
from nomul.backends.native.lowering import LANES
from nomul.backends.native.row_kernel import INFINITE_INPUT
from nomul.simd import vectors
from nomul.simd.jit import Array, allocation_free_kernel, inline_kernel
from nomul.simd.transposition import deinterleave
from nomul.simd.vectors import convert, load, maximum, select, splat, store

_SPLIT_LANES, _POOL_LANES, _SHORT_LANES = 32, 16, 16
_INT32_MIN = -(2**31)


@inline_kernel
def _assign_window_positions(
    starts: Array, first: int, position: int, sample_count: int, window: int, stride: int, positions: Array
) -> int:
    """Set `positions` for the run of windows from `first`, which is at `position`, and return the index after it."""
    for index in range(first, min(len(starts), len(positions))):
        start = starts[index]
        step = start - starts[max(first, index - 1)]
        position += step
        is_inside = position + window <= len(positions) and 0 <= start <= sample_count - window
        if not (is_inside and 0 <= step <= window and step % stride == 0):
            return index
        positions[index] = position
    return min(len(starts), len(positions))


@allocation_free_kernel
def load_chunk(
    samples: Array,
    is_quantized: bool,
    starts: Array,
    window: int,
    stride: int,
    pitch: int,
    inputs: Array,
    features: Array,
    positions: Array,
    values: Array,
) -> int:
    """Store the features of the leading windows that fit in `values`, and each window's position in `positions`.

    Args:
        samples: (samples, channels), in C order.
        pitch: The distance between the features' planes, which is at least `LANES` more than the chunk size.
        inputs, features: As for `load_features`.
        positions: Its length is the chunk size.

    Returns:
        The number of windows, which is 0 if the first is outside `samples`; or `INFINITE_INPUT`.
    """
    block, count, position = (samples.reshape(-1), len(samples), (len(inputs), 1), is_quantized), 0, 0
    while count < len(starts):
        stop = _assign_window_positions(starts, count, position, len(samples), window, stride, positions)
        if stop == count:
            break
        length = positions[stop - 1] + window - position
        for offset in range(0, length, LANES):
            # The last vector overlaps its predecessor.
            offset = max(0, min(offset, length - LANES))
            planes = values[position + offset :]
            if load_features(block, starts[count] + offset, inputs, features, planes, pitch):
                return INFINITE_INPUT
        count, position = stop, position + length + -length % stride
    return count


@inline_kernel
def split_phases(
    values: Array, target: int, pitch: int, source: int, stride: int, count: int, row_count: int, row_pitch: int
) -> None:
    """Like `deinterleave`, for any `stride`, on rows that are `row_pitch` apart and become `count` apart.

    Up to `_SPLIT_LANES` values after each phase's last row are overwritten.
    """
    if stride > 6:
        for row in range(row_count):
            for phase in range(stride):
                first, start = target + phase * pitch + row * count, source + row * row_pitch + phase
                for index in range(count):
                    values[np.uint64(first + index)] = values[np.uint64(start + index * stride)]
        return
    # A row's last vector overwrites the start of the next row, which is therefore stored later.
    for index in range(count - 1 & -_SPLIT_LANES, -1, -_SPLIT_LANES):
        first, start = target + index, source + stride * index
        if stride == 1:
            for row in range(row_count):
                store(values, first + row * count, load(values, start + row * row_pitch, _SPLIT_LANES))
        elif stride == 2:
            for row in range(row_count):
                deinterleave(values, first + row * count, pitch, start + row * row_pitch, 2, _SPLIT_LANES)
        elif stride == 3:
            for row in range(row_count):
                deinterleave(values, first + row * count, pitch, start + row * row_pitch, 3, _SPLIT_LANES)
        elif stride == 4:
            for row in range(row_count):
                deinterleave(values, first + row * count, pitch, start + row * row_pitch, 4, _SPLIT_LANES)
        elif stride == 5:
            for row in range(row_count):
                deinterleave(values, first + row * count, pitch, start + row * row_pitch, 5, _SPLIT_LANES)
        else:
            for row in range(row_count):
                deinterleave(values, first + row * count, pitch, start + row * row_pitch, 6, _SPLIT_LANES)


@inline_kernel
def _split_planes(layer: Any, length: int, values: Array) -> None:
    """Copy every `stride`-th position of each input plane to a plane of its own."""
    stride, pitch = layer.stride, layer.phase_pitch
    for channel in range(layer.in_channels):
        source, target = layer.input + channel * layer.pitch, layer.phases + channel * stride * pitch
        split_phases(values, target, pitch, source, stride, (length + stride - 1) // stride, 1, 0)


@inline_kernel
def _load_patch(block: Array, taps: Array, patch: Array, zeros: Any) -> None:
    for tap in range(len(taps)):
        store(patch, tap * LANES, load(block, taps[tap], zeros))


@inline_kernel
def run_filters(block: Array, position_count: int, taps: Array, passes: Array, plan: Any, buffers: Any) -> None:
    """Run one convolution's `passes` on the first `position_count` positions of `block`, and on at most `LANES`."""
    (sums, terms, tables), (patch, scratch) = plan, buffers
    if position_count <= _SHORT_LANES and passes[0].is_narrow:
        zeros = splat(0, np.int16, _SHORT_LANES)
        _load_patch(block, taps, patch, zeros)
        run_narrow_pass(passes[0], sums, terms, patch, scratch, block, zeros)
        return
    _load_patch(block, taps, patch, splat(0, np.int16, LANES))
    for layer_pass in passes:
        run_pass(layer_pass, sums, terms, tables, patch, scratch, block)


@inline_kernel
def _load_pool_inputs(channel: Any, values: Array, offset: int) -> Any:
    return convert(load(values, offset, _POOL_LANES), np.int32) & channel.input_mask


@inline_kernel
def _pool_bin(channel: Any, values: Array, start: int) -> int:
    """Return the output of `channel` for the bin at the offset `start`."""
    tail = start + (channel.size - 1 & -_POOL_LANES)
    is_in_bin = splat(start + channel.size - tail, np.int32, _POOL_LANES) > vectors.get_lane_indices(_POOL_LANES)
    if channel.is_max:
        lanes = select(is_in_bin, _load_pool_inputs(channel, values, tail), _INT32_MIN)
        for offset in range(start, tail, _POOL_LANES):
            lanes = maximum(lanes, _load_pool_inputs(channel, values, offset))
        result = vectors.reduce_max(lanes)
    else:
        lanes = select(is_in_bin, _load_pool_inputs(channel, values, tail), 0)
        for offset in range(start, tail, _POOL_LANES):
            lanes = lanes + _load_pool_inputs(channel, values, offset)
        result = vectors.reduce_add(lanes)
    return int(min(max(result + channel.bias >> channel.shift, channel.low), channel.high))


@inline_kernel
def _run_convolution(
    layer: Any, length: int, values: Array, taps: Array, passes: Array, plan: Any, buffers: Any
) -> int:
    """Run `layer` on `length` input positions, and return the number of output positions."""
    if layer.stride > 1:
        _split_planes(layer, length, values)
    output_length: int = (length - layer.span) // layer.stride + 1
    taps, passes = taps[layer.first_tap :][: layer.tap_count], passes[layer.first_pass :][: layer.pass_count]
    for position in range(0, output_length, LANES):
        run_filters(values[position:], output_length - position, taps, passes, plan, buffers)
    return output_length


@inline_kernel
def _pool_windows(pool_channels: Array, positions: Array, values: Array, outputs: Array) -> None:
    channel_count, size = len(pool_channels), pool_channels[0].size
    for row in range(len(outputs)):
        position = positions[row] // pool_channels[0].stride
        for first_output in range(0, outputs.shape[1], channel_count):
            for index in range(channel_count):
                channel = pool_channels[index]
                outputs[row, np.uint64(first_output + index)] = _pool_bin(channel, values, channel.input + position)
            position += size


@allocation_free_kernel
def run_windows(
    samples: Array,
    is_quantized: bool,
    starts: Array,
    outputs: Array,
    window: int,
    pitch: int,
    inputs: Array,
    features: Array,
    passes: Array,
    sums: Array,
    terms: Array,
    tables: Array,
    taps: Array,
    convolutions: Array,
    pool_channels: Array,
    positions: Array,
    values: Array,
    patch: Array,
    scratch: Array,
) -> int:
    """Run a `BackbonePlan` on the windows at `starts`, in chunks, and fill `outputs`, (windows, bins * channels).

    Returns:
        The number of windows before the first that is outside `samples`; or `INFINITE_INPUT`.
    """
    stride, first = pool_channels[0].stride, 0
    while first < len(starts):
        count = load_chunk(
            samples, is_quantized, starts[first:], window, stride, pitch, inputs, features, positions, values
        )
        if count <= 0:
            return INFINITE_INPUT if count else first
        length = positions[count - 1] + window
        for layer in convolutions:
            length = _run_convolution(layer, length, values, taps, passes, (sums, terms, tables), (patch, scratch))
        _pool_windows(pool_channels, positions, values, outputs[first : first + count])
        first += count
    return first
