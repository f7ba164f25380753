"""Seeded random networks with truth tables, for checking every back end against the reference."""

import numpy as np
from msgspec.structs import replace
from random_networks import declare_random_range, generate_activation, generate_encoding

from nomul import Model
from nomul.ir import (
    WEIGHT_LIMITS,
    ClassificationHead,
    ClippedLinearFeature,
    Dense,
    Encoding,
    IndicatorFeature,
    InputSpec,
    RegressionHead,
    RegressionTarget,
    Requantize,
    TruthTableLayer,
)


def generate_bit_features(rng, encoding):
    """Return thresholds as training makes them, beside the one-bit features and indicators of `encoding`."""
    features = [f for f in encoding.features if isinstance(f, IndicatorFeature) or f.base == 0]
    for index, spec in enumerate(encoding.inputs):
        for _ in range(rng.integers(0, 5) * (spec.low < spec.high and not spec.categories)):
            shift = int(rng.integers((spec.high - spec.low).bit_length()))
            threshold = max(spec.low + 1, int(rng.integers(spec.low, spec.high + 1)) >> shift << shift)
            features.append(ClippedLinearFeature(index, threshold - 1, threshold))
    return tuple(features) or (IndicatorFeature(0, encoding.inputs[0].low, 1),)


def generate_truth_table_network(seed, max_width=60, input_dtype=None, declared=False):
    """Most have the readout that training makes, in which each table adds a power of two to one score."""
    rng = np.random.default_rng(seed)
    encoding = generate_encoding(rng, int(rng.integers(1, 14)), 1, input_dtype)
    encoding = replace(encoding, features=generate_bit_features(rng, encoding))
    encoding = declare_random_range(rng, encoding) if declared else encoding
    count, fan_in, tables = len(encoding.features), int(rng.choice([1, 3, 4, 4, 5, 6, 6, 6])), []
    for _ in range(rng.choice([1, 1, 2])):
        table_count = int(rng.integers(1, max_width))
        entries = rng.random((table_count, 2**fan_in)) < rng.choice([0.03, 0.5, 0.5, 0.5, 0.9], (table_count, 1))
        tables.append(TruthTableLayer(rng.integers(count, size=(table_count, fan_in)), entries.astype(int)))
        count = table_count
    is_classifier = rng.random() < 0.7
    score_count = int(rng.integers(2, 11) if is_classifier else rng.integers(1, 4))
    weights = np.eye(score_count, dtype=int)[rng.integers(score_count, size=count)].T
    if rng.random() < 0.3:
        weights = weights * rng.choice([1, 2], count)
    elif rng.random() < 0.3:
        weights = rng.integers(-3, 4, weights.shape) * (rng.random(weights.shape) < 0.4)
    dtype = "small" if np.abs(weights).max() > 1 else "ternary"
    bias = rng.integers(-3, 4, score_count) * rng.integers(2)
    head = RegressionHead(tuple(RegressionTarget(f"y{index}") for index in range(score_count)))
    head = ClassificationHead("label", tuple(range(score_count))) if is_classifier else head
    readout = Dense(weights, bias, Requantize(np.zeros(score_count)), dtype)
    return Model(encoding, (readout,), head, truth_tables=tuple(tables))


def replace_readout(network, seed):
    """Return `network` with random dense layers of any weight type and activation, which training never makes."""
    rng, layers, input_type = np.random.default_rng(seed), [], network.dense_input_type
    for width in [*rng.integers(2, 9, rng.integers(2)), network.output.score_count]:
        dtype = str(rng.choice(list(WEIGHT_LIMITS)))
        weights = rng.integers(-WEIGHT_LIMITS[dtype], WEIGHT_LIMITS[dtype] + 1, (width, *input_type.shape))
        product_shift = {"int8": 5, "int16": 13}.get(dtype, 0)
        requantize = Requantize.from_activation(rng.integers(0, 3, width), generate_activation(rng, width, 4))
        layers.append(Dense(weights, rng.integers(-3, 9, width), requantize, dtype, product_shift))
        input_type = layers[-1].infer_types(input_type).output
    return replace(network, layers=tuple(layers))


def generate_trained_truth_tables(seed, input_count, feature_count, table_count, fan_in=6, class_count=10):
    """Return a classifier of bytes with the structure that training gives, and random thresholds and tables."""
    rng = np.random.default_rng(seed)
    inputs = tuple(InputSpec(f"x{index}", 0, 255, 0, 0) for index in range(input_count))
    pairs = sorted(
        zip(rng.integers(input_count, size=feature_count), rng.integers(255, size=feature_count), strict=True)
    )
    features = tuple(ClippedLinearFeature(int(index), int(start), int(start) + 1) for index, start in pairs)
    entries = rng.integers(2, size=(table_count, 2**fan_in))
    tables = TruthTableLayer(rng.integers(feature_count, size=(table_count, fan_in)), entries)
    weights = np.eye(class_count, dtype=int)[np.arange(table_count) * class_count // table_count].T
    readout = Dense(weights, rng.integers(-2, 3, class_count), Requantize(np.zeros(class_count)))
    head = ClassificationHead("label", tuple(range(class_count)))
    return Model(Encoding(inputs, "uint8", features=features), (readout,), head, truth_tables=(tables,))
