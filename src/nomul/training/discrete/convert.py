"""Conversion of a tanh network with floating-point biases to an integer `Network`.

Each floating-point layer is (out_features, in_features + 1), with the bias last.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nomul.ir import WEIGHT_LIMITS, ClassificationHead, Dense, Encoding, FloatArray, Head, Network, WeightDtype
from nomul.ir.requantize import Requantize
from nomul.training.discrete.config import DiscreteConfig


def compute_float_logits(layers: Sequence[FloatArray], inputs: FloatArray) -> FloatArray:
    """Return the last layer's pre-activations, (rows, outputs), for `inputs` of shape (rows, in_features)."""
    for layer in layers:
        pre_activations = inputs @ layer[:, :-1].T + layer[:, -1]
        inputs = np.tanh(pre_activations)
    return pre_activations


def convert_to_network(
    layers: Sequence[FloatArray], weight_dtype: WeightDtype, config: DiscreteConfig, encoding: Encoding, head: Head
) -> Network:
    """Quantize `layers`. Features and regression scores are in units of `1 / config.fixed_point_one`."""
    one, dense_layers = config.fixed_point_one, []
    for index, layer in enumerate(layers):
        is_last, gain = index == len(layers) - 1, 1.0
        if is_last and head.score_count == len(layer) + 1:
            # With two classes, the single output is compared with a constant zero.
            layer = np.vstack([np.zeros_like(layer), layer])
        if WEIGHT_LIMITS[weight_dtype] > 3:
            gain = min(WEIGHT_LIMITS[weight_dtype], 2**29 // (one * layer.shape[1])) / max(np.abs(layer).max(), 1e-3)
        accumulator_scale = one * gain / ((config.output_slope or 1) if is_last else 1)
        bias = _round_to_bits(layer[:, -1] * one * gain, config.offset_bits)
        requantize = _build_tanh_requantize(len(layer), accumulator_scale, config)
        dense_layers.append(Dense(np.rint(layer[:, :-1] * gain), bias, requantize, weight_dtype))
    if isinstance(head, ClassificationHead):
        dense_layers[-1] = replace(dense_layers[-1], requantize=Requantize(np.zeros(head.score_count)))
        # tanh(x) is trained toward 2p - 1, so the log-odds are 2x.
        head = replace(head, logit_scale=2 / accumulator_scale)
    return Network(encoding, tuple(dense_layers), head)


def _round_to_bits(values: FloatArray, bit_count: int) -> FloatArray:
    """Round `values` to signed integers of `bit_count` bits times one shared power of two."""
    step = 2 ** max(0, math.ceil(math.log2((np.abs(values).max() + 1) / (2 ** (bit_count - 1) - 1))))
    return np.asarray(np.rint(values / step) * step)


def _build_tanh_requantize(out_features: int, accumulator_scale: float, config: DiscreteConfig) -> Requantize:
    """Return the shift and table that compute `tanh(accumulator / accumulator_scale)` in fixed point."""
    # Above this accumulator value, tanh rounds to 1.
    saturation = math.atanh(1 - 0.5 / config.fixed_point_one) * accumulator_scale
    shift = max(0, math.ceil(math.log2(2 * saturation / config.table_size)))
    half_length = math.ceil(saturation / 2**shift)
    midpoints = (np.arange(-half_length, half_length) + 0.5) * 2**shift - 0.5
    table = np.rint(config.fixed_point_one * np.tanh(midpoints / accumulator_scale)).astype(int)
    return Requantize(np.full(out_features, shift), -half_length, table=table)
