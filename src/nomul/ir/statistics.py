"""Counts and measurements of a network's layers, for modules that must not depend on layer types."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nomul.ir.arrays import IntArray
from nomul.ir.filter_bank import DECIMATION_TAPS
from nomul.ir.network import Layer, Network
from nomul.ir.reference import compute_dense_inputs

_SAMPLE_ROW_COUNT = 1000
_WEIGHT_BITS = {"ternary": 1, "small": 3, "int8": 8, "int16": 16}


class LayerSummary(NamedTuple):
    """One layer, counted as Khan counts it: a bias is a parameter like any weight.

    Attributes:
        heatmap: A matrix that shows the layer's parameters, one row for each output.
        parameter_bits: The bits of the non-zero parameters, without their indices.
        adder_count, multiplier_count: For a fully parallel forward pass; for a convolution, at one position.
        position_count: The number of a convolution's outputs in one window or image, before any pooling, or 1.
        kernel_shape: The number of a convolution's taps along each axis. It is empty for a dense layer.
    """

    name: str
    in_features: int
    out_features: int
    nonzero_weight_count: int
    sparsity: float
    heatmap: IntArray
    zero_parameter_count: int
    nonzero_parameter_count: int
    parameter_bits: int
    adder_count: int
    multiplier_count: int
    position_count: int = 1
    kernel_shape: tuple[int, ...] = ()

    @property
    def addition_count(self) -> int:
        """The additions and subtractions for one row, window or image."""
        return self.adder_count * self.position_count


def summarize_layers(network: Network) -> list[LayerSummary]:
    """Return a summary of each of `network.weighted_layers`."""
    summaries = []
    for index, convolution in enumerate(network.backbone.convolutions if network.backbone else ()):
        summary = _summarize_layer(convolution.filters, f"convolution {index + 1}", is_last=False)
        position_count = network.backbone_types[index].output.shape[0]
        summaries.append(summary._replace(position_count=position_count, kernel_shape=(convolution.kernel_size,)))
    for index, (image_layer, types) in enumerate(zip(network.image_convolutions, network.image_types, strict=True)):
        summary = _summarize_layer(image_layer.filters, f"convolution {index + 1}", is_last=False)
        position_count = math.prod(types.output.shape[:2]) * image_layer.pool_size**2
        summaries.append(summary._replace(position_count=position_count, kernel_shape=(image_layer.kernel_size,) * 2))
    for number, layer in enumerate(network.layers, 1):
        name = f"{'dense ' * bool(network.backbone or network.image_convolutions)}layer {number}"
        summaries.append(_summarize_layer(layer, name, is_last=number == len(network.layers)))
    return summaries


def count_input_reads(network: Network) -> IntArray:
    """Return the number of paths from each input, through the truth tables, to each count, (counts, inputs)."""
    reads: IntArray = (network.layers[0].weights.T != 0).astype(np.int64)
    stages = zip(network.truth_tables, network.truth_table_types, strict=True)
    wiring = [(network.encoding.feature_table.input_index[:, None], network.shape[0])]
    wiring += [(layer.input_indices, types.input.shape[0]) for layer, types in stages]
    for indices, input_count in reversed(wiring):
        sums = np.zeros((input_count, reads.shape[1]), np.int64)
        np.add.at(sums, indices, reads[:, None])
        reads = sums
    return reads.T


def count_frontend_additions(network: Network) -> int:
    """Return the filter bank's additions and subtractions for one window, or 0 without a filter bank."""
    if not (bank := network.frontend):
        return 0
    lengths = bank.level_lengths
    # A tap takes one term for each set bit. The bands of a level share the differences `x[t] - x[t-2]`.
    count = (sum(tap.bit_count() for tap in DECIMATION_TAPS) - 1) * sum(lengths[1:])
    count += sum(lengths[level] - 2 for level in {band.level for band in bank.bands})
    for band in bank.bands:
        # Each step adds to the envelope, and has two pairs of terms, of which one with equal shifts cancels.
        pair_count = (band.add_shift != band.subtract_shift) + (band.damping_shift != 0)
        count += (1 + 2 * pair_count) * (lengths[band.level] - 2)
    return count * network.backbone_types[0].input.shape[0] * len(network.encoding.features)


def count_image_pool_comparisons(network: Network) -> list[int]:
    """Return the comparisons of the max pooling of each of `network.image_convolutions`, for one image."""
    pairs = zip(network.image_convolutions, network.image_types, strict=True)
    return [math.prod(types.output.shape) * (layer.pool_size**2 - 1) for layer, types in pairs]


def count_pool_additions(network: Network) -> int:
    """Return the additions and comparisons of pooling for one window or image, or 0 without a pool."""
    if not network.backbone:
        return sum(count_image_pool_comparisons(network))
    pool, (bin_count, channel_count) = network.backbone.pool, network.backbone_types[-1].output.shape
    return bin_count * (channel_count * (pool.size - 1) + int(np.count_nonzero(pool.bias)))


def _summarize_layer(layer: Layer, name: str, is_last: bool) -> LayerSummary:
    weight_count, bias_count = layer.nonzero_weight_count, int(np.count_nonzero(layer.bias))
    term_counts, is_small = np.count_nonzero(layer.weights, axis=1) + (layer.bias != 0), layer.weight_dtype == "small"
    # The constant score that a single output competes with is not a neuron.
    neuron_count = int(np.count_nonzero(term_counts)) if is_last else layer.out_features
    # A DWN's integer bias takes three bits; any other is fixed point of at least 16.
    bias_magnitude = int(np.abs(layer.bias).max()) // max(1, int(np.gcd.reduce(layer.bias)))
    bias_bits = 3 if is_small and bias_magnitude <= 3 else max(16, bias_magnitude.bit_length() + 1)
    return LayerSummary(
        name,
        layer.in_features,
        layer.out_features,
        weight_count,
        1 - weight_count / layer.weights.size,
        layer.weights,
        neuron_count * (layer.in_features + 1) - weight_count - bias_count,
        weight_count + bias_count,
        weight_count * _WEIGHT_BITS[layer.weight_dtype] + bias_count * bias_bits,
        # A weight of 2 is a shift, but 3 is a shift and an add.
        int(np.maximum(term_counts - 1, 0).sum() + is_small * (np.abs(layer.weights) == 3).sum()),
        weight_count * layer.multiplies,
    )


def record_activation_statistics(network: Network, quantized_inputs: IntArray) -> Network:
    """Return `network` with `activation_density` and `input_mean` measured on `quantized_inputs`, (rows, inputs)."""
    sample = quantized_inputs[:: len(quantized_inputs) // _SAMPLE_ROW_COUNT + 1]
    values, densities = compute_dense_inputs(network, sample), []
    for layer in network.inference_layers:
        active_term_count = float((values != 0).mean(axis=0) @ layer.count_input_uses())
        densities.append(round(active_term_count / max(1, layer.nonzero_weight_count), 2))
        input_mean, values = np.rint(values.mean(axis=0)).astype(int), layer.evaluate(values)
    return replace(network, activation_density=tuple(densities), input_mean=tuple(input_mean.tolist()))
