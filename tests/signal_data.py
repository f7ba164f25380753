"""Synthetic logs, and a trainer that takes milliseconds, for the tests of reading signals."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from nomul.data.calibration.features import FeatureConfig, fit_features
from nomul.ir import Backbone, Clamp, Dense, Encoding, Network, Pool1d, Requantize

CHANNELS = ["ax", "ay", "az"]


def generate_samples(sample_count, seed=0):
    """Return noisy sines with three decimals, (sample_count, 3)."""
    rng = np.random.default_rng(seed)
    phases = np.arange(sample_count)[:, None] * [0.3, 0.2, 0.5] + rng.uniform(0, 6, 3)
    return (np.sin(phases) + rng.normal(0, 0.1, phases.shape)).round(3)


def generate_log(runs, seed=0):
    """Return a frame of `CHANNELS` and `label`, with a run for each pair of label and length."""
    labels = np.repeat(np.array([label for label, _ in runs], object), [length for _, length in runs])
    return pd.DataFrame(generate_samples(len(labels), seed), columns=CHANNELS).assign(label=labels)


def build_untrained_network(training_set, *_):
    """Return a network with the interface of `training_set`, whose scores depend on every sample of a window."""
    schema, head = training_set.schema, training_set.output
    encoding = Encoding.from_schema(schema, fit_features(schema.inputs, training_set.samples, FeatureConfig()))
    count, score_count = len(encoding.features), head.score_count
    pool = Pool1d(
        schema.signal.window, np.zeros(count), Requantize.from_activation(np.zeros(count), Clamp(0, 2**15 - 1))
    )
    weights = np.random.default_rng(0).choice([-1, 1], (score_count, count))
    layer = Dense(weights, np.zeros(score_count), Requantize(np.zeros(score_count)))
    return replace(Network(encoding, (layer,), head, backbone=Backbone((), pool)), source=training_set.source)
