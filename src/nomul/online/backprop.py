"""A network's weights in the memory layout of the backpropagation kernel."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nomul.ir import WEIGHT_LIMITS, FloatArray, IntArray, WeightDtype
from nomul.ir.learning import BackpropFormat
from nomul.online.backprop_kernel import LANES, run_updates
from nomul.online.state import INITIAL_RANDOM_STATE
from nomul.simd.memory import allocate_aligned

_LAYER_FIELDS = "weight_offset input_offset output_offset row_count out_features stride is_hidden applies_sigmoid"
_LAYER_DTYPE = np.dtype([(name, np.int64) for name in _LAYER_FIELDS.split()])

type _Shift = tuple[int, int, np.float32]
"""The rounding term, the shift count, and the equivalent floating-point factor."""


def _build_shift(bit_count: int, rounds: bool = True) -> _Shift:
    return rounds << bit_count - 1, bit_count, np.float32(2.0**-bit_count)


class _KernelConfig(NamedTuple):
    weight_shift: _Shift
    activation_shift: _Shift
    update_shift: _Shift
    noise_mask: int
    one: int
    weight_limit: int
    sigmoid_shift: int
    is_sigmoid: bool
    has_sigmoid_loss: bool
    is_classifier: bool


class BackpropNetwork:
    """A mutable network that trains in integers, or in float32 at the same scale if `matrices` are floating-point.

    Args:
        matrices: The initial weights of each layer, (out_features, 1 + in_features), with the bias first.
    """

    def __init__(
        self, formats: BackpropFormat, weight_dtype: WeightDtype, is_classifier: bool, matrices: Sequence[NDArray[Any]]
    ) -> None:
        self.formats, self.weight_dtype, self.is_classifier = formats, weight_dtype, is_classifier
        self.random_state, self.saturation_count = INITIAL_RANDOM_STATE, 0
        self.is_float = matrices[0].dtype.kind == "f"
        records, weight_offset, input_offset = [], 0, 0
        for matrix in matrices:
            (out_features, row_count), is_hidden = matrix.shape, matrix is not matrices[-1]
            stride = out_features + -out_features % LANES
            output_offset = input_offset + row_count + -(row_count - 1) % LANES
            is_sigmoid = formats.activation == "sigmoid" if is_hidden else formats.applies_output_sigmoid(is_classifier)
            offsets = weight_offset, input_offset, output_offset
            records.append((*offsets, row_count, out_features, stride, is_hidden, is_sigmoid))
            weight_offset, input_offset = weight_offset + row_count * stride, output_offset
        self._layers, self._table = np.array(records, _LAYER_DTYPE), np.array(formats.sigmoid_table.values, np.int16)
        self._weights = allocate_aligned(weight_offset, np.float32 if self.is_float else np.int16)
        self._activations = np.zeros(output_offset + 1 + stride, np.float32 if self.is_float else np.int32)
        self._activations[self._layers["input_offset"]] = formats.bias_input
        for view, matrix in zip(self.matrices, matrices, strict=True):
            view[:] = matrix

    @classmethod
    def from_seed(
        cls,
        formats: BackpropFormat,
        weight_dtype: WeightDtype,
        is_classifier: bool,
        sizes: Sequence[int],
        seed: int,
        initial_range: float | None = None,
        is_float: bool = False,
    ) -> Self:
        """Return a network with random weights.

        Args:
            sizes: The number of features, then of neurons in each layer.
            initial_range: The bound of the uniform weights and biases. None selects He initialization and zero biases.
        """
        rng, matrices, limit = np.random.default_rng(seed), [], WEIGHT_LIMITS[weight_dtype]
        for in_features, out_features in pairwise(sizes):
            bound = round((initial_range or (6 / in_features) ** 0.5) * 2**formats.weight_fraction_bits)
            matrix = rng.integers(-bound, bound + 1, (out_features, 1 + in_features))
            matrix[:, 0] *= initial_range is not None
            matrices.append(matrix * 1.0 if is_float else np.clip(matrix, -limit, limit))
        return cls(formats, weight_dtype, is_classifier, matrices)

    @property
    def matrices(self) -> list[NDArray[Any]]:
        """Writable views of each layer's weights, (out_features, 1 + in_features)."""
        blocks = zip(np.split(self._weights, self._layers["weight_offset"][1:]), self._layers, strict=True)
        return [block.reshape(layer["row_count"], -1).T[: layer["out_features"]] for block, layer in blocks]

    def apply_updates(self, features: IntArray, targets: IntArray, order: IntArray) -> None:
        """Apply one update for each row index in `order`. `targets` are class indices or target scores."""
        formats = self.formats
        config = _KernelConfig(
            weight_shift=_build_shift(formats.weight_fraction_bits),
            activation_shift=_build_shift(formats.activation_fraction_bits),
            update_shift=_build_shift(formats.update_shift, formats.rounding == "nearest"),
            noise_mask=-(formats.rounding == "stochastic"),
            one=1 << formats.activation_fraction_bits,
            weight_limit=WEIGHT_LIMITS[self.weight_dtype],
            sigmoid_shift=formats.sigmoid_shift,
            is_sigmoid=formats.activation == "sigmoid",
            has_sigmoid_loss=formats.loss == "paper",
            is_classifier=self.is_classifier,
        )
        targets = np.ascontiguousarray(targets, np.int16).reshape(len(features), -1)
        samples = np.ascontiguousarray(features, np.int16), targets, np.ascontiguousarray(order, np.uint32)
        self.random_state, saturation_count = run_updates(
            self._weights, self._layers, self._activations, self._table, config, samples, self.random_state
        )
        self.saturation_count += saturation_count

    def compute_float_logits(self, features: IntArray) -> FloatArray:
        """Return the last layer's unscaled pre-activations, (rows, outputs). Float weights have no `Network`."""
        formats, bias_input = self.formats, self.formats.bias_input >> self.formats.activation_fraction_bits
        activations: FloatArray = features / np.float32(2**formats.activation_fraction_bits)
        for matrix in self.matrices:
            weights = matrix / np.float32(2**formats.weight_fraction_bits)
            logits: FloatArray = activations @ weights[:, 1:].T + weights[:, 0] * bias_input
            activations = 0.5 + 0.5 * np.tanh(logits / 2) if formats.activation == "sigmoid" else np.maximum(logits, 0)
        return logits
