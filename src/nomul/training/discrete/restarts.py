"""Parallel random restarts of one network shape, each with its own early stopping."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from nomul.errors import CheckFailedError
from nomul.ir import WEIGHT_LIMITS, BoolArray, FloatArray, IntArray, WeightDtype
from nomul.simd.memory import allocate_aligned
from nomul.training.discrete import kernel
from nomul.training.discrete.config import DiscreteConfig
from nomul.training.discrete.kernel import BASIC_SIN, BASIC_TANH, CONTINUOUS, LANES, NOISE_SIZE, PRACTICAL
from nomul.training.progress import ProgressReporter
from nomul.training.training_set import sample_row_indices

MAX_EPOCH_ROWS = 1000
"""A larger training set is subsampled in each epoch, so that the schedule advances at the same rate."""
_GROUPS_PER_JOB = 4
# Q_tanh's fixed points are only near the integers, and the loss gradient never vanishes.
_BASIC_TOLERANCE = 0.02


class SampleSet(NamedTuple):
    """`inputs`, (rows, features), and `targets`, (rows, outputs), are from -1 to 1. `probabilities` sum to 1."""

    inputs: FloatArray
    targets: FloatArray
    probabilities: FloatArray

    @classmethod
    def from_arrays(cls, inputs: FloatArray, targets: FloatArray, weights: FloatArray | None = None) -> Self:
        weights = np.ones(len(inputs)) if weights is None else weights
        return cls(*(np.ascontiguousarray(array, np.float32) for array in (inputs, targets, weights / weights.sum())))


def encode_labels(labels: IntArray, class_count: int) -> FloatArray:
    """Return class indices as one-hot targets of 1 and -1, (rows, outputs). Two classes use a single output."""
    return np.asarray((2 * np.eye(class_count, dtype=np.float32) - 1)[labels, int(class_count == 2) :])


class _KernelConstants(NamedTuple):
    mode: int
    quantizes_bias: bool
    weight_limit: float
    momentum: float
    weight_decay: float
    max_strength: float
    slope: float
    output_slope: float


class RestartResults(NamedTuple):
    """The best epoch of each restart.

    Attributes:
        sizes: The number of inputs, then of neurons in each layer.
        weights: (restarts, weights).
        metrics: (restarts,). Higher is better, and minus infinity marks a restart without a result.
        best_epochs: (restarts,), counted from 1.
    """

    sizes: tuple[int, ...]
    weights: FloatArray
    metrics: FloatArray
    best_epochs: IntArray

    @property
    def succeeded(self) -> BoolArray:
        return self.metrics > -np.inf

    def get_best_layers(self) -> list[FloatArray]:
        """Return the best restart's layers, each (out_features, in_features + 1) with the bias last.

        Raises:
            CheckFailedError: No restart succeeded.
        """
        if not self.succeeded.any():
            raise CheckFailedError(
                f"none of {len(self.metrics)} restarts reached discrete weights; set schedule=ramp or increase epochs"
            )
        shapes = [(out_features, in_features + 1) for in_features, out_features in pairwise(self.sizes)]
        blocks = np.split(self.weights[self.metrics.argmax()].astype(np.float64), np.prod(shapes, axis=1).cumsum()[:-1])
        return [block.reshape(shape) for block, shape in zip(blocks, shapes, strict=True)]


def run_restarts(
    config: DiscreteConfig,
    weight_dtype: WeightDtype,
    hidden: Sequence[int],
    training: SampleSet,
    validation: SampleSet | None,
    seed: int = 0,
    is_classifier: bool = True,
    progress: ProgressReporter | None = None,
) -> RestartResults:
    """Train `config.restarts` networks with the widths `hidden`.

    Args:
        weight_dtype: "ternary" gives Khan's MFN, "small" his DWN, and a wider type his continuous CWN.
        validation: A restart's result is its discrete epoch with the best metric on these samples. With None the task
            is noise-free, and the result is the first discrete epoch whose maximum error is below the tolerance.
    """
    sizes = (training.inputs.shape[1], *hidden, training.targets.shape[1])
    progress, restart_count = progress or ProgressReporter(), config.restarts or 100
    group_count = -(-restart_count // LANES)
    jobs = np.array_split(np.arange(group_count), min(group_count, max(2, -(-group_count // _GROUPS_PER_JOB))))

    def run_job(group_indices: IntArray) -> tuple[FloatArray, FloatArray, IntArray]:
        rng = np.random.default_rng([seed, *sizes, group_indices[0]])
        batch = _RestartBatch(config, weight_dtype, sizes, len(group_indices), rng)
        return batch.run_epochs(training, validation, is_classifier, progress)

    results = progress.run_jobs(f"Training {restart_count} restarts of {':'.join(map(str, sizes))}", run_job, jobs)
    return RestartResults(sizes, *(np.concatenate(arrays)[:restart_count] for arrays in zip(*results, strict=True)))


class _RestartBatch:
    """The restarts of one thread, in groups of `LANES`. Arrays are (groups, ..., lanes)."""

    def __init__(
        self,
        config: DiscreteConfig,
        dtype: WeightDtype,
        sizes: Sequence[int],
        group_count: int,
        rng: np.random.Generator,
    ) -> None:
        self.config, self.rng, self.sizes = config, rng, np.array(sizes)
        weight_limit, quantizes_bias = WEIGHT_LIMITS[dtype], dtype == "small"
        self.learning_rate = config.rate or (0.01 if dtype == "small" else 0.03)
        basic_mode = BASIC_TANH if config.quantiser == "tanh" else BASIC_SIN
        self.mode = CONTINUOUS if weight_limit > 3 else basic_mode if config.procedure == "basic" else PRACTICAL
        slopes = config.slope, config.output_slope or 1
        floats = np.array([weight_limit, config.momentum, config.weight_decay, config.pull_cap, *slopes], np.float32)
        self.constants = _KernelConstants(self.mode, quantizes_bias, *floats)
        is_bias = np.concatenate([np.tile(np.arange(m + 1) == m, n) for m, n in pairwise(sizes)])
        self.is_quantized = (~is_bias | quantizes_bias)[:, None]
        length = group_count * len(is_bias) * LANES
        self.weights = allocate_aligned(length, np.float32).reshape(group_count, -1, LANES)
        self.updates = allocate_aligned(length, np.float32).reshape(group_count, -1)
        self.weights[:] = rng.uniform(-config.start, config.start, self.weights.shape)
        angles = rng.permutation(np.arange(NOISE_SIZE + LANES) + 0.5) * (np.pi / 2 / (NOISE_SIZE + LANES))
        self.noise = np.where(config.perturb, np.tan(angles), 1).astype(np.float32)

    def run_epochs(
        self, training: SampleSet, validation: SampleSet | None, is_classifier: bool, progress: ProgressReporter
    ) -> tuple[FloatArray, FloatArray, IntArray]:
        """Return the `weights`, `metrics` and `best_epochs` of `RestartResults`."""
        config, shape, weights = self.config, (len(self.weights), LANES), self.weights.reshape(self.updates.shape)
        epoch_count, row_count = config.epochs or 200, min(len(training.inputs), MAX_EPOCH_ROWS)
        best_weights, best_metrics = self.weights.copy(), np.full(shape, -np.inf)
        best_epochs, is_discrete, error = np.zeros(shape, np.int64), np.zeros(shape, bool), None
        for epoch in range(epoch_count):
            if config.schedule == "error" and self.mode == PRACTICAL:
                squared_error, max_error, _ = self._compute_metrics(self.weights, training)
                error = max_error if validation is None else squared_error
            schedule = self._compute_schedule(epoch, epoch_count, error, is_discrete)
            order = sample_row_indices(training.probabilities.astype(np.float64), row_count, self.rng)
            kernel.run_epoch(weights, self.updates, schedule, self.sizes, training, order, self.noise, self.constants)
            rounded_weights, is_discrete = self._round_weights()
            if is_discrete.any():
                squared_error, max_error, accuracy = self._compute_metrics(rounded_weights, validation or training)
                if validation is None:
                    metrics = np.where(max_error < config.tolerance, -epoch, -np.inf)
                else:
                    # The squared error breaks ties between equal accuracies.
                    metrics = accuracy - 1e-4 * squared_error if is_classifier else -squared_error
                is_improved = is_discrete & (metrics > best_metrics)
                best_metrics[is_improved], best_epochs[is_improved] = metrics[is_improved], epoch + 1
                np.copyto(best_weights, rounded_weights, where=is_improved[:, None])
            progress.advance(1 / epoch_count)
            if validation is None and best_epochs.all():
                break
        return best_weights.transpose(0, 2, 1).reshape(best_metrics.size, -1), best_metrics.ravel(), best_epochs.ravel()

    def _compute_schedule(
        self, epoch: int, epoch_count: int, error: FloatArray | None, is_discrete: BoolArray
    ) -> FloatArray:
        """Return each restart's learning rate, quantization strength and snap radius for `epoch`."""
        config, schedule = self.config, np.empty((len(self.weights), 3, LANES), np.float32)
        exponent = -1 + 1.2 * (epoch + 1) / epoch_count if error is None else config.tolerance - error
        schedule[:, 0] = self.learning_rate / (1 + config.rate_decay * epoch)
        if error is not None:
            schedule[:, 0] *= np.where(is_discrete * (error > config.tolerance), config.boost, 1)
        strength_factor = np.exp(np.minimum(config.pull_growth * exponent, 40)) if self.mode == PRACTICAL else 1
        schedule[:, 1] = config.pull * strength_factor
        schedule[:, 2] = config.hole * np.exp(np.minimum(config.hole_growth * exponent, 40))
        return schedule.reshape(len(schedule), -1)

    def _round_weights(self) -> tuple[FloatArray, BoolArray]:
        """Return the rounded weights, and whether each restart's weights were already discrete."""
        if self.mode == CONTINUOUS:
            return self.weights, np.all(np.isfinite(self.weights), axis=1)
        rounded_weights = np.where(self.is_quantized, np.rint(self.weights), self.weights)
        tolerance = 0 if self.mode == PRACTICAL else _BASIC_TOLERANCE
        return rounded_weights, (np.abs(rounded_weights - self.weights) <= tolerance).all(axis=1)

    def _compute_metrics(self, weights: FloatArray, samples: SampleSet) -> list[FloatArray]:
        weights = weights.reshape(self.updates.shape)
        return np.split(kernel.compute_metrics(weights, self.sizes, samples, self.constants.output_slope), 3, axis=1)
