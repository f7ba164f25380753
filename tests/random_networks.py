"""Seeded random networks, for checking every back end against the reference."""

from typing import get_args

import numpy as np
from msgspec.structs import replace

from nomul import Model
from nomul.ir import (
    WEIGHT_LIMITS,
    Clamp,
    ClassificationHead,
    ClippedLinearFeature,
    Dense,
    Encoding,
    IndicatorFeature,
    InputSpec,
    LookupTable,
    RegressionHead,
    RegressionTarget,
    Requantize,
    TensorType,
)
from nomul.ir.inputs import InputDtype

MULTIPLIER_FREE = ("ternary", "small")
INPUT_TYPES = get_args(InputDtype)


def generate_encoding(rng, count, bits, input_dtype=None):
    input_dtype = input_dtype or str(rng.choice(["uint8", "int16", "int32"]))
    limits = np.iinfo(input_dtype)
    inputs, features = [], []
    is_signed = rng.random() < 0.3
    for input_index in range(count):
        name = f"sensor {input_index}"
        if limits.min < 0 and rng.random() < 0.15:
            inputs.append(InputSpec(name, -1, 2, -1, -1, categories=("a", "b", "c")))
            features += [
                IndicatorFeature(input_index, code, 1 << bits >> 1) for code in range(-1, 3) if rng.random() < 0.8
            ]
            continue
        magnitude = min(limits.max, 2 ** int(rng.integers(1, 31)) - 1)
        low, high = sorted(rng.integers(max(limits.min, -magnitude), magnitude + 1, 2).tolist())
        fill_value = int(rng.integers(low, high + 1))
        has_sentinel = input_dtype != "uint8" and rng.random() < 0.2 and low > limits.min
        inputs.append(InputSpec(name, low, high, limits.min if has_sentinel else fill_value, fill_value))
        if has_sentinel:
            features.append(IndicatorFeature(input_index, limits.min, 1))
        for _ in range(rng.integers(1 if input_index == count - 1 else 0, 3)):
            start, stop = (low, high) if rng.random() < 0.5 else sorted(rng.integers(low, high + 1, 2).tolist())
            shift = max(-15, (stop - start).bit_length() - bits)
            features.append(
                ClippedLinearFeature(input_index, start, stop, shift, -(1 << bits >> 1) if is_signed else 0)
            )
    if is_signed and bits == 16:
        features = [f for f in features if isinstance(f, ClippedLinearFeature)]
    return Encoding(
        tuple(inputs), input_dtype, features=tuple(features) or (ClippedLinearFeature(0, inputs[0].low, inputs[0].low),)
    )


def declare_random_range(rng, encoding):
    """Declare a range up to 32 times that of training, within the input type."""
    limits, factor = np.iinfo(encoding.input_dtype), int(rng.integers(1, 33))
    low, high = min(0, *(spec.low for spec in encoding.inputs)), max(0, *(spec.high for spec in encoding.inputs))
    return replace(encoding, declared_range=(max(limits.min, low * factor), min(limits.max, high * factor)))


def generate_activation(rng, out_features, bits):
    low = -(1 << bits >> 1) if rng.random() < 0.3 else 0
    high = low + (1 << bits) - 1
    selector = rng.random()
    if selector < 0.25:
        entry_count = int(rng.integers(2, 300))
        return LookupTable(-entry_count // 2, tuple(rng.integers(low, high + 1, entry_count).tolist()))
    return Clamp(low, tuple(rng.integers(low + 1, high + 1, out_features).tolist()) if selector < 0.45 else high)


def generate_network(seed, weight_dtypes=tuple(WEIGHT_LIMITS), max_width=40, input_dtype=None, declared=False):
    """Biases and shifts are set so that most neurons are neither dead nor saturated."""
    rng = np.random.default_rng(seed)
    encoding = generate_encoding(
        rng, int(rng.integers(1, max_width)), int(rng.choice([1, 4, 8, 8, 12, 16])), input_dtype
    )
    if declared:
        encoding = declare_random_range(rng, encoding)
    inputs, layers, depth = encoding.output_type.value_range, [], int(rng.integers(1, 5))
    for index in range(depth):
        is_last = index == depth - 1
        out_features = int(rng.integers(2, 12 if is_last else max_width))
        weight_dtype = str(rng.choice(weight_dtypes))
        limit = WEIGHT_LIMITS[weight_dtype]
        weights = rng.integers(-limit, limit + 1, (out_features, len(inputs.low)))
        weights *= rng.random(weights.shape) < rng.choice([0.1, 0.5, 1.0])
        product_shift = {"int8": int(rng.choice([0, 7])), "int16": 15}.get(weight_dtype, 0)
        if (np.abs(weights) @ inputs.magnitude).max() >> product_shift >= 2**29:
            product_shift = 15
        spread = np.sqrt(weights**2.0 @ (inputs.high - inputs.low) ** 2.0) / 2**product_shift + 1
        center = weights @ (inputs.low + inputs.high) / 2 ** (product_shift + 1)
        bias = np.round(rng.normal(0, spread / 4) - center)
        bits = int(rng.choice([1, 3, 8, 8, 8, 12, 16]))
        activation = None if is_last and rng.random() < 0.6 else generate_activation(rng, out_features, bits)
        shifts = np.maximum(0, np.log2(spread).astype(int) - (7 if isinstance(activation, LookupTable) else bits))
        layers.append(
            Dense(
                weights,
                bias,
                Requantize.from_activation(shifts * (not is_last or rng.random() < 0.5), activation),
                weight_dtype,
                product_shift,
            )
        )
        inputs = layers[-1].infer_types(TensorType(inputs.low.shape, inputs)).output.value_range
    if rng.random() < 0.6:
        return Model(
            encoding, tuple(layers), ClassificationHead("label", tuple(f"class {n}" for n in range(out_features)))
        )
    return Model(
        encoding,
        tuple(layers),
        RegressionHead(tuple(RegressionTarget(f"y{n}", 0.25, 3.0) for n in range(out_features))),
    )
