"""Kimura's opening question: at equal memory or time, does a wide low-precision network beat a narrow precise one?"""

import time
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes

from nomul.data.calibration.features import FeatureConfig
from nomul.ir import IntArray, WeightDtype
from nomul.ir.reference import compute_scores
from nomul.online.backprop import BackpropNetwork
from nomul.studies.datasets import load_standard_split
from nomul.studies.results import MeanAndStd, Row, StudyConfig, StudyResult
from nomul.training import ProgressReporter, TrainingSet
from nomul.training.gradient.dataset import BATCH_SIZE, STEPS_PER_CHUNK, TensorDataset
from nomul.training.gradient.student import Candidate, train_students
from nomul.training.integer.fit import FixedPointDataset, IntegerConfig

_WEIGHT_BITS = {"ternary": 2, "small": 3, "int8": 8, "int16": 16, "float": 32}
# The bytes of weights for each data set. The comparison at equal time uses the upper median.
_MEMORY_BUDGETS = {"pendigits": (256, 512, 1024, 2048), "usps": (2048, 4096, 8192, 16384)}
_TIME_BUDGET_SECONDS = (0.03, 0.1, 0.3, 1.0)
_UPDATE_COUNT = 400_000
_NOTE = (
    "One hidden layer, as wide as the memory allows with all weights stored, including zeros, and one feature for each "
    "input. 8-bit, 16-bit and float weights are trained by online backpropagation in their own arithmetic. Ternary and "
    "-3..3 weights need quantization-aware training, whose latent float weights are stored only during training. Time "
    "is measured on one core after compilation. There is no model selection. The paper has no results on this question."
)


class _PrecisionBenchmark(NamedTuple):
    training_set: TrainingSet
    test_inputs: IntArray
    test_labels: IntArray

    def compute_hidden_width(self, dtype: str, memory_bytes: int) -> int:
        weights_per_neuron = self.test_inputs.shape[1] + 1 + self.training_set.output.score_count
        return max(1, 8 * memory_bytes // (_WEIGHT_BITS[dtype] * weights_per_neuron))

    def run_trial(self, dtype: str, memory_bytes: int, update_count: float, seed: int) -> tuple[float, float]:
        """Return the test accuracy in percent, and the training time in seconds."""
        training_set, width = self.training_set, self.compute_hidden_width(dtype, memory_bytes)
        if _WEIGHT_BITS[dtype] < 8:
            tensors = TensorDataset.from_training_set(
                training_set, training_set.fit_encoding(FeatureConfig(has_tails=False))
            )
            candidate = Candidate((width,), 0, update_count / BATCH_SIZE, cast(WeightDtype, dtype))
            start_time = time.perf_counter()
            network = train_students([candidate], tensors, training_set.output, [seed], ProgressReporter())[
                0
            ].unpruned_network
            seconds = time.perf_counter() - start_time
            return self._compute_accuracy(compute_scores(network, self.test_inputs).argmax(axis=1)), seconds
        weight_dtype: WeightDtype = "int8" if dtype == "int8" else "int16"
        formats = IntegerConfig().build_formats(weight_dtype)
        feature_config = FeatureConfig(formats.activation_fraction_bits + 1, has_tails=False)
        encoding = training_set.fit_encoding(feature_config).center_features(1)
        dataset = FixedPointDataset.from_training_set(training_set, formats, encoding)
        sizes = (len(encoding.features), width, training_set.output.score_count)
        model = BackpropNetwork.from_seed(formats, weight_dtype, True, sizes, seed, is_float=dtype == "float")
        start_time = time.perf_counter()
        dataset.train_model(model, update_count, True, seed, ProgressReporter())
        seconds = time.perf_counter() - start_time
        if model.is_float:
            predictions = model.compute_float_logits(encoding.compute_features(self.test_inputs)).argmax(axis=1)
        else:
            predictions = compute_scores(dataset.build_network(model), self.test_inputs).argmax(axis=1)
        return self._compute_accuracy(predictions), seconds

    def _compute_accuracy(self, predictions: IntArray) -> float:
        return 100 * float(np.mean(predictions == self.test_labels))

    def measure_accuracy(self, dtype: str, memory_bytes: int, update_count: float, seeds: range) -> MeanAndStd:
        return MeanAndStd.from_values([self.run_trial(dtype, memory_bytes, update_count, seed)[0] for seed in seeds])

    def measure_time_budgets(self, dtype: str, memory_bytes: int, seeds: range) -> Row:
        """Return the accuracy after each of `_TIME_BUDGET_SECONDS`. The kernels for `dtype` must be compiled."""
        updates_per_second = _UPDATE_COUNT / self.run_trial(dtype, memory_bytes, _UPDATE_COUNT, 0)[1]
        row: Row = {"weights": dtype, "neurons": self.compute_hidden_width(dtype, memory_bytes)}
        for seconds in _TIME_BUDGET_SECONDS:
            count = seconds * updates_per_second
            # Quantization-aware training runs at least one chunk of steps.
            is_feasible = _WEIGHT_BITS[dtype] >= 8 or count >= BATCH_SIZE * STEPS_PER_CHUNK
            row[f"{seconds} s"] = self.measure_accuracy(dtype, memory_bytes, count, seeds) if is_feasible else "-"
        return row


def _draw_accuracies(axes: Axes, title: str, rows: list[Row]) -> None:
    for row in rows:
        cells = {column: cell for column, cell in row.items() if isinstance(cell, MeanAndStd)}
        budgets, means = [float(column.split()[0]) for column in cells], [cell.mean for cell in cells.values()]
        axes.errorbar(budgets, means, [cell.deviation for cell in cells.values()], marker="o", label=row["weights"])
    x_label = "seconds" if "time" in title else "bytes of weights"
    axes.set(title=title, xscale="log", xlabel=x_label, ylabel="test accuracy, %")
    axes.set_xticks(budgets, list(cells))
    axes.minorticks_off()


def run_study(config: StudyConfig) -> StudyResult:
    tables: dict[str, list[Row]] = {}
    seeds = range(config.repeat_count or 3)
    for name, budgets in _MEMORY_BUDGETS.items():
        benchmark = _PrecisionBenchmark(*load_standard_split(name, config.data_directory))
        median_budget = budgets[len(budgets) // 2]
        memory_rows = tables[f"{name}: accuracy at equal memory"] = []
        time_rows = tables[f"{name}: at {median_budget} B and equal time"] = []
        for index, dtype in enumerate(_WEIGHT_BITS):
            config.progress_callback(f"{name}: {dtype}", index / len(_WEIGHT_BITS))
            cells = {f"{size} B": benchmark.measure_accuracy(dtype, size, _UPDATE_COUNT, seeds) for size in budgets}
            memory_rows.append({"weights": dtype, **cells})
            time_rows.append(benchmark.measure_time_budgets(dtype, median_budget, seeds))
    panels = [partial(_draw_accuracies, title=title, rows=rows) for title, rows in tables.items()]
    return StudyResult(tables, [_NOTE], panels)
