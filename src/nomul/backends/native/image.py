"""Runs the convolutions of an image network, one image at a time."""

import threading

import numpy as np

from nomul.backends.native import lowering
from nomul.backends.native.image_kernel import run_images
from nomul.backends.native.image_lowering import build_image_plan
from nomul.backends.native.input_lowering import build_quantization_table
from nomul.backends.native.row_kernel import INFINITY_MESSAGE
from nomul.errors import require
from nomul.ir import IntArray, Network
from nomul.ir.statistics import summarize_layers
from nomul.simd.jit import Array
from nomul.simd.memory import allocate_aligned


class ImageRunner:
    """A network's `image_convolutions`, lowered for the image kernel. It is thread-safe."""

    def __init__(self, network: Network) -> None:
        self.input_count, self._output_count = network.shape[0], network.dense_input_type.shape[0]
        self.work_per_image = sum(layer.addition_count for layer in summarize_layers(network)) + 16 * network.shape[0]
        self._plan = build_image_plan(network)
        features = network.encoding.feature_table
        fields = features.start, features.stop, features.right_shift, features.left_shift
        self._pixel_feature = np.array([field[0] for field in fields], np.int32)
        table = build_quantization_table(network.encoding)
        self._quantization = table[:, :1].copy() if (table == table[:, :1]).all() else table
        self._has_unit_scale = not any(spec.decimals or spec.origin for spec in network.encoding.inputs)
        self._thread_state = threading.local()

    def run(self, rows: Array, is_quantized: bool) -> IntArray:
        """Return the inputs of the dense layers, (rows, in_features), for `rows` of shape (rows, pixels * channels)."""
        # A pixel's feature saturates within the training range, so an integer of unit scale needs no quantization.
        is_quantized = is_quantized or (self._has_unit_scale and rows.dtype.kind != "f")
        state, quantization = self._thread_state, None if is_quantized else self._quantization
        if not hasattr(state, "arguments"):
            state.arguments = self._build_arguments()
        outputs = np.empty((len(rows), self._output_count), np.int32)
        require(not run_images(np.ascontiguousarray(rows), quantization, outputs, *state.arguments), INFINITY_MESSAGE)
        return outputs

    def _build_arguments(self) -> tuple[Array, ...]:
        """Return the arguments of `run_images` after `outputs`, with new buffers."""
        plan = self._plan
        program = self._pixel_feature, *plan.filters, plan.taps, plan.convolutions, plan.output_offsets
        buffers = lowering.allocate_filter_buffers(plan.convolutions, plan.filters)
        return *program, allocate_aligned(plan.value_count, np.int16), *buffers
