"""Online backpropagation, one sample at a time, with a layer's neurons in the lanes of a vector.

With int16 weights the compiled code has no floating-point operation. With float32 weights the same source is the
floating-point baseline: values keep their scale, but nothing is rounded or saturated, and the sigmoid is computed.

`weights` has one row for each input of a layer, with the bias row first. `values` (the activations) and `errors`
(the negative gradients) have, for each layer, one element for the constant bias input and then the layer's inputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from nomul.ir.learning import ERROR_FRACTION_BITS, INT16_MAX, NOISE_STRIDE
from nomul.simd.jit import Array, inline_kernel, kernel
from nomul.simd.vectors import convert, load, maximum, minimum, reduce_add, select, splat, store

LANES = 16
# In a layer with no more rows than this, finding the zero inputs costs more than skipping them saves.
_MAX_DENSE_ROW_COUNT = 40


def _overload_by_dtype(for_integers: Callable[..., Any], for_floats: Callable[..., Any] = lambda x, args: x) -> Any:
    """Return a function of `(x, args)` whose implementation is selected at compile time by the dtype of `x`."""

    def function(x: Any, args: Any) -> Any:
        raise NotImplementedError

    def select_implementation(x, args):  # type: ignore[no-untyped-def]
        return for_floats if isinstance(getattr(x, "dtype", x), types.Float) else for_integers

    overload(function, jit_options={"forceinline": True, "_nrt": False, "error_model": "numpy"})(select_implementation)
    return function


_widen_to_int32 = _overload_by_dtype(lambda x, args: convert(x, np.int32))
_narrow_to_int16 = _overload_by_dtype(lambda x, args: convert(x, np.int16))
_saturate_scalar = _overload_by_dtype(lambda x, args: min(max(x, -INT16_MAX), INT16_MAX))
# `args` is the maximum magnitude.
_saturate_vector = _overload_by_dtype(lambda x, args: minimum(maximum(x, -args), args))
# `args` is the rounding term, the shift count, and the equivalent floating-point factor.
_shift_right = _overload_by_dtype(lambda x, args: (x + args[0]) >> args[1], lambda x, args: x * args[2])
# `args` is the sigmoid table and the kernel configuration.
_compute_sigmoid = _overload_by_dtype(
    lambda x, args: args[0][np.uint64(min(max((x >> args[1].sigmoid_shift) + len(args[0]) // 2, 0), len(args[0]) - 1))],
    lambda x, args: np.float32(args[1].one) / (np.float32(1) + np.exp(-x * args[1].activation_shift[2])),
)


@inline_kernel
def _backpropagate_sigmoid(error: Any, output: Any, config: Any) -> Any:
    derivative = _shift_right(output * (config.one - output), config.activation_shift)
    return _shift_right(error * derivative, config.activation_shift)


@inline_kernel
def _run_forward(layer: Any, weights: Array, values: Array, active_rows: Array, table: Array, config: Any) -> int:
    """Return the number of the layer's inputs that `active_rows` lists. The others are zero and have no effect."""
    input_offset, output_offset, active_count = np.uint64(layer.input_offset), layer.output_offset + 1, layer.row_count
    if active_count > _MAX_DENSE_ROW_COUNT:
        active_count = 0
        for row in range(np.uint64(layer.row_count)):
            active_rows[input_offset + np.uint64(active_count)] = row
            active_count += values[input_offset + row] != 0
    for lane in range(0, layer.stride, LANES):
        accumulators = load(values, output_offset + lane, LANES) * 0
        for active_index in range(input_offset, input_offset + np.uint64(active_count)):
            row = active_rows[active_index]
            weight = _widen_to_int32(load(weights, layer.weight_offset + row * layer.stride + lane, LANES), 0)
            accumulators = accumulators + _shift_right(weight * values[input_offset + row], config.weight_shift)
        if not layer.applies_sigmoid:
            accumulators = _saturate_vector(maximum(accumulators, 0) if layer.is_hidden else accumulators, INT16_MAX)
        store(values, output_offset + lane, accumulators)
    if layer.applies_sigmoid:
        for index in range(np.uint64(output_offset), np.uint64(output_offset + layer.out_features)):
            values[index] = _compute_sigmoid(values[index], (table, config))
    return active_count  # type: ignore[no-any-return]


@inline_kernel
def _run_backward(
    layer: Any, count: int, weights: Array, values: Array, errors: Array, active_rows: Array, random: int, config: Any
) -> Any:
    """Update the weights of the first `count` of `active_rows`, propagate `errors`, and return the saturation count."""
    input_offset, output_offset, error_saturations = np.uint64(layer.input_offset), layer.output_offset + 1, 0
    weight_saturations, zero = splat(0, np.int32, LANES), load(errors, output_offset, LANES) * 0
    for lane in range(0, layer.row_count - 1 if layer.input_offset else 0, LANES):
        store(errors, layer.input_offset + 1 + lane, zero)
    for active_index in range(input_offset, input_offset + np.uint64(count)):
        row = active_rows[active_index]
        value, input_gradient = values[input_offset + row], zero
        noise = (np.int64(np.uint32(random + row * NOISE_STRIDE)) >> (32 - config.update_shift[1])) & config.noise_mask
        update_shift = noise + config.update_shift[0], config.update_shift[1], config.update_shift[2]
        for lane in range(0, layer.stride, LANES):
            index = layer.weight_offset + row * layer.stride + lane
            weight, error = _widen_to_int32(load(weights, index, LANES), 0), load(errors, output_offset + lane, LANES)
            if layer.input_offset:
                input_gradient = input_gradient + _shift_right(weight * error, config.weight_shift)
            updated = weight + _shift_right(error * value, update_shift)
            weight = _saturate_vector(updated, config.weight_limit)
            weight_saturations = select(weight == updated, weight_saturations, weight_saturations + 1)
            store(weights, index, _narrow_to_int16(weight, 0))
        if layer.input_offset and row:
            gradient_sum = reduce_add(input_gradient)
            gradient = _saturate_scalar(gradient_sum, 0)
            error_saturations += (gradient != gradient_sum) & (value != 0)
            errors[input_offset + row] = (
                _backpropagate_sigmoid(gradient, value, config) if config.is_sigmoid else gradient * (value != 0)
            )
    return error_saturations + reduce_add(weight_saturations)


@kernel
def run_updates(
    weights: Array, layers: Array, values: Array, table: Array, config: Any, samples: Any, random: int
) -> tuple[int, int]:
    """Update `weights` in place, and return the next value of the random word `random` and the saturation count.

    Args:
        samples: The features, (rows, features); the targets, (rows, targets); and the row index of each update.
    """
    features, targets, order = samples
    errors, active_rows = np.zeros_like(values), np.zeros(len(values), np.uint32)
    counts = np.zeros(len(layers), np.int64)
    for layer in layers:
        for i in range(layer.row_count):
            active_rows[layer.input_offset + i] = i
    saturations, output_offset = 0, np.uint64(layers[-1].output_offset + 1)
    for row in order:
        for column in range(np.uint64(features.shape[1])):
            values[np.uint64(1) + column] = features[row, column]
        for i in range(len(layers)):
            counts[i] = _run_forward(layers[i], weights, values, active_rows, table, config)
        for neuron in range(np.uint64(layers[-1].out_features)):
            output = values[output_offset + neuron]
            target = (
                config.one * (targets[row, 0] == np.int64(neuron)) if config.is_classifier else targets[row, neuron]
            )
            unsaturated_error = (target - output) * (1 << ERROR_FRACTION_BITS - config.activation_shift[1])
            error = _saturate_scalar(unsaturated_error, 0)
            saturations += error != unsaturated_error
            gradient = _backpropagate_sigmoid(error, output, config) if config.has_sigmoid_loss else error
            errors[output_offset + neuron] = gradient
        # Marsaglia's xorshift.
        random ^= (random << 13) & 0xFFFFFFFF
        random ^= random >> 17
        random ^= (random << 5) & 0xFFFFFFFF
        for i in range(len(layers) - 1, -1, -1):
            saturations += _run_backward(layers[i], counts[i], weights, values, errors, active_rows, random, config)
    return random, saturations
