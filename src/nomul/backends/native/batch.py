"""Runs a kernel whose lanes are rows."""

import threading
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from nomul.backends.native import lowering
from nomul.backends.native.batch_kernel import run_batch
from nomul.backends.native.input_lowering import build_input_plan
from nomul.backends.native.lowering import LANES
from nomul.backends.native.row_kernel import INFINITY_MESSAGE
from nomul.errors import NomulError, require
from nomul.ir import Network
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned

NO_INDICES, _NO_SCORES = np.zeros(0, np.intp), np.zeros((0, 0), np.int32)


def _flatten_rows(rows: Array) -> tuple[Array, tuple[int, int]]:
    """Return the cells as a read-only vector, and the strides of rows and columns. Either order needs no copy."""
    (row_count, width), (row_stride, column_stride) = rows.shape, rows.strides
    if row_stride == rows.itemsize < column_stride and rows.flags.aligned and row_count:
        strides = 1, column_stride // rows.itemsize
        return as_strided(rows, ((width - 1) * strides[1] + row_count,), (rows.itemsize,), writeable=False), strides
    # The read-only signature also serves writable rows, so Numba compiles only one.
    cells = np.ascontiguousarray(rows).reshape(-1)
    cells.flags.writeable = False
    return cells, (width, 1)


class BlockRunner:
    """A kernel with the parameters of `run_batch`, and its plan. It is thread-safe.

    Args:
        value_count: The number of vectors in the kernel's `values`.
        extra_buffers: The size and the dtype of each buffer that the kernel takes after `scratch`.
    """

    work_per_row: int

    def __init__(
        self,
        network: Network,
        run_kernel: Callable[..., bool],
        plan: tuple[Array, ...],
        value_count: int,
        *extra_buffers: tuple[int, DTypeLike],
    ) -> None:
        self._run_kernel, self._plan = run_kernel, (*build_input_plan(network.encoding), *plan)
        self._input_count, width = network.shape[0], max(layer.out_features for layer in network.weighted_layers)
        self._buffer_sizes = (value_count * LANES, np.int16), (width * LANES, np.int32), *extra_buffers
        self._thread_state = threading.local()

    def run(self, rows: Array, is_quantized: bool, outputs: Array, labels: Array | None) -> None:
        """Fill `outputs` with the scores of `rows`, or with each row's entry of `labels`."""
        if rows.shape[1:] != (self._input_count,):
            raise NomulError(f"expected rows of shape (rows, {self._input_count}), got {rows.shape}")
        state = self._thread_state
        if not hasattr(state, "arguments"):
            buffers = (allocate_aligned(size, dtype) for size, dtype in self._buffer_sizes)
            state.arguments = *self._plan, *buffers
        cells, strides = _flatten_rows(rows)
        results = (NO_INDICES, outputs) if labels is None else (np.empty(len(rows), np.intp), _NO_SCORES)
        has_infinity = self._run_kernel((cells, len(rows), strides, is_quantized), *state.arguments, *results)
        require(not has_infinity, INFINITY_MESSAGE)
        if labels is not None:
            labels.take(results[0], out=outputs, mode="clip")


class BatchRunner(BlockRunner):
    """A network without a backbone or truth tables, and its plan for the batch kernel."""

    def __init__(self, network: Network, plan: lowering.BatchPlan) -> None:
        value_count = lowering.count_batch_values(network)
        super().__init__(network, run_batch, plan, value_count)
        first_sums, sum_counts = plan.passes["first_sum"], plan.passes["sum_count"]
        term_counts = plan.sums["end"][first_sums + sum_counts - 1] - plan.sums["begin"][first_sums]
        self.work_per_row = int(term_counts.sum()) + 16 * (value_count + network.shape[0])
