"""Runs the backbone of a signal network on windows of one array of samples, a chunk at a time."""

import threading
from typing import Any, NoReturn

import numpy as np

from nomul.backends.native import lowering
from nomul.backends.native.backbone_kernel import run_windows
from nomul.backends.native.input_lowering import build_input_plan
from nomul.backends.native.row_kernel import INFINITE_INPUT, INFINITY_MESSAGE
from nomul.errors import NomulError, require
from nomul.ir import IntArray, Network
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned

_SAMPLE_DTYPES = {np.dtype(name) for name in ("uint8", "int8", "int16", "uint16", "int32", "int64")}
_VALUE_DTYPES = _SAMPLE_DTYPES | {np.dtype(np.float32), np.dtype(np.float64)}
FIRST_START = np.zeros(1, np.int64)


class BackboneRunner:
    """A backbone without a front end, lowered for the native kernel. It is thread-safe."""

    def __init__(self, network: Network) -> None:
        assert network.signal and not network.frontend
        self.window, self.channel_count = network.signal.window, len(network.encoding.inputs)
        (self.output_count,) = network.dense_input_type.shape
        self._plan = plan = lowering.build_backbone_plan(network)
        stride = int(plan.pool_channels["stride"][0])
        self.work_per_window = self.window * (len(plan.filters.terms) // stride + 16 * self.channel_count)
        self._input_plan = build_input_plan(network.encoding)
        self._thread_state = threading.local()

    def run(self, samples: Array, is_quantized: bool, starts: IntArray = FIRST_START) -> IntArray:
        """Return the pooled values, (windows, bins * channels), of the windows that begin at `starts`.

        Args:
            samples: (samples, channels), as `convert_samples` returns them.
        """
        state, outputs = self._thread_state, np.empty((len(starts), self.output_count), np.int32)
        if not hasattr(state, "arguments"):
            state.arguments = self._build_arguments()
        count = run_windows(samples, is_quantized, starts, outputs, *state.arguments)
        if count != len(starts):
            raise_load_error(count, samples, starts)
        return outputs

    def _build_arguments(self) -> tuple[Any, ...]:
        """Return the arguments of `run_windows` after `outputs`, with new buffers."""
        plan = self._plan
        positions, values = np.empty(plan.chunk_size, np.int64), allocate_aligned(plan.value_count, np.int16)
        patch, scratch = lowering.allocate_filter_buffers(plan.convolutions, plan.filters)
        program = *self._input_plan, *plan.filters, plan.taps, plan.convolutions, plan.pool_channels
        return self.window, plan.input_pitch, *program, positions, values, patch, scratch


def raise_load_error(index: int, samples: Array, starts: IntArray) -> NoReturn:
    """Raise the error of the window at `starts[index]`, or of an infinite sample if `index` is `INFINITE_INPUT`."""
    require(index != INFINITE_INPUT, INFINITY_MESSAGE)
    raise NomulError(f"the window at sample {starts[index]:,} is outside the {len(samples):,} samples")


def convert_samples(samples: Array, is_quantized: bool) -> Array:
    """Return `samples` in C order, and in a dtype that the kernel takes."""
    if is_quantized:
        return np.ascontiguousarray(samples, None if samples.dtype in _SAMPLE_DTYPES else np.int64)
    return np.ascontiguousarray(samples, None if samples.dtype in _VALUE_DTYPES else np.float64)
