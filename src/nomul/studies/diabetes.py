"""Khan's Table IV: predicting the onset of diabetes."""

import numpy as np

from nomul.ir import FloatArray, IntArray
from nomul.studies.datasets import load_dataset
from nomul.studies.khan import Experiment, LabeledSamples, SamplePair, compare_experiments
from nomul.studies.results import StudyConfig, StudyResult
from nomul.training.discrete import DiscreteConfig

EXPERIMENTS = (
    Experiment("CWN", 2, DiscreteConfig(rate=0.05, momentum=0, epochs=100), 78.4, 21),
    Experiment("DWN", 6, DiscreteConfig(epochs=150), 76.9, 35),
    Experiment("MFN", 3, DiscreteConfig(epochs=150), 78.0, 25),
)


def split_balanced(inputs: FloatArray, labels: IntArray, seed: int) -> SamplePair:
    """Return two class-balanced halves, standardized on the first and clipped to one standard deviation."""
    rng, class_size = np.random.default_rng(seed), np.bincount(labels).min()
    indices = np.stack([rng.permutation(np.flatnonzero(labels == label))[:class_size] for label in (0, 1)])
    train_indices, test_indices = rng.permutation(indices[:, ::2].ravel()), indices[:, 1::2].ravel()
    standardized = (inputs - inputs[train_indices].mean(axis=0)) / inputs[train_indices].std(axis=0)
    samples = LabeledSamples(np.clip(standardized, -1, 1), labels)
    return samples.select_rows(train_indices), samples.select_rows(test_indices)


def run_study(config: StudyConfig) -> StudyResult:
    inputs, labels = load_dataset("pima", config.data_directory)
    splits = [split_balanced(inputs, labels, seed) for seed in range(config.repeat_count or 10)]
    title = f"Pima diabetes, best of 100 restarts, {len(splits)} splits"
    return compare_experiments(EXPERIMENTS, {title: splits}, config)
