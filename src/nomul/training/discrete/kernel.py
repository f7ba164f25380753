"""Online backpropagation with a quantization step after each update. Each vector lane is one restart.

A neuron's weights are contiguous, with its bias last. `activations` holds each layer's outputs and then a constant 1.
"""

from typing import Any

import numpy as np

from nomul.simd.jit import Array, inline_kernel, kernel
from nomul.simd.vectors import load, maximum, minimum, rint, select, splat, store

LANES = 16
NOISE_SIZE = 1 << 13
CONTINUOUS, PRACTICAL, BASIC_TANH, BASIC_SIN = range(4)


@inline_kernel
def _compute_tanh(x: Any) -> Any:
    """Evaluate Lambert's continued fraction, whose error is below 1e-4."""
    x = minimum(maximum(x, -4.97), 4.97)
    square = x * x
    numerator = x * (((square + 378) * square + 17325) * square + 135135)
    return numerator / (((square * 28 + 3150) * square + 62370) * square + 135135)


@inline_kernel
def _run_forward(weights: Array, sizes: Array, inputs: Array, activations: Array) -> int:
    """Return the offset in `activations` of the last layer's pre-activations."""
    for index in range(sizes[0]):
        store(activations, index * LANES, splat(inputs[index], np.float32, LANES))
    weight_index, input_offset = 0, 0
    for layer in range(1, len(sizes)):
        output_offset = input_offset + (sizes[layer - 1] + 1) * LANES
        for neuron in range(sizes[layer]):
            accumulator = splat(0, np.float32, LANES)
            for input_index in range(input_offset, output_offset, LANES):
                accumulator = accumulator + load(weights, weight_index, LANES) * load(activations, input_index, LANES)
                weight_index += LANES
            output = _compute_tanh(accumulator) if layer < len(sizes) - 1 else accumulator
            store(activations, output_offset + neuron * LANES, output)
        input_offset = output_offset
    return input_offset


@inline_kernel
def _compute_penalty_gradient(weight: Any, mode: int, slope: float) -> Any:
    """Return Table I's `(w - Q(w)) * (1 - Q'(w))`."""
    if mode == BASIC_SIN:
        # This is sin(2 pi w) / (2 pi), from the Taylor series of the sine and cosine of half the angle.
        angle = (weight - rint(weight)) * np.pi
        square = angle * angle
        sine = angle * (1 - square * (1 / 6) * (1 - square * (1 / 20) * (1 - square * (1 / 42))))
        return sine * (1 - square * 0.5 * (1 - square * (1 / 12) * (1 - square * (1 / 30)))) * (1 / np.pi)
    quantized, derivative = weight * 0, weight * 0
    for center in range(-3, 4, 2):
        step = _compute_tanh((weight + center) * slope)
        quantized, derivative = quantized + step, derivative + (1 - step * step) * slope
    return (weight - quantized) * (1 - derivative)


@inline_kernel
def _apply_quantization(weight: Any, mode: int, strength: Any, snap_radius: Any, noise: Any, config: Any) -> Any:
    if mode != PRACTICAL:
        weight = weight - strength * _compute_penalty_gradient(weight, mode, config.slope)
        return minimum(maximum(weight, -config.weight_limit), config.weight_limit)
    weight = weight - minimum(strength * noise, config.max_strength) * (weight - rint(weight))
    weight = minimum(maximum(weight, -config.weight_limit), config.weight_limit)
    rounded = rint(weight)
    return select(snap_radius > maximum(weight - rounded, rounded - weight), rounded, weight)


@kernel
def run_epoch(
    weights: Array, updates: Array, schedule: Array, sizes: Array, samples: Any, order: Array, noise: Array, config: Any
) -> None:
    """Train in place on the rows of `samples` that `order` indexes.

    Args:
        weights, updates: (groups, weights * LANES). `updates` holds the previous step, for momentum.
        schedule: (groups, 3 * LANES): the learning rates, the quantization strengths, then the snap radii.
    """
    activations = np.ones((sizes.sum() + len(sizes)) * LANES, np.float32)
    gradients = np.zeros_like(activations)
    mode, random_state = config.mode, np.uint32(order[0] + order[-1] * 4099)
    for group in range(len(weights)):
        group_weights, velocity, learning_rate = weights[group], updates[group], load(schedule[group], 0, LANES)
        strength, snap_radius = load(schedule[group], LANES, LANES), load(schedule[group], 2 * LANES, LANES)
        decay_factor = 1 - learning_rate * config.weight_decay
        for row in order:
            output_offset = _run_forward(group_weights, sizes, samples.inputs[row], activations)
            weight_offset = len(group_weights)
            for neuron in range(sizes[-1]):
                index = output_offset + neuron * LANES
                store(activations, index, _compute_tanh(load(activations, index, LANES) * config.output_slope))
                store(gradients, index, load(activations, index, LANES) - samples.targets[row, neuron])
            for layer in range(len(sizes) - 1, 0, -1):
                stride = (sizes[layer - 1] + 1) * LANES
                input_offset, weight_offset = output_offset - stride, weight_offset - sizes[layer] * stride
                for lane in range(0, stride if layer > 1 else 0, LANES):
                    store(gradients, input_offset + lane, splat(0, np.float32, LANES))
                for neuron in range(sizes[layer]):
                    output = load(activations, output_offset + neuron * LANES, LANES)
                    delta = load(gradients, output_offset + neuron * LANES, LANES) * (1 - output * output)
                    step, random_state = delta * learning_rate, np.uint32(random_state * 1664525 + 1013904223)
                    for lane in range(0, stride, LANES):
                        index, input_index = weight_offset + neuron * stride + lane, input_offset + lane
                        weight = load(group_weights, index, LANES)
                        if layer > 1:
                            store(gradients, input_index, load(gradients, input_index, LANES) + delta * weight)
                        update = step * load(activations, input_index, LANES)
                        update = update + load(velocity, index, LANES) * config.momentum
                        store(velocity, index, update)
                        if mode == CONTINUOUS:
                            weight = (weight - update) * decay_factor
                        elif lane + LANES < stride or config.quantizes_bias:
                            factor = load(noise, ((random_state >> 16) + lane) & (NOISE_SIZE - 1), LANES)
                            weight = _apply_quantization(weight - update, mode, strength, snap_radius, factor, config)
                        else:
                            weight = weight - update
                        store(group_weights, index, weight)
                output_offset = input_offset


@kernel
def compute_metrics(weights: Array, sizes: Array, samples: Any, output_slope: float) -> Array:
    """Return (groups, 3 * LANES): the weighted mean squared errors, maximum errors, then weighted accuracies."""
    activations = np.ones((sizes.sum() + len(sizes)) * LANES, np.float32)
    results = np.zeros((len(weights), 3 * LANES), np.float32)
    zero = splat(0, np.float32, LANES)
    for group in range(len(weights)):
        squared_error, max_error, accuracy = zero, zero, zero
        for row in range(len(samples.inputs)):
            output_offset = _run_forward(weights[group], sizes, samples.inputs[row], activations)
            # A single output is compared with a logit of zero, which represents the other class.
            max_logit = zero if sizes[-1] == 1 else zero - np.inf
            is_correct = zero + (samples.targets[row, 0] < 0)
            for neuron in range(sizes[-1]):
                logit, target = load(activations, output_offset + neuron * LANES, LANES), samples.targets[row, neuron]
                error = _compute_tanh(logit * output_slope) - target
                squared_error = squared_error + error * error * samples.probabilities[row]
                max_error = maximum(max_error, maximum(error, 0 - error))
                is_correct = select(logit > max_logit, zero + (target > 0), is_correct)
                max_logit = maximum(logit, max_logit)
            accuracy = accuracy + is_correct * samples.probabilities[row]
        store(results[group], 0, squared_error / sizes[-1])
        store(results[group], LANES, max_error)
        store(results[group], 2 * LANES, accuracy)
    return results
