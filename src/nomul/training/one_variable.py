"""Khan's equation 1: a function of one variable as a sum of tanh units whose weights are all 1 or -1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from nomul.data.calibration.features import FeatureConfig
from nomul.data.table import convert_to_table, fill_masked
from nomul.errors import require
from nomul.ir import Dense, FloatArray, Network, RegressionHead, RegressionTarget, Requantize
from nomul.training.training_set import TrainingSet

# The input is normalized to this magnitude, within which tanh is nonlinear but not saturated.
_MAX_NORMALIZED_INPUT = 2.0
_FIXED_POINT_ONE = 2**15 - 1
_MAX_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class OneVariable:
    """`scale * (sum(heights * tanh(signs * u + offsets)) + constant)`, where u is x normalized to -2..2.

    Half of the heights are 1 and half are alpha. `scale` is a power of two, and 1 if y spans a range of 1 to 4.
    """

    samples: tuple[FloatArray, FloatArray]
    signs: FloatArray
    heights: FloatArray
    offsets: FloatArray
    constant: float
    scale: float

    @classmethod
    def fit_function(cls, function: Callable[[FloatArray], ArrayLike], low: float, high: float, **options: Any) -> Self:
        """Fit `function` at Chebyshev nodes from `low` to `high`, which limit the error near the bounds.

        Args:
            options: The keyword arguments of `fit`.
        """
        x = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, 160))) / 2
        return cls.fit(x, function(x), **options)

    @classmethod
    def fit(
        cls, x: ArrayLike, y: ArrayLike, units: int = 32, alpha: float = math.sqrt(2), restarts: int = 24, seed: int = 0
    ) -> Self:
        """Fit the offsets by nonlinear least squares, as gradient descent stalls on this problem.

        Args:
            x, y: (samples,).
            restarts: The number of random initializations. The one with the lowest maximum error is returned.

        Raises:
            NomulError: The samples are not finite or x is constant, or `units` or `restarts` is out of range.
        """
        x, y = (np.asarray(fill_masked(values), np.float64).ravel() for values in (x, y))
        require(len(x) == len(y) and np.isfinite([x, y]).all(), "x and y must be finite and of equal length")
        require(len(np.unique(x)) > 1, "x must have at least two distinct values")
        require(1 <= units <= 1024, f"units must be from 1 to 1024, got {units}")
        require(restarts >= 1, f"restarts must be at least 1, got {restarts}")
        rng = np.random.default_rng(seed)
        indices = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), _MAX_SAMPLE_COUNT)).astype(int)]
        x, y = x[indices], y[indices]
        y_range = float(np.ptp(y)) or 1.0
        scale = 1.0 if 1 <= y_range <= 4 else 2.0 ** math.ceil(math.log2(y_range / 4))
        heights, fits = np.where(np.arange(units) % 2, alpha, 1.0), []
        for _ in range(restarts):
            signs = rng.permutation(np.resize([1.0, -1.0], units))
            initial = cls((x, y), signs, heights, rng.uniform(-3, 3, units), 0.0, scale)
            fits.append(cls((x, y), signs, heights, *initial._fit_offsets(initial.offsets, units, 300), scale))
        return min(fits, key=lambda fit: np.abs(fit(x) - y).max())

    def __call__(self, x: ArrayLike) -> FloatArray:
        activations = np.tanh(np.multiply.outer(self._normalize_input(np.asarray(x)), self.signs) + self.offsets)
        values: FloatArray = self.scale * (activations @ self.heights + self.constant)
        return values

    def to_network(self, bits: int = 10) -> Network:
        """Return the multiplier-free network, with x in `bits` bits. Its tanh table has up to `3 << bits` entries.

        Raises:
            NomulError: The fit's alpha is not 1, or `bits` is not from 4 to 14.
        """
        require((self.heights == 1).all(), "only a fit with alpha=1 is multiplier-free")
        require(4 <= bits <= 14, f"bits must be from 4 to 14, got {bits}")
        grid = np.linspace(self.samples[0][0], self.samples[0][-1], 1 << 15)[:, None]
        training_set = TrainingSet.from_table(convert_to_table(grid), RegressionHead((RegressionTarget("y"),)), grid)
        encoding = training_set.fit_encoding(FeatureConfig(bits, allows_trimming=False))
        features = encoding.compute_features(training_set.quantized_inputs)
        step, intercept = np.polyfit(features[:, 0], self._normalize_input(grid[:, 0]), 1)
        # Round one offset at a time to a multiple of the table step, and refit the remaining ones to compensate.
        offsets = self.offsets.copy()
        for index in reversed(range(len(offsets))):
            bias = offsets[index] + self.signs[index] * intercept
            offsets[index] += step * round(bias / step) - bias
            offsets, constant = self._fit_offsets(offsets, index, 30)
        max_index = math.ceil(math.atanh(1 - 0.5 / _FIXED_POINT_ONE) / step)
        table = np.rint(_FIXED_POINT_ONE * np.tanh(np.arange(-max_index, max_index + 1) * step)).astype(int)
        requantize = Requantize(np.zeros(len(offsets)), -max_index, table=table)
        hidden = Dense(self.signs[:, None], np.rint((offsets + self.signs * intercept) / step), requantize)
        head = RegressionHead((RegressionTarget("y", self.scale / _FIXED_POINT_ONE, self.scale * constant),))
        encoding = replace(encoding, inputs=(replace(encoding.inputs[0], name="x"),))
        return Network(encoding, (hidden, Dense(self.heights[None], np.zeros(1), Requantize(np.zeros(1)))), head)

    def _normalize_input(self, x: FloatArray) -> FloatArray:
        minimum, maximum = self.samples[0][0], self.samples[0][-1]
        return np.asarray(_MAX_NORMALIZED_INPUT * (2 * (x - minimum) / (maximum - minimum) - 1))

    def _fit_offsets(self, initial: FloatArray, free_count: int, max_evaluations: int) -> tuple[FloatArray, float]:
        """Return the offsets and the constant after optimizing the first `free_count` of the offsets `initial`."""
        y, free = self.samples[1] / self.scale, initial[:free_count]
        weighted_inputs = np.outer(self._normalize_input(self.samples[0]), self.signs)

        def compute_activations(free: FloatArray) -> FloatArray:
            return np.asarray(np.tanh(weighted_inputs + np.concatenate([free, initial[free_count:]])))

        def compute_residuals(free: FloatArray) -> FloatArray:
            return _subtract_mean(compute_activations(free) @ self.heights - y)

        def compute_jacobian(free: FloatArray) -> FloatArray:
            return _subtract_mean(((1 - compute_activations(free) ** 2) * self.heights)[:, :free_count])

        if free_count:
            options = {"method": "lm" if len(y) >= free_count else "trf", "x_scale": 1.0, "gtol": 1e-15}
            free = least_squares(compute_residuals, free, compute_jacobian, max_nfev=max_evaluations, **options).x
        constant = float((y - compute_activations(free) @ self.heights).mean())
        return np.concatenate([free, initial[free_count:]]), constant


def _subtract_mean(values: FloatArray) -> FloatArray:
    """Center `values` along axis 0, which eliminates the constant from the least-squares problem."""
    return np.asarray(values - values.mean(axis=0))
