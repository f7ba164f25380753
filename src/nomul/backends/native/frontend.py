"""Runs a backbone that has a front end: the filter bank on chunks of samples, then `frame_network` on their frames."""

import threading

import numpy as np

from nomul.backends.native import lowering
from nomul.backends.native.backbone import FIRST_START, BackboneRunner, raise_load_error
from nomul.backends.native.backbone_kernel import load_chunk
from nomul.backends.native.filter_bank import FilterBankRunner
from nomul.backends.native.input_lowering import build_input_plan
from nomul.ir import IntArray, Network
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned

# A chunk holds a few windows and this many more values, so that its planes stay in the L2 cache.
_CHUNK_EXTRA_VALUES = 2**15
# The convolutions fill their vectors only if they get the frames of several chunks at once.
_MIN_BATCH_FRAME_COUNT = 2048


class FrontendRunner:
    """Like `BackboneRunner`. Overlapping windows that start whole frames apart share those frames."""

    def __init__(self, network: Network) -> None:
        assert network.signal and network.frontend
        encoding, self._bank = network.encoding, network.frontend
        self._bank_runner = FilterBankRunner(self._bank)
        self._frame_runner = frame_runner = BackboneRunner(network.frame_network)
        self.window, self.channel_count = network.signal.window, len(encoding.inputs)
        self.output_count = frame_runner.output_count
        work_per_sample = 16 * self.channel_count + 10 * len(self._bank.bands) * len(encoding.features)
        self.work_per_window = frame_runner.work_per_window + self.window * work_per_sample
        self._chunk_size = 3 * self.window + _CHUNK_EXTRA_VALUES // len(encoding.features)
        self._input_plan = build_input_plan(encoding)
        self._feature_dtype = np.int16 if encoding.output_type.value_range.low.min() < 0 else np.uint16
        self._thread_state = threading.local()

    def run(self, samples: Array, is_quantized: bool, starts: IntArray = FIRST_START) -> IntArray:
        """Return the pooled values of the windows that begin at `starts`, as `BackboneRunner.run` does."""
        if len(starts) == 1:
            return self._frame_runner.run(self._run_chunk(samples, is_quantized, starts)[0], True)
        pooled = []
        while len(starts):
            frames, frame_starts, frame_count = [], [], 0
            while len(starts) and frame_count < _MIN_BATCH_FRAME_COUNT:
                chunk_frames, chunk_starts = self._run_chunk(samples, is_quantized, starts)
                frames.append(chunk_frames)
                frame_starts.append(frame_count + chunk_starts)
                starts, frame_count = starts[len(chunk_starts) :], frame_count + len(chunk_frames)
            pooled.append(self._frame_runner.run(np.concatenate(frames), True, np.concatenate(frame_starts)))
        return np.concatenate(pooled)

    def _run_chunk(self, samples: Array, is_quantized: bool, starts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the frames' features of the leading windows that fit a chunk, and each window's first frame."""
        state = self._thread_state
        if not hasattr(state, "buffers"):
            state.buffers = self._allocate_buffers()
        positions, planes = state.buffers
        window, frame_length = self.window, self._bank.frame_length
        geometry, buffers = (window, frame_length, planes.shape[1]), (positions, planes.reshape(-1))
        count = load_chunk(samples, is_quantized, starts, *geometry, *self._input_plan, *buffers)
        if count <= 0:
            raise_load_error(count, samples, starts)
        length = int(positions[count - 1]) + window
        # Every position is a multiple of `frame_length`, so the frames of all windows lie on one grid.
        frames = self._bank_runner.run(planes.view(self._feature_dtype), window % frame_length, length // frame_length)
        return frames, positions[:count] // frame_length

    def _allocate_buffers(self) -> tuple[Array, Array]:
        """Return the buffers of `load_chunk`. The last has a plane for each of the encoding's features."""
        pitch = lowering.compute_pitch(self._chunk_size + lowering.LANES)
        planes = allocate_aligned(len(self._input_plan.features) * pitch, np.int16).reshape(-1, pitch)
        return np.empty(self._chunk_size, np.int64), planes
