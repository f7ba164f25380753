"""The vectors of an HDL simulation: the user's data and then boundary inputs, each within a limit of clock cycles."""

import sys
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np

from nomul.data.table import Table
from nomul.ir import IntArray, Network
from nomul.ir.reference import split_stream
from nomul.ir.test_vectors import (
    compute_expected_outputs,
    compute_expected_stream_outputs,
    generate_boundary_inputs,
    generate_boundary_streams,
)
from nomul.verification.inputs import InputFormat, StreamInputs, quantize_for_device, quantize_recordings


class Stimulus(NamedTuple):
    """The testbench's `vectors`, and the `expected` outputs, of which the last `boundary_count` are not the user's.

    Attributes:
        cycle_count: The duration without stalls.
        notes: What was left out.
    """

    vectors: IntArray | list[IntArray]
    expected: IntArray
    boundary_count: int
    cycle_count: int
    notes: tuple[str, ...]


def build_stimulus(
    design: Mapping[str, Any],
    inputs: IntArray | Table | StreamInputs,
    boundary_row_count: int,
    max_data_cycles: int = sys.maxsize,
    max_boundary_cycles: int = sys.maxsize,
) -> Stimulus:
    """Return the stimulus of `design`. Each part keeps at least one row or window, whatever its limit."""
    network: Network = design["network"]
    input_format, period = InputFormat.from_port(design["port"]), design["period"]
    if network.signal:
        window = network.signal.window
        recordings = quantize_recordings(network.encoding, cast(StreamInputs, inputs), input_format)
        mean_length = fmean(len(samples) for samples in recordings if len(samples) >= window)
        recordings, notes = _subsample_streams(recordings, window, mean_length, max_data_cycles, "recordings")
        streams = generate_boundary_streams(network, input_format.bounds)
        streams, boundary_notes = _subsample_streams(streams, window, window, max_boundary_cycles, "boundary streams")
        boundary_count, streams = sum(len(split_stream(network, stream)) for stream in streams), recordings + streams
        expected = compute_expected_stream_outputs(network, streams)
        return Stimulus(streams, expected, boundary_count, sum(map(len, streams)), notes + boundary_notes)
    rows = quantize_for_device(network.encoding, cast("IntArray | Table", inputs), input_format)
    rows, notes = _subsample_rows(rows, max_data_cycles // period or 1, "rows")
    boundary_rows = generate_boundary_inputs(network, boundary_row_count, bounds=input_format.bounds)
    boundary_rows, boundary_notes = _subsample_rows(boundary_rows, max_boundary_cycles // period or 1, "boundary rows")
    rows = np.concatenate([rows, boundary_rows])
    expected = compute_expected_outputs(network, rows)
    return Stimulus(rows, expected, len(boundary_rows), len(rows) * period, notes + boundary_notes)


def _subsample_streams(
    streams: list[IntArray], window: int, min_length: float, max_sample_count: int, kind: str
) -> tuple[list[IntArray], tuple[str, ...]]:
    """Return `streams` or, above `max_sample_count`, the starts of evenly spaced ones and a note that says so.

    As many are kept as fit with `min_length` samples each.
    """
    total_count = sum(map(len, streams))
    if total_count <= max(window, max_sample_count):
        return streams, ()
    candidates = [samples for samples in streams if len(samples) >= window]
    count = int(np.clip(max_sample_count // min_length, 1, len(candidates)))
    max_length = max(window, max_sample_count // count)
    selected = [candidates[index][:max_length] for index in np.linspace(0, len(candidates) - 1, count).astype(int)]
    samples_text = f"{sum(map(len, selected)):,} of {total_count:,} samples"
    return selected, (f"simulated {samples_text}, from {count:,} of {len(streams):,} {kind}",)


def _subsample_rows(rows: IntArray, max_row_count: int, kind: str) -> tuple[IntArray, tuple[str, ...]]:
    """Return `rows` or, above `max_row_count`, evenly spaced ones and a note that says so."""
    if len(rows) <= max_row_count:
        return rows, ()
    selected = rows[np.linspace(0, len(rows) - 1, max_row_count).astype(int)]
    return selected, (f"simulated {max_row_count:,} of {len(rows):,} {kind}, evenly spaced",)
