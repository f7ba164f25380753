"""Khan's Table V: classifying handwritten numerals from their row and column sums."""

from pathlib import Path

import numpy as np

from nomul.studies.datasets import TRAINING_ROW_COUNTS, load_dataset
from nomul.studies.khan import Experiment, LabeledSamples, SamplePair, compare_experiments
from nomul.studies.results import StudyConfig, StudyResult
from nomul.training.discrete import DiscreteConfig

EXPERIMENTS = (
    Experiment("CWN", 7, DiscreteConfig(), 92.3, 311),
    Experiment("DWN", 10, DiscreteConfig(), 91.8, 271),
    Experiment("MFN", 11, DiscreteConfig(), 93.2, 328),
)
_DATASET_NOTE = (
    "The published accuracies are on a Bell Labs data set that is no longer available. Semeion (random halves) and "
    "USPS (its standard split, binarized; only the seed varies) are harder substitutes, so compare the network types "
    "with each other."
)


def load_numeral_splits(name: str, directory: Path | None, split_count: int) -> list[SamplePair]:
    """Return training and test samples of "semeion" or "usps", with the 32 row and column sums as inputs."""
    pixels, labels = load_dataset(name, directory)
    images = (pixels > (pixels.min() + pixels.max()) / 2).reshape(-1, 16, 16)
    samples = LabeledSamples((np.hstack([images.sum(axis=2), images.sum(axis=1)]) - 8) / 8, labels)
    if name in TRAINING_ROW_COUNTS:
        training, test = map(samples.select_rows, np.split(np.arange(len(labels)), [TRAINING_ROW_COUNTS[name]]))
        return [(training, test)] * split_count
    # Semeion's rows are grouped by digit.
    shuffled = samples.select_rows(np.random.default_rng(0).permutation(len(labels)))
    return [shuffled.split_stratified(0.5, seed) for seed in range(split_count)]


def run_study(config: StudyConfig) -> StudyResult:
    count, directory = config.repeat_count or 3, config.data_directory
    splits_by_title = {
        f"{name} (a stand-in), best of 100, {count} runs": load_numeral_splits(name.lower(), directory, count)
        for name in ("Semeion", "USPS")
    }
    result = compare_experiments(EXPERIMENTS, splits_by_title, config)
    return StudyResult(result.tables, [_DATASET_NOTE, *result.notes], result.panels)
