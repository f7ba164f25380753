"""Test inputs as a device receives them: quantized, not clipped, and checked against the device's input type."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from nomul.backends.rtl.netlist import Port
from nomul.data.quantization import quantize_unclipped
from nomul.data.signal.dataset import SignalDataset, require_whole_window
from nomul.data.table import Table
from nomul.errors import CheckFailedError, require
from nomul.ir import Encoding, IntArray
from nomul.ir.inputs import get_dtype_range

type StreamInputs = SignalDataset | Sequence[IntArray] | IntArray
"""The recordings of a data set, or quantized ones, each (samples, channels)."""

_RETRAIN_REMEDY = "retrain with an --input-range that includes the value, or saturate the input before the model"


class InputFormat(NamedTuple):
    """An integer type or HDL field. `remedy` says how to widen it."""

    name: str
    bounds: tuple[int, int]
    remedy: str = _RETRAIN_REMEDY

    @classmethod
    def from_encoding(cls, encoding: Encoding) -> Self:
        return cls(f"the input type {encoding.input_dtype}", get_dtype_range(encoding.input_dtype))

    @classmethod
    def from_port(cls, port: Port) -> Self:
        name = f"the {port.width}-bit {'signed' if port.signed else 'unsigned'} input field"
        return cls(name, (port.low, port.high), "use a larger --input-bits" if port.width < 32 else _RETRAIN_REMEDY)


def quantize_recordings(encoding: Encoding, recordings: StreamInputs, input_format: InputFormat) -> list[IntArray]:
    """Like `quantize_for_device`, for each recording. At least one must hold a whole window."""
    assert encoding.signal
    if isinstance(recordings, SignalDataset):
        return np.split(quantize_for_device(encoding, recordings.features, input_format), recordings.offsets[1:-1])
    streams, channel_count = [], len(encoding.inputs)
    for number, samples in enumerate(map(np.asarray, recordings), 1):
        message = f"recording {number} must have the shape (samples, {channel_count}), got {samples.shape}"
        require(samples.shape[1:] == (channel_count,), message)
        try:
            streams.append(quantize_for_device(encoding, samples, input_format))
        except CheckFailedError as error:
            raise CheckFailedError(f"recording {number}, {error}") from None
    require_whole_window(max(map(len, streams), default=0), encoding.signal.window)
    return streams


def quantize_for_device(encoding: Encoding, data: IntArray | Table, input_format: InputFormat) -> IntArray:
    """Return `data` as int64, quantized if it is a table. Raise for a value that the device would misread."""
    rows = quantize_unclipped(encoding, data) if isinstance(data, Table) else data.astype(np.int64)
    columns = data.columns if isinstance(data, Table) else ()
    minimum, maximum = input_format.bounds
    is_invalid = (rows < minimum) | (rows > maximum)
    # In an array of quantized inputs, the sentinel means a missing value.
    for index, column in enumerate(columns):
        spec = encoding.inputs[index]
        if spec.has_sentinel and not spec.categories:
            is_invalid[:, index] |= (rows[:, index] == spec.missing_code) & ~np.isnan(column.to_numbers())
    if not is_invalid.any():
        return rows
    row_index, index = map(int, np.unravel_index(is_invalid.argmax(), rows.shape))
    spec, value = encoding.inputs[index], int(rows[row_index, index])
    location, value_text = f"row {row_index + 1}", str(value)
    if columns and not spec.categories:
        location, cell = columns[index].format_location(row_index), columns[index].to_numbers()[row_index]
        if cell != value:
            # Quantization saturates far beyond 32 bits.
            value_text = f"{cell:.10g}" + f", quantized to {value}," * (abs(value) < 2**53)
    if minimum <= value <= maximum:
        cause = f"is the missing-value sentinel of {input_format.name}"
        remedy = f"if it denotes a missing value, pass --missing {cell:.10g}; otherwise {_RETRAIN_REMEDY}"
    else:
        cause = f"does not fit {input_format.name} ({minimum} to {maximum})"
        remedy = input_format.remedy
    row_count = int(is_invalid.any(axis=1).sum())
    raise CheckFailedError(
        f"column {spec.name!r}, {location}: {value_text} {cause}, so the device would misread it "
        f"({row_count:,} of {len(rows):,} rows); {remedy}"
    )
