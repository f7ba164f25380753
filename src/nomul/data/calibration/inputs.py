"""Fitting the input schema to the training rows: each column's scale and range, and the input type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from nomul.data.calibration.outliers import SAMPLE_ROW_COUNT
from nomul.data.calibration.pixels import choose_pixel_decimals, share_pixel_range
from nomul.data.calibration.ranges import Bounds, InputRanges
from nomul.data.calibration.scales import MAX_QUANTIZED_MAGNITUDE, choose_scale, is_resolved
from nomul.data.options import MAX_CATEGORIES
from nomul.data.quantization import BLOCK_ROW_COUNT, scale_values
from nomul.data.table import Column, Table
from nomul.errors import NomulError, require
from nomul.ir import BoolArray, InputDtype, InputSchema, InputSpec
from nomul.ir.description import dequantize_input
from nomul.ir.inputs import HEADROOM_FACTOR, choose_default_input_dtype, get_dtype_range

_DTYPES_BY_PREFERENCE: tuple[InputDtype, ...] = ("uint8", "int8", "int16", "uint16", "int32")
_MAX_CONSTANT_DECIMALS = 3


def fit_inputs(
    table: Table,
    input_ranges: InputRanges,
    like: InputSchema | None = None,
    file_columns: tuple[str, ...] = (),
    refines_constants: bool = False,
) -> InputSchema:
    """Return a schema with one input for each column of `table`.

    Args:
        like: A previous schema that `table` is matched to. Its scales, category codes and input type are reused.
        file_columns: The value of `InputSchema.file_columns`.
        refines_constants: Whether constant columns get the decimals of the others, so that a small change is visible.

    Raises:
        NomulError: A column is outside its declared range, exceeds 32 bits, or does not fit the type of `like`.
    """
    declared = input_ranges.resolve_columns(table)
    previous_specs: Sequence[InputSpec | None] = like.inputs if like else [None] * len(table.columns)
    pixel_decimals = None if like else choose_pixel_decimals(table)
    specs = [
        _fit_categorical_input(column, previous)
        if (previous.categories if previous else not column.is_numeric)
        else _fit_numeric_input(column, declared.get(column.name), previous, pixel_decimals)
        for column, previous in zip(table.columns, previous_specs, strict=True)
    ]
    if table.image_shape:
        specs = share_pixel_range(specs, keeps_fill_values=bool(like))
    if like and not input_ranges:
        dtype, declared_range = like.input_dtype, like.declared_range
    else:
        dtype, declared_range = _choose_input_dtype(specs, declared)
    if table.image_shape and dtype == "uint8" and any(spec.decimals or spec.origin for spec in specs):
        # uint8 is reserved for images whose pixels are passed unscaled.
        dtype = "int16"
    minimum, maximum = get_dtype_range(dtype)
    if refines_constants and not (like or table.image_shape):
        decimals = min(max(spec.decimals for spec in specs), _MAX_CONSTANT_DECIMALS)
        specs = [
            _refine_constant(spec, column, declared.get(column.name), decimals, declared_range or (minimum, maximum))
            for spec, column in zip(specs, table.columns, strict=True)
        ]
    for spec in specs:
        require(
            minimum + spec.has_sentinel <= spec.low and spec.high <= maximum,
            f"column {spec.name!r} quantizes to {spec.low}..{spec.high}, which does not fit the previous model's "
            f"{dtype}; set a wider --input-range, or train without --like",
        )
    if table.image_shape and dtype == "uint8":
        specs = [replace(spec, low=0, high=255) for spec in specs]
    inputs = tuple(replace(spec, missing_code=minimum) if spec.has_sentinel else spec for spec in specs)
    return InputSchema(inputs, dtype, table.has_column_names, table.image_shape, file_columns, declared_range)


def fit_channels(
    table: Table,
    is_training: BoolArray,
    input_ranges: InputRanges,
    like: InputSchema | None,
    file_columns: tuple[str, ...],
    refines_constants: bool = False,
) -> InputSchema:
    """Apply `fit_inputs` to the samples that `is_training` selects. Every column must hold numbers.

    A random subset of a long log is enough, once it has each channel's extremes and a missing value if there is one.
    """
    declared, training_count = input_ranges.resolve_columns(table), int(np.count_nonzero(is_training))
    for column in table.columns:
        _require_within_range(column, declared.get(column.name), is_training)
    ranks = np.arange(min(training_count, SAMPLE_ROW_COUNT))
    if training_count > SAMPLE_ROW_COUNT:
        ranks = np.random.default_rng(0).choice(training_count, SAMPLE_ROW_COUNT * 9 // 10)
    rows, channels = [], [column.to_numbers() for column in table.columns]
    for start in range(0, len(table), BLOCK_ROW_COUNT):
        block = slice(start, start + BLOCK_ROW_COUNT)
        training_rows = np.flatnonzero(is_training[block])
        indices = ranks[(ranks >= 0) & (ranks < len(training_rows))].tolist()
        for channel in channels if len(training_rows) else ():
            indices += _find_extreme_indices(channel[block][is_training[block]])
        rows.append(start + training_rows[indices])
        ranks = ranks - len(training_rows)
    sample = table.select_rows(np.unique(np.concatenate(rows)))
    return fit_inputs(sample, input_ranges, like, file_columns, refines_constants)


def _find_extreme_indices(values: NDArray[Any]) -> list[int]:
    """Return the indices of the minimum, the maximum, and the first missing value or else the first value."""
    is_missing = values != values
    extremes = [] if is_missing.all() else [np.nanargmin(values), np.nanargmax(values)]
    return list(map(int, [is_missing.argmax(), *extremes]))


def _choose_input_dtype(
    specs: list[InputSpec], declared: dict[str, Bounds]
) -> tuple[InputDtype, tuple[int, int] | None]:
    """Return the narrowest type for the declared ranges and the other inputs' headroom, and the bounds of those."""
    if not declared:
        return choose_default_input_dtype(min(spec.low for spec in specs), max(spec.high for spec in specs)), None
    bounds: list[int] = []
    for spec in specs:
        bounds += [spec.low, spec.high]
        if spec.name in declared:
            low, high = scale_values(np.array(declared[spec.name]), spec.origin, 10.0**spec.decimals).tolist()
            is_valid = low >= -(2**31) + spec.has_sentinel and high < 2**31
            require(is_valid, f"the input range of {spec.name!r} exceeds 32 bits at its scale of 1e{spec.decimals}")
            bounds += [int(low), int(high)]
        elif not spec.categories:
            minimum, maximum = get_dtype_range(choose_default_input_dtype(spec.low, spec.high))
            bounds += [minimum + 1, maximum]
    # The sentinel for a missing value is the minimum of a signed type, and no other value may equal it.
    minimum, maximum = max(min(*bounds, 0) - any(spec.has_sentinel for spec in specs), -(2**31)), max(bounds)
    dtypes = (name for name in _DTYPES_BY_PREFERENCE if np.iinfo(name).min <= minimum and maximum <= np.iinfo(name).max)
    return next(dtypes), (min(bounds), maximum)


def _refine_constant(
    spec: InputSpec, column: Column, declared: Bounds | None, max_decimals: int, limits: tuple[int, int]
) -> InputSpec:
    """Return a constant's `spec` with the most decimals at which its declared range or its headroom fits `limits`."""
    if spec.categories or spec.low != spec.high:
        return spec
    value = dequantize_input(spec, spec.low)
    bounds = np.array(declared or (-HEADROOM_FACTOR * value, HEADROOM_FACTOR * value))
    for decimals in range(max_decimals, spec.decimals, -1):
        codes = scale_values(bounds, 0, 10.0**decimals)
        if limits[0] <= codes.min() and codes.max() <= limits[1] and np.abs(codes).max() <= MAX_QUANTIZED_MAGNITUDE:
            return _fit_numeric_input(column, declared, None, decimals)
    return spec


def _fit_categorical_input(column: Column, previous: InputSpec | None) -> InputSpec:
    """Assign -1 to a missing or unknown category. New categories follow those of `previous`."""
    labels, codes = column.factorize()
    known = previous.categories if previous else ()
    new_codes = np.unique(codes[(codes >= 0) & (column.encode_categories(known) < 0)])
    categories = (*known, *(labels[code] for code in new_codes))
    count = len(categories)
    require(count <= MAX_CATEGORIES, f"column {column.name!r} has {count:,} categories (limit {MAX_CATEGORIES:,})")
    return InputSpec(column.name, -1, count - 1, missing_code=-1, fill_value=-1, categories=categories)


def _require_within_range(column: Column, declared: Bounds | None, is_checked: BoolArray | bool = True) -> None:
    numbers = column.to_numbers()
    if not declared or (declared[0] <= np.fmin.reduce(numbers) and np.fmax.reduce(numbers) <= declared[1]):
        return
    if (is_outside := ((numbers < declared[0]) | (numbers > declared[1])) & is_checked).any():
        row_index = int(is_outside.argmax())
        raise NomulError(
            f"column {column.name!r} holds {numbers[row_index]:g} in {column.format_location(row_index)}, outside its "
            f"input range {declared[0]:g}:{declared[1]:g}; widen --input-range, or set --missing if that is a sentinel"
        )


def _fit_numeric_input(
    column: Column, declared: Bounds | None, previous: InputSpec | None, fixed_decimals: int | None
) -> InputSpec:
    name, numbers = column.name, column.to_numbers()
    present = numbers[numbers == numbers]
    if not len(present):
        return previous or InputSpec(name, 0, 0, missing_code=0, fill_value=0, unit=column.unit)
    _require_within_range(column, declared)
    sample = present[:: len(present) // SAMPLE_ROW_COUNT + 1].astype(np.float64)
    if previous:
        origin, decimals = previous.origin, previous.decimals
    elif fixed_decimals is not None:
        origin, decimals = 0.0, fixed_decimals
    else:
        origin, decimals = choose_scale(sample, is_integral=bool((present % 1 == 0).all()))
        require(
            declared or is_resolved(sample, decimals),
            f"column {name!r} spans more orders of magnitude than 32 bits can hold, so its smallest values "
            "would be lost; take its logarithm, --ignore it, or accept the loss by setting its --input-range",
        )
    statistics = np.array([present.min(), np.quantile(sample, 0.5, method="lower"), present.max()])
    scaled = scale_values(statistics, origin, 10.0**decimals)
    low, fill_value, high = np.clip(scaled, -MAX_QUANTIZED_MAGNITUDE, MAX_QUANTIZED_MAGNITUDE).astype(int).tolist()
    has_sentinel = previous.has_sentinel if previous else len(present) < len(numbers)
    if previous:
        message = f"column {name!r} exceeds 32 bits at the previous scale of 1e{decimals}; train without --like"
        require(abs(scaled[1]) <= MAX_QUANTIZED_MAGNITUDE, message)
        # Firmware passes the same integer for a missing value as before.
        fill_value = fill_value if has_sentinel else previous.fill_value
        low, high = min(low, fill_value), max(high, fill_value)
    missing_code = low - 1 if has_sentinel else fill_value
    return InputSpec(name, low, high, missing_code, fill_value, decimals, origin, unit=column.unit)
