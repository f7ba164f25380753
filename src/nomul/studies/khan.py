"""The code that the studies of Khan's paper share: his three network types, and his evaluation protocol."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nomul.api.estimators import Classifier
from nomul.api.model import Model
from nomul.cost.statistics import compute_statistics
from nomul.data.splits import split_rows
from nomul.ir import ClassificationHead, FloatArray, IntArray, WeightDtype
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult, build_dot_plot
from nomul.training.discrete import DiscreteConfig, SampleSet, run_restarts
from nomul.training.discrete.convert import compute_float_logits, convert_to_network
from nomul.training.discrete.restarts import encode_labels

NETWORK_TYPES: dict[str, WeightDtype] = {"CWN": "int16", "DWN": "small", "MFN": "ternary"}
PROTOCOL_NOTE = (
    "'paper's protocol' selects the best restart and epoch on the test rows, as the paper does, so it is biased "
    "upward. 'untouched' selects on a fifth of the training rows instead. Both evaluate the integer network. Values "
    "are mean +/- standard deviation over the splits."
)
_SIZE_COLUMNS = ("published weights", "effective weights", "bits a class")


class LabeledSamples(NamedTuple):
    """`inputs`, (rows, features), from -1 to 1, and their class indices."""

    inputs: FloatArray
    labels: IntArray

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    def select_rows(self, indices: IntArray) -> LabeledSamples:
        return LabeledSamples(self.inputs[indices], self.labels[indices])

    def split_stratified(self, holdout_fraction: float, seed: int) -> SamplePair:
        train_indices, holdout_indices, _ = split_rows(len(self.labels), holdout_fraction, seed, self.labels, None)
        return self.select_rows(train_indices), self.select_rows(holdout_indices)

    def encode_samples(self, class_count: int) -> SampleSet:
        return SampleSet.from_arrays(self.inputs, encode_labels(self.labels, class_count))

    def quantize_inputs(self, config: DiscreteConfig) -> IntArray:
        return np.rint(self.inputs * config.fixed_point_one).astype(np.int16)

    def compute_accuracy(self, model: Model, config: DiscreteConfig) -> float:
        """Return the accuracy in percent of a `model` from `build_integer_model`."""
        return 100 * float((model.predict(self.quantize_inputs(config)) == self.labels).mean())


type SamplePair = tuple[LabeledSamples, LabeledSamples]
"""Training samples, and validation or test samples."""


class Experiment(NamedTuple):
    """One row of a table in the paper."""

    network_type: str
    hidden_width: int
    config: DiscreteConfig
    published_accuracy: float
    published_weight_count: int

    def train_best_model(self, split: SamplePair, seed: int) -> tuple[Model, list[FloatArray]]:
        """Return the integer model and the floating-point layers of the restart that is best on `split[1]`."""
        class_count, weight_dtype = split[0].class_count, NETWORK_TYPES[self.network_type]
        training, validation = (samples.encode_samples(class_count) for samples in split)
        results = run_restarts(self.config, weight_dtype, [self.hidden_width], training, validation, seed)
        layers = results.get_best_layers()
        return build_integer_model(layers, self.network_type, self.config, class_count), layers

    def evaluate_protocols(self, split: SamplePair, seed: int) -> Row:
        """Return the test accuracies in percent and the model's size, by column name."""
        (model, layers), (training, test) = self.train_best_model(split, seed), split
        validated_model, _ = self.train_best_model(training.split_stratified(0.2, seed), seed)
        logits = compute_float_logits(layers, test.inputs)
        float_predictions = logits[:, 0] > 0 if training.class_count == 2 else logits.argmax(axis=1)
        return {
            "paper's protocol": test.compute_accuracy(model, self.config),
            "real offsets": 100 * (float_predictions == test.labels).mean(),
            "untouched": test.compute_accuracy(validated_model, self.config),
            "published weights": self.published_weight_count,
        } | _measure_size(model)


def build_integer_model(layers: list[FloatArray], network_type: str, config: DiscreteConfig, class_count: int) -> Model:
    """Return the classifier for `layers`, whose inputs are scaled by `config.fixed_point_one`."""
    input_count, one = layers[0].shape[1] - 1, config.fixed_point_one
    encoding = Model.from_arrays([np.zeros((1, input_count))], [[0]], input_range=(-one, one)).encoding
    head = ClassificationHead("label", tuple(range(class_count)))
    return Model.of(convert_to_network(layers, NETWORK_TYPES[network_type], config, encoding, head))


def evaluate_default_trainer(split: SamplePair, seed: int) -> Row:
    """Return the test accuracy in percent and the model's size, by column name."""
    classifier = Classifier(random_state=seed).fit(*split[0])
    return {"untouched": 100 * classifier.score(*split[1])} | _measure_size(classifier.network_)


def _measure_size(model: Model) -> Row:
    statistics = compute_statistics(model)
    return {"effective weights": statistics.effective_weights, "bits a class": statistics.paper_bits_per_class}


def compare_experiments(
    experiments: Sequence[Experiment], splits_by_title: dict[str, list[SamplePair]], config: StudyConfig
) -> StudyResult:
    """Return one table for each title, with a row for each of `experiments` and one for the default trainer."""

    def evaluate_splits(name: str, evaluate: Callable[[SamplePair, int], Row], splits: list[SamplePair]) -> Row:
        runs = []
        for seed, split in enumerate(splits):
            config.progress_callback(f"Training {name}", seed / len(splits))
            runs.append(evaluate(split, seed))
        cells = {column: MeanAndStd.from_values([run[column] for run in runs]) for column in runs[0]}
        return {column: round(cell.mean) if column in _SIZE_COLUMNS else cell for column, cell in cells.items()}

    tables: dict[str, list[Row]] = {}
    for title, splits in splits_by_title.items():
        training, rows = splits[0][0], tables.setdefault(title, [])
        output_count = training.class_count if training.class_count > 2 else 1
        for experiment in experiments:
            name = f"{experiment.network_type} {training.inputs.shape[1]}:{experiment.hidden_width}:{output_count}"
            cells = evaluate_splits(name, experiment.evaluate_protocols, splits)
            rows.append({"network": name, "published": experiment.published_accuracy} | cells)
        rows.append({"network": "default trainer"} | evaluate_splits("the baseline", evaluate_default_trainer, splits))
    columns = ["published", "paper's protocol", "untouched"]
    panels = [build_dot_plot(title, "test accuracy, %", rows, columns) for title, rows in tables.items()]
    return StudyResult(tables, [f"{PROTOCOL_NOTE} 'real offsets' is the paper's protocol before quantization."], panels)
