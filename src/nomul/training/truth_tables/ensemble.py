"""The state of training: each score's tables, and the scores that they give on every row."""

import math

import numpy as np
from msgspec.structs import replace

from nomul.ir import Dense, Encoding, Network, RegressionHead, Requantize, TruthTableLayer
from nomul.ir.prune import prune_network
from nomul.training.truth_tables import kernel
from nomul.training.truth_tables.problem import Problem

_RIDGE_ROWS = 0.05


class TableEnsemble:
    """A score is `scale * (sum of its tables' entries) + offset`, with entries from -1/2 to 1/2.

    Attributes:
        scores: (scores, rows).
    """

    def __init__(self, problem: Problem, fan_in: int, scale: float, rng: np.random.Generator) -> None:
        self.problem, self.scale, self._fan_in, self._rng = problem, scale, fan_in, rng
        self.scores = np.zeros_like(problem.targets)
        self._wiring = [np.zeros((0, fan_in), np.int64) for _ in self.scores]
        self._entries = [np.zeros((0, 2**fan_in), np.float32) for _ in self.scores]
        self._comparator_costs, self._input_costs = problem.estimate_feature_luts(fan_in)
        starts = problem.thresholds.group_starts
        self._groups = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        self._ranks = (np.arange(starts[-1]) - starts[self._groups]).astype(np.uint8)
        targets = problem.targets
        means = targets.mean(axis=1)
        # The middle of a score's range: the prior log-odds, or a value between the mean and the middle of the targets.
        if problem.is_classification:
            self._centers = np.log((means + 1e-4) / (means[0] + 1e-4))
        else:
            self._centers = (means + np.quantile(targets, (0.005, 0.995), axis=1).mean(axis=0)) / 2

    @property
    def table_count(self) -> int:
        return sum(map(len, self._wiring))

    def resize(self, table_count: int) -> None:
        """Divide `table_count` tables evenly among the scores. A new table is neutral, and reads another's inputs."""
        indices = self.problem.fitted_scores
        for index, count in zip(indices, map(len, np.array_split(range(table_count), len(indices))), strict=True):
            wiring, entries = self._wiring[index], self._entries[index]
            if not len(wiring):
                wiring = np.full((1, self._fan_in), self._comparator_costs.argmin())
            self._wiring[index] = np.resize(wiring, (count, self._fan_in))
            self._entries[index] = np.pad(entries[:count], ((0, max(0, count - len(entries))), (0, 0)))
            self._update_scores(index, self._describe_features())

    def estimate_feature_luts(self) -> float:
        """Return the LUTs of the comparators in use."""
        features = self._describe_features()
        return float(features.costs @ (features.use_counts > 0))

    def run_pass(self, row_count: float, softness: float, lut_price: float | None) -> None:
        """Refit every table once, on a new sample of `row_count` rows for each score.

        Args:
            softness, lut_price: As in `kernel.Step`. Without a price, the wiring is kept.
        """
        for index in self.problem.fitted_scores:
            batch = self.problem.sample_batch(self.scores, index, row_count, self._rng)
            features = self._describe_features()
            ridge = _RIDGE_ROWS * self.scale**2 * batch.weights.min(initial=1)
            parameters = np.float32(self.scale), np.float32(softness), np.float32(ridge), np.float32(lut_price or 0)
            step = kernel.Step(*parameters, self.problem.is_classification, lut_price is not None)
            buffers = kernel.allocate_buffers(len(batch.margins), 2**self._fan_in, len(self._groups))
            kernel.refit_tables(batch, features, self._wiring[index], self._entries[index], step, buffers)
            self._update_scores(index, features)

    def build_network(self) -> Network:
        """Round the entries. A regressor's `problem.head` converts standardized targets to their units."""
        problem, indices = self.problem, range(len(self.scores))
        tables = TruthTableLayer(np.concatenate(self._wiring), (np.concatenate(self._entries) > 0).astype(int))
        weights = np.repeat(np.eye(len(indices), dtype=int), list(map(len, self._wiring)), axis=1)
        bias, head = np.array(list(map(self._get_bias, indices))), problem.head
        # A constant costs an adder, so the head takes it, or the score that has no tables.
        if not isinstance(head, RegressionHead):
            bias, head = bias - bias[1], replace(head, logit_scale=self.scale)
        elif not problem.keeps_head:
            scales = self.scale * np.array([target.scale for target in head.targets])
            bias, head = 0 * bias, head.replace_scales(scales, head.dequantize(bias * self.scale))
        encoding = Encoding.from_schema(problem.thresholds.schema, problem.thresholds.features)
        readout = Dense(weights, bias, Requantize(np.zeros(len(indices))))
        return prune_network(Network(encoding, (readout,), head, truth_tables=(tables,)))

    def _describe_features(self) -> kernel.Features:
        use_counts = np.bincount(np.concatenate(self._wiring).ravel(), minlength=len(self._groups))
        sibling_counts = np.bincount(self._groups, use_counts > 0)[self._groups] + (use_counts == 0)
        costs = self._comparator_costs + self._input_costs / sibling_counts
        return kernel.Features(self._groups, self._ranks, costs, use_counts)

    def _get_bias(self, index: int) -> int:
        """Return the integer that is added to a population count. With more than two classes, none is needed."""
        if self.problem.is_classification and len(self.scores) > 2:
            return 0
        return math.floor(float(self._centers[index]) / self.scale - len(self._wiring[index]) / 2 + 0.5)

    def _update_scores(self, index: int, features: kernel.Features) -> None:
        scores, wiring = self.scores[index], self._wiring[index]
        addresses = np.empty(len(scores), np.uint8)
        kernel.sum_entries(self.problem.levels, features, wiring, self._entries[index], addresses, scores)
        scores += len(wiring) / 2 + self._get_bias(index)
        scores *= self.scale
