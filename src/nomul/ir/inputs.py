"""The interface to firmware: how each column's value becomes a quantized input, and the type that carries it."""

import math
from typing import Literal

import numpy as np
from msgspec.structs import replace

from nomul.errors import require
from nomul.ir.arrays import INT32_MAX, IntArray, IrNode

InputDtype = Literal["uint8", "int8", "int16", "uint16", "int32"]

HEADROOM_FACTOR = 16
"""Without a declared range, an input type holds at least this multiple of the training range, up to 32 bits."""

MAX_WINDOW = 2**16 - 1


def get_dtype_range(input_dtype: InputDtype) -> tuple[int, int]:
    return int(np.iinfo(input_dtype).min), int(np.iinfo(input_dtype).max)


def choose_default_input_dtype(low: int, high: int) -> InputDtype:
    """Return the signed type for an input with the training range `low` to `high` and no declared range."""
    return "int16" if HEADROOM_FACTOR * max(-low, high) < 2**15 else "int32"


class InputSpec(IrNode, frozen=True):
    """One column. Its quantized input is `round((value - origin) * 10**decimals)`, or the index of its category.

    Attributes:
        low, high: The training range, at which the input saturates.
        missing_code: What a missing value or an unknown category is passed as: `fill_value`, or a sentinel below `low`.
        fill_value: The value that `missing_code` counts as.
    """

    name: str
    low: int
    high: int
    missing_code: int
    fill_value: int
    decimals: int = 0
    origin: float = 0
    categories: tuple[str, ...] = ()
    unit: str = ""

    def __post_init__(self) -> None:
        prefix, category_count = f"input {self.name!r}:", len(self.categories)
        require(self.low <= self.fill_value <= self.high, f"{prefix} low <= fill <= high must hold")
        require(self.high - self.low <= INT32_MAX, f"{prefix} the range must span less than 2**31")
        require(
            self.missing_code == self.fill_value or self.has_sentinel, f"{prefix} missing must be fill or below low"
        )
        require(abs(self.decimals) <= 300 and math.isfinite(self.origin), f"{prefix} the scale must be finite")
        require(len(set(self.categories)) == category_count, f"{prefix} the categories must be distinct")
        has_all_codes = self.low <= 0 and self.high == category_count - 1
        require(has_all_codes or not self.categories, f"{prefix} the range must end at the last category's code")

    @property
    def has_sentinel(self) -> bool:
        return self.missing_code < self.low


class SignalFormat(IrNode, frozen=True):
    """How a stream is divided: result `k` is computed from the `window` samples that start at sample `k * step`.

    Attributes:
        rate: The sampling rate in hertz, if it is known.
    """

    window: int
    step: int
    rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("window", self.window), ("step", self.step)):
            require(1 <= value <= MAX_WINDOW, f"{name} must be from 1 to {MAX_WINDOW:,} samples, got {value}")
        require(self.rate is None or 0 < self.rate < 1e12, f"rate must be a positive number of hertz, got {self.rate}")

    def count_windows[Count: (int, IntArray)](self, sample_count: Count) -> Count:
        """Return the number of results for a stream of `sample_count` samples, or for each of several streams."""
        return (sample_count >= self.window) * ((sample_count - self.window) // self.step + 1)

    def divide_into_frames(self, frame_length: int) -> SignalFormat:
        """Return the window and the step in frames. Windows that do not overlap become adjacent."""
        return SignalFormat(self.window // frame_length, min(self.step, self.window) // frame_length)


class InputSchema(IrNode, frozen=True):
    """All inputs, and the one integer type in which they are passed.

    Attributes:
        has_column_names: False if the training data had no names, so that columns are matched by position.
        image_shape: (height, width) or (height, width, channels), if the inputs are pixels in that order of axes.
            Other images are resized to it.
        file_columns: All of the training file's columns, unless they were just the inputs and then the targets.
        declared_range: The quantized range that the user declared the sensors to deliver, over all inputs.
        signal: Set if the inputs are the channels of one sample, and the network reads a window of samples.
    """

    inputs: tuple[InputSpec, ...]
    input_dtype: InputDtype
    has_column_names: bool = True
    image_shape: tuple[int, ...] | None = None
    file_columns: tuple[str, ...] = ()
    declared_range: tuple[int, int] | None = None
    signal: SignalFormat | None = None

    def __post_init__(self) -> None:
        require(self.inputs, "a network needs at least one input")
        require(len({spec.name for spec in self.inputs}) == len(self.inputs), "input names must be distinct")
        require(not (self.signal and self.image_shape), "the inputs cannot be both a signal and an image")
        if shape := self.image_shape:
            require(len(shape) in (2, 3), f"an image has a height, a width and optionally channels, got {shape}")
            require(min(shape) > 0 and math.prod(shape) == len(self.inputs), "each pixel needs one input")
        minimum, maximum = get_dtype_range(self.input_dtype)
        low, high = self.declared_range or (minimum, maximum)
        require(minimum <= low <= high <= maximum, f"the declared range {low}..{high} does not fit {self.input_dtype}")
        for spec in self.inputs:
            is_inside = minimum <= min(spec.low, spec.missing_code) and spec.high <= maximum
            require(is_inside, f"input {spec.name!r} does not fit the input type {self.input_dtype}")
            is_valid = not spec.has_sentinel or spec.missing_code == minimum
            require(is_valid, f"input {spec.name!r}: the sentinel for a missing value must be {minimum}")

    @property
    def image_dimensions(self) -> tuple[int, int, int] | None:
        """The height, width and channel count of the inputs, or None if they are no image."""
        shape = self.image_shape
        return (shape[0], shape[1], math.prod(shape[2:])) if shape else None

    @property
    def has_uniform_pixels(self) -> bool:
        """Whether the inputs are an image, and differ only in their names."""
        return bool(self.image_shape) and len({replace(spec, name="") for spec in self.inputs}) == 1

    @property
    def input_range(self) -> tuple[int, int]:
        """The minimum and maximum that firmware or an HDL field must be able to pass."""
        if self.declared_range is None:
            return get_dtype_range(self.input_dtype)
        bounds = [*self.declared_range, *(n for spec in self.inputs for n in (spec.low, spec.high, spec.missing_code))]
        return min(bounds), max(bounds)
