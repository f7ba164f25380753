"""The native kernel of a filter bank. Frames are independent, so each is an int32 lane."""

from typing import Any

import numpy as np
from msgspec.structs import astuple

from nomul.ir import FilterBank, IntArray
from nomul.ir.filter_bank import DECIMATION_SHIFT, DECIMATION_TAPS, LOG_FRACTION_BITS
from nomul.simd.jit import Array, inline_kernel, kernel
from nomul.simd.transposition import SQUARE_BYTES, transpose
from nomul.simd.vectors import convert, load, maximum, select, splat, store

_LANES = 32
# This many lanes give the CPU independent recurrences, and the states still fit the registers of AVX2.
_FILTER_LANES = 16


@inline_kernel
def _load_frames(samples: Array, start: int, frame_count: int, length: int, tile: Array, vectors: Array) -> None:
    """Set `vectors[t * _LANES + lane]` to sample `t` of each frame from `start`. Further lanes are unspecified."""
    width = len(tile) // _LANES
    if length < width or start + _LANES * length > len(samples):
        for lane in range(frame_count):
            for t in range(length):
                vectors[np.uint64(t * _LANES + lane)] = samples[np.uint64(start + lane * length + t)]
        return
    for block in range(0, length, width):
        # The last tile overlaps its predecessor, so no load exceeds a frame.
        t = min(block, length - width)
        transpose(tile, samples, start + t, length, _LANES, width)
        for column in range(width):
            store(vectors, (t + column) * _LANES, convert(load(tile, column * _LANES, _LANES), np.int32))


@inline_kernel
def _decimate(vectors: Array, length: int) -> None:
    """Replace the leading `length` vectors by those of the next level."""
    for t in range(length):
        total = splat(0, np.int32, _LANES)
        for index in range(len(DECIMATION_TAPS)):
            total = total + load(vectors, (2 * t + index) * _LANES, _LANES) * DECIMATION_TAPS[index]
        store(vectors, t * _LANES, total >> DECIMATION_SHIFT)


@inline_kernel
def _sum_envelope(band: Array, differences: Array, first_lane: int, length: int) -> Any:
    _, add_shift, subtract_shift, damping_shift = band
    total = previous = before_previous = splat(0, np.int32, _FILTER_LANES)
    for t in range(length - 2):
        doubled = previous + previous
        output = (
            load(differences, t * _LANES + first_lane, _FILTER_LANES)
            - before_previous
            + (before_previous >> damping_shift)
        )
        output = output + (doubled >> add_shift) - (doubled >> subtract_shift)
        total, previous, before_previous = total + maximum(output, 0), output, previous
    return total


@inline_kernel
def _compute_log2(values: Any) -> Any:
    """Find the shift by a binary search, which needs no instruction that counts leading zeros."""
    shifts = splat(0, np.int32, _FILTER_LANES)
    for step in (16, 8, 4, 2, 1):
        shifts = select(values >> shifts + step > 2**LOG_FRACTION_BITS - 1, shifts + step, shifts)
    return (shifts << LOG_FRACTION_BITS) + (values >> shifts)


@kernel
def _run_channels(planes: Array, first_sample: int, bands: Array, lengths: Array, floor: int, outputs: Array) -> None:
    """Fill `outputs`, (frames, channels * bands), for adjacent frames. `lengths` are those of the levels."""
    tile = np.empty(SQUARE_BYTES * _LANES // planes.itemsize, planes.dtype)
    vectors, differences = np.empty((2, lengths[0] * _LANES), np.int32)
    results = np.empty(_LANES, np.int32)
    for channel in range(len(planes)):
        samples = planes[channel]
        for first_frame in range(0, len(outputs), _LANES):
            frame_count, index = min(_LANES, len(outputs) - first_frame), 0
            _load_frames(samples, first_sample + first_frame * lengths[0], frame_count, lengths[0], tile, vectors)
            for level, length in enumerate(lengths):
                if level:
                    _decimate(vectors, length)
                for offset in range(0, (length - 2) * _LANES, _LANES):
                    difference = load(vectors, offset + 2 * _LANES, _LANES) - load(vectors, offset, _LANES)
                    store(differences, offset, difference)
                while index < len(bands) and bands[index, 0] == level:
                    for lane in range(0, frame_count, _FILTER_LANES):
                        store(
                            results, lane, _compute_log2(_sum_envelope(bands[index], differences, lane, length) + floor)
                        )
                    column = np.uint64(channel * len(bands) + index)
                    for lane in range(frame_count):
                        outputs[np.uint64(first_frame + lane), column] = results[np.uint64(lane)]
                    index += 1


class FilterBankRunner:
    """A filter bank, lowered for its kernel. It is thread-safe."""

    def __init__(self, bank: FilterBank) -> None:
        self._bands = np.array([astuple(band) for band in bank.bands], np.int32)
        self._lengths, self._floor = np.array(bank.level_lengths), bank.floor

    def run(self, planes: IntArray, first_sample: int, frame_count: int) -> IntArray:
        """Return the uint8 features, (frames, channels * bands), of `planes`, (channels, samples), in C order."""
        assert first_sample + frame_count * self._lengths[0] <= planes.shape[1]
        outputs = np.empty((frame_count, len(planes) * len(self._bands)), np.uint8)
        _run_channels(planes, first_sample, self._bands, self._lengths, self._floor, outputs)
        return outputs


def compute_band_features(bank: FilterBank, frames: IntArray) -> IntArray:
    """Return the uint8 features, (frames, channels * bands), of 16-bit `frames`, (frames, frame_length, channels)."""
    assert frames.shape[1] == bank.frame_length
    return FilterBankRunner(bank).run(np.ascontiguousarray(frames.reshape(-1, frames.shape[2]).T), 0, len(frames))
