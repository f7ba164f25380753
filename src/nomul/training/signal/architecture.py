"""The shapes of the convolutional networks that compete in model selection."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from nomul.ir import SignalFormat

_MIN_POOLED_LENGTH = 3
_MAX_STRIDE_FACTOR = 1.25


class ConvShape(NamedTuple):
    width: int
    kernel_size: int
    stride: int = 1
    dilation: int = 1

    def count_outputs(self, input_length: int) -> int:
        return (input_length - (self.kernel_size - 1) * self.dilation - 1) // self.stride + 1


@dataclass(frozen=True)
class Architecture:
    """Convolutions, a pool of about `bin_count` bins, and dense layers.

    Attributes:
        max_fraction: The fraction of the pool's channels that take the maximum instead of the sum.
    """

    convolutions: tuple[ConvShape, ...]
    bin_count: int = 1
    max_fraction: float = 0
    hidden_widths: tuple[int, ...] = ()

    def get_lengths(self, window: int) -> list[int]:
        """Return `window`, and then the output length of each convolution."""
        lengths = [window]
        for shape in self.convolutions:
            lengths.append(shape.count_outputs(lengths[-1]))
        return lengths

    def get_pool_size(self, length: int) -> int:
        """Return the number of positions in a bin, for a pool input of `length`."""
        return max(1, length // self.bin_count)

    def scale_widths(self, factor: float) -> Self:
        """Return a copy with `factor` times the channels or, if there is no convolution, times the bins."""
        shapes = tuple(shape._replace(width=max(1, round(shape.width * factor))) for shape in self.convolutions)
        return replace(
            self, convolutions=shapes, bin_count=self.bin_count if shapes else math.ceil(self.bin_count * factor)
        )

    def list_weight_shapes(self, window: int, feature_count: int, output_count: int) -> list[tuple[int, int]]:
        """Return the fan-in and the width of each layer. The pool's fan-in is 0."""
        width, shapes = feature_count, []
        for shape in self.convolutions:
            shapes.append((shape.kernel_size * width, shape.width))
            width = shape.width
        length = self.get_lengths(window)[-1]
        dense_widths = width * (length // self.get_pool_size(length)), *self.hidden_widths, output_count
        return [*shapes, (0, width), *pairwise(dense_widths)]

    def count_positions(self, window: int) -> list[int]:
        """Return the number of times that each layer runs for one window."""
        lengths = self.get_lengths(window)
        return [*lengths[1:], lengths[-1], *[1] * (len(self.hidden_widths) + 1)]


def plan_convolutions(signal: SignalFormat, shapes: list[ConvShape]) -> tuple[ConvShape, ...]:
    """Return the leading `shapes` that fit the window, with their strides adapted to the step.

    Overlapping windows share their outputs only if the total stride divides the step. Where it would not, a
    nearby stride is used, and the later layers are dilated so that their receptive fields are unchanged.
    """
    planned: list[ConvShape] = []
    length, total_stride, nominal_stride = signal.window, 1, 1
    for shape in shapes:
        dilation, nominal_stride = max(1, round(nominal_stride / total_stride)), nominal_stride * shape.stride
        stride = shape.stride
        if signal.step < signal.window:
            strides = np.arange(1, max(1, int(_MAX_STRIDE_FACTOR * nominal_stride / total_stride)) + 1)
            strides = strides[signal.step % (total_stride * strides) == 0]
            stride = int(strides[np.abs(np.log(total_stride * strides / nominal_stride)).argmin()])
        shape = shape._replace(stride=stride, dilation=dilation)
        if not planned:
            shape = shape._replace(kernel_size=min(shape.kernel_size, length // 3 + 1))
        elif shape.count_outputs(length) < max(_MIN_POOLED_LENGTH, signal.window / 4 / (total_stride * stride)):
            break
        planned.append(shape)
        length, total_stride = shape.count_outputs(length), total_stride * stride
    return tuple(planned)


def list_convolutional_architectures(signal: SignalFormat, channel_count: int) -> list[Architecture]:
    """Return the distinct candidates, at widths for 4 KB of flash. The first is the default."""
    # A long window is taken to be oversampled. Few channels need more taps to give distinct filters.
    stride = int(np.clip(2 ** round(math.log2(signal.window / 80) * 0.4 + 0.75), 1, 16))
    kernel_size = max(5, 4 * stride - 1 if channel_count < 3 else 2 * stride + 1)
    first = ConvShape(16, kernel_size, stride)
    coarse = ConvShape(24, max(kernel_size, 3 * stride - 1), 2 * stride)
    plans = (
        ([first, ConvShape(24, 5, 2), ConvShape(32, 5, 2)], 1, 0),
        ([coarse, ConvShape(24, 5), ConvShape(32, 5)], 1, 0),
        ([first, ConvShape(24, 3, 2), ConvShape(32, 3, 2), ConvShape(48, 3)], 1, 0.5),
        # Bins keep the time of a pattern, which matters in aligned windows such as heartbeats.
        ([first, ConvShape(16, 5, 2)], 6, 0.25),
    )
    planned = dict.fromkeys(Architecture(plan_convolutions(signal, shapes), *pool) for shapes, *pool in plans)
    # Dilation in place of a stride leaves less of the budget for weights.
    return sorted(planned, key=lambda architecture: any(shape.dilation > 1 for shape in architecture.convolutions))


def list_dense_architectures(signal: SignalFormat, channel_count: int) -> list[Architecture]:
    """Return networks whose dense layers read the window itself, averaged down to a few hundred values or fewer."""
    bin_counts = (min(signal.window, -(-size // channel_count)) for size in (256, 48))
    return [Architecture((), count, 0, hidden) for count, hidden in zip(bin_counts, ((32,), ()), strict=True)]
