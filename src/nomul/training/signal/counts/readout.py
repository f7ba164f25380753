"""A small linear model of a teacher's outputs: greedy selection of filters, and integer weights on them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from sklearn.linear_model import LogisticRegression

from nomul.ir import WEIGHT_LIMITS, FloatArray, IntArray

_RIDGE_PENALTY = 0.02
_LOGISTIC_PENALTY = 8
# Selection stops at this mean squared error, as a fraction of the targets' variance.
_MIN_ERROR = 0.002
_WEIGHT_LIMIT = WEIGHT_LIMITS["small"]
# This bounds the bias in score units if no filter varies.
_MIN_MAGNITUDE = 1e-6
# The uint8 range covers this multiple of the range of the pooled values.
_HEADROOM = 1.25
_UNIT_FACTORS = 2.0 ** np.arange(-2, 1.5, 0.5)


class Readout(NamedTuple):
    """`(weights @ clip((pooled + offsets) >> shifts, 0, 255) + bias) * units` approximates the targets.

    Attributes:
        offsets, shifts: (filters,).
        weights: (outputs, filters).
        bias, units: (outputs,). The bias is not rounded.
        error: The mean squared error, summed over the outputs.
    """

    offsets: IntArray
    shifts: IntArray
    weights: IntArray
    bias: FloatArray
    units: FloatArray
    error: float


def _center_and_weight(pooled: NDArray[Any], row_weights: FloatArray) -> NDArray[np.float32]:
    """Return rows whose inner products are the weighted covariances of `pooled`, (filters, rows)."""
    values = pooled.astype(np.float32)
    values -= (values @ row_weights.astype(np.float32))[:, None]
    values *= np.sqrt(row_weights).astype(np.float32)
    return values


def select_filters(
    pooled: NDArray[np.int16], noise_floor: FloatArray, targets: FloatArray, row_weights: FloatArray, max_count: int
) -> IntArray:
    """Return indices into `pooled`, (filters, rows), in the order of forward selection for ridge regression.

    `targets`, (rows, outputs), are centered, and `row_weights` sum to 1.
    """
    values = _center_and_weight(pooled, row_weights)
    values /= (np.linalg.norm(values, axis=1) + noise_floor)[:, None]
    targets = (targets * np.sqrt(row_weights)[:, None]).astype(np.float32)
    # Each step adds a row to the Cholesky factor of the Gram matrix, and removes that direction from all filters.
    factor = np.zeros((min(max_count, len(values)), len(values)), np.float32)
    norms, covariances = np.square(values).sum(axis=1) + _RIDGE_PENALTY, values @ targets
    selected: list[int] = []
    variance = error = np.square(targets).sum()
    for step in range(len(factor)):
        gains = np.square(covariances).sum(axis=1) / norms
        gains[selected] = -1
        selected.append(best := int(gains.argmax()))
        if (error := error - gains[best]) <= _MIN_ERROR * variance:
            break
        factor[step] = (values @ values[best] - factor[:step, best] @ factor[:step]) / np.sqrt(norms[best])
        covariances -= np.outer(factor[step], covariances[best] / np.sqrt(norms[best]))
        norms = np.maximum(norms - np.square(factor[step]), _RIDGE_PENALTY)
    return np.array(selected)


def fit_logits(
    pooled: NDArray[np.int16], noise_floor: FloatArray, labels: IntArray, row_weights: FloatArray, class_count: int
) -> FloatArray:
    """Return the logits, (rows, classes), of logistic regression. `labels` need not include every class."""
    values = (pooled.T - pooled @ row_weights) / (pooled.std(axis=1) + noise_floor)
    # One row at the mean for each class keeps the absent ones.
    all_values, all_labels = np.pad(values, ((0, class_count), (0, 0))), np.append(labels, np.arange(class_count))
    weights = np.pad(row_weights * len(labels), (0, class_count), constant_values=0.01)
    model = LogisticRegression(alpha=_LOGISTIC_PENALTY, solver="newton-cg", tol=1e-3).fit(
        all_values, all_labels, weights
    )
    logits = np.asarray(model.decision_function(values))
    return np.column_stack([-logits, logits]) / 2 if class_count == 2 else logits


def _build_normal_equations(
    values: NDArray[Any], noise_floor: FloatArray, targets: FloatArray, row_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the penalized covariance of `values`, (filters, rows), and their covariance with `targets`."""
    centered = _center_and_weight(values, row_weights)
    hessian = (centered @ centered.T).astype(np.float64)
    penalties = _RIDGE_PENALTY * (np.sqrt(hessian.diagonal()) + noise_floor) ** 2
    return hessian + np.diag(penalties), centered @ (targets * np.sqrt(row_weights)[:, None]).astype(np.float32)


def _round_with_feedback(hessian: FloatArray, covariances: FloatArray) -> IntArray:
    """Return small weights, (filters, outputs). Those not yet rounded absorb each rounding error (Babai 1986)."""
    # The last filter is rounded first, so the one with the largest variance goes there.
    order = np.argsort(hessian.diagonal(), kind="stable")
    lower = np.linalg.cholesky(hessian[np.ix_(order, order)])
    projected, weights = solve_triangular(lower, covariances[order], lower=True), np.zeros(covariances.shape)
    for index in reversed(range(len(order))):
        exact = (projected[index] - lower[:, index] @ weights) / lower[index, index]
        weights[index] = np.minimum(np.maximum(np.rint(exact), -_WEIGHT_LIMIT), _WEIGHT_LIMIT)
    return weights[np.argsort(order)].astype(np.int64)


def fit_readout(
    pooled: NDArray[np.int16],
    noise_floor: FloatArray,
    targets: FloatArray,
    row_weights: FloatArray,
    score_units: FloatArray | None = None,
) -> Readout:
    """Fit integer weights on the selected filters. The arguments are as in `select_filters`.

    Args:
        score_units: If set, (outputs,), each unit is this divided by a power of two, so that a shift converts to it.
    """
    hessian, covariances = _build_normal_equations(pooled, noise_floor, targets, row_weights)
    magnitudes = np.abs(np.linalg.solve(hessian, covariances)).max(axis=1) + _MIN_MAGNITUDE
    low, high = pooled.min(axis=1).astype(np.int32), pooled.max(axis=1).astype(np.int32)
    min_shifts = np.ceil(np.log2(np.maximum(1, (high - low) * _HEADROOM / 255)))
    # A larger shift would leave fewer than about two steps in a deviation.
    max_shifts = np.maximum(min_shifts, np.floor(np.log2(np.sqrt(hessian.diagonal()) / 2)))
    readouts = []
    for unit in np.quantile(magnitudes * 2**min_shifts, 0.9) / _WEIGHT_LIMIT * _UNIT_FACTORS:
        units = np.full(targets.shape[1], unit)
        if score_units is not None:
            units = score_units / 2 ** np.log2(score_units / unit).round().clip(0, 15)
        # Each filter's shift scales its weights to the range of small weights.
        shifts = np.floor(np.log2((_WEIGHT_LIMIT + 0.5) * units.min() / magnitudes)).clip(min_shifts, max_shifts)
        shifts = shifts.astype(np.int32)
        offsets = (128 << shifts) - (low + high) // 2
        offsets = np.where(low >= 0, np.minimum(offsets, 0), offsets)
        inputs = (pooled + offsets[:, None]) >> shifts[:, None]
        equations = _build_normal_equations(inputs, noise_floor / 2**shifts, targets / units, row_weights)
        weights = _round_with_feedback(*equations)
        residuals = targets / units - inputs.T @ weights.astype(np.float64)
        bias = row_weights @ residuals
        error = float(row_weights @ np.square((residuals - bias) * units).sum(axis=1))
        readouts.append(Readout(offsets, shifts, weights.T, bias, units, error))
    return min(readouts, key=lambda readout: readout.error)
