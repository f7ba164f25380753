"""The calls on which calibrate_latency.py measures each function. Their inputs force every data-dependent path."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from calibrate import enumerate_feature_functions, enumerate_truth_table_groups

from nomul import Model
from nomul.backends.c.lowering import START_DTYPES, lower_network, lower_requantize
from nomul.backends.c.program import Call, FunctionSpec, ProgramTypes, TableField, TableRecord, get_itemsize
from nomul.backends.c.registry import KERNELS
from nomul.backends.c.trip_counts import INDICATOR_SHIFT
from nomul.backends.c.truth_tables import build_count_call
from nomul.ir import Clamp, LookupTable, Requantize

DTYPES = ("uint8", "int8", "int16", "uint16", "int32")
LAYER_TYPES = [ProgramTypes("int16", dtype, "int16") for dtype in DTYPES[:3]]
LAYER_TYPES += [ProgramTypes("int16", dtype, "int32") for dtype in DTYPES]
TRAINED_CLAMPS = (Clamp(0, 255), Clamp(0, 15), Clamp(0, 7))
OTHER_CLAMPS = ((0, 1), (0, 100), (-128, 127), (-4, 3), (-1, 0), (-9, -2), (3, 200), (0, 255), (0, 4095), (-2048, 2047))
OTHER_CLAMPS += ((-32768, 32767), (0, 65535), (-300, 299), (1000, 5001))
OPERANDS = lower_network(Model.from_arrays([[[1]], [[1]]], [[0], [0]]))[1][0]


class Case(NamedTuple):
    """One iteration of a function's outer loop, which is measured for one, two and three iterations.

    Attributes:
        sources: For each path, the three values that the function reads through its first pointer.
        dtype: Their type.
        previous: The same paths with one trip less of an inner loop, whose cost is thus measured as a difference.
    """

    call: Call
    sources: tuple = ((0, 0, 0),)
    dtype: str = "int32"
    previous: Case | None = None


def chain_cases(cases):
    chained = []
    for case in cases:
        chained.append(case._replace(previous=chained[-1] if chained else None))
    return chained


def list_path_values(low, high, shift, dtype):
    """Return values that `shift` takes below, into and above the range from `low` to `high`, if `dtype` has them."""
    limits = np.iinfo(dtype)
    values = (low - 9, low, (low + high + 1) // 2, high, high + 9)
    return [int(np.clip(value << shift, limits.min, limits.max)) for value in values]


def lower_terms(kernel, types, add_count, subtract_count, **fields):
    """Return the main call of `kernel`, for one list of terms to add and one to subtract."""
    is_scatter, terms = kernel.startswith("scatter"), np.array([[add_count, -subtract_count]])
    matrix = np.hstack([[[1], [0]], terms.T, [[1], [0]]]) if is_scatter else np.vstack([terms, [[1, 0]]])
    operands = OPERANDS._replace(types=types, weight_matrix=matrix, bias_values=[0, 0], shifts=[0, 0])
    calls = KERNELS[kernel].lower_layer(operands._replace(input_magnitudes=np.ones(3, int), **fields))
    call = calls[not KERNELS[kernel].is_fused]
    return replace(call, records=[call.records[is_scatter]], input_magnitudes=np.ones(1, int))


def enumerate_length_cases(kernel, create_case):
    """Yield `create_case(lengths)` for each pair of remainders, with and without a loop, and then for longer loops."""
    step = 4 if KERNELS[kernel].is_unrolled else 1
    yield from map(create_case, product(range(2 * step), repeat=2))
    yield from chain_cases(create_case((step * add, step * subtract)) for add, subtract in ((2, 2), (3, 2), (3, 3)))


def enumerate_list_cases(types):
    def create_case(kernel, lengths):
        return Case(lower_terms(kernel, types, *lengths), ((1, 1, 1), (0, 0, 0), (0, 1, 0)), types.activation)

    for kernel in ("gather", "gather-unrolled", "scatter", "scatter-unrolled"):
        yield from enumerate_length_cases(kernel, partial(create_case, kernel))
    for kernel in ("scatter", "scatter-unrolled"):
        yield Case(replace(lower_terms(kernel, types, 1, 1), input_magnitudes=np.zeros(1, int)))
    operands = OPERANDS._replace(types=types)
    for codes in product((0, 1, -1), repeat=4):
        calls = [KERNELS["packed"].lower_layer(operands._replace(weight_matrix=np.array([codes * n]))) for n in (1, 2)]
        yield from chain_cases(Case(layer_calls[1]) for layer_calls in calls)
    yield Case(replace(OPERANDS.bias_call, arguments=("", 1), records=[TableRecord([TableField("int32", [0])])]))


def enumerate_fused_cases(types, clamp):
    def create_case(kernel, lengths, path, shift=0, is_last=False):
        fields = {"bias_values": [list_path_values(*clamp, shift, types.accumulator)[path], 0], "shifts": [shift, 0]}
        return Case(lower_terms(kernel, types, *lengths, shared_clamp=clamp, is_last=is_last, **fields))

    for kernel in ("fused", "fused-unrolled"):
        for path, is_last in ((0, False), (2, False), (4, False), (0, True)):
            yield from enumerate_length_cases(kernel, partial(create_case, kernel, path=path, is_last=is_last))
        yield from chain_cases(create_case(kernel, (1, 1), 2, shift) for shift in (0, 1, 2))


def enumerate_product_cases(types, weight_dtype, product_shift):
    def create_case(weight, magnitude, column_count):
        fields = {"weight_dtype": weight_dtype, "product_shift": product_shift, "types": types}
        fields |= {"weight_matrix": np.full((1, column_count), weight)}
        operands = OPERANDS._replace(input_magnitudes=np.full(column_count, magnitude), **fields)
        values = magnitude, -magnitude * (types.activation[0] == "i"), (magnitude + 1) // 2
        return Case(KERNELS["multiply"].lower_layer(operands)[1], tuple((v,) * 3 for v in values), types.activation)

    for weight in (100, -100):
        yield from chain_cases(create_case(weight, magnitude, 1) for magnitude in (1, 3, 7))
        for magnitude in (0, 1, 127):
            yield from chain_cases(create_case(weight, magnitude, column_count) for column_count in (1, 2, 3))


def enumerate_requantize_cases(types, activation, is_last, is_classifier, constant_time, shifts=(0, 1, 2)):
    cases = []
    for shift in shifts:
        # The second neuron keeps the column of shifts in the table.
        requantize = Requantize.from_activation([shift, len(shifts) - 1], activation)
        call = lower_requantize(requantize, "", is_last, is_classifier, constant_time)
        records = [TableRecord(record.fields[: len(record.fields) // 2]) for record in call.records]
        high = int(requantize.maximum.max()) if activation else 9
        values = list_path_values(requantize.minimum, high, shift, types.accumulator)
        sources = (*((value,) * 3 for value in values), (8, 16, 24), (24, 16, 8), (8, 0, 16))
        cases.append(Case(replace(call, arguments=("", "", 1), records=records), sources, types.accumulator))
    return chain_cases(cases)


def enumerate_feature_cases(types, function):
    settings = function.settings
    dtypes = [dtype for name, dtype in settings.items() if name.endswith("_dtype") and dtype]
    sources = tuple((value,) * 3 for value in (0, 10, 15, 20, 100, np.iinfo(types.input).min))
    left_shifts, indicators = (-1, -2) * settings["has_left_shifts"], (INDICATOR_SHIFT,) * settings["has_indicators"]
    for shifts in ((0, 1, 2), left_shifts, indicators):
        records = (
            TableRecord(list(map(TableField, dtypes, ([0], [10], [10], [shift], [1], [1]), strict=False)))
            for shift in shifts
        )
        yield from chain_cases(Case(Call(function, ("", "", 1), [r], 0, ""), sources, types.input) for r in records)


def sample_feature_function(rng, types):
    start_dtype, (has_base, has_fill, *flags) = str(rng.choice(START_DTYPES[types.input])), rng.random(5) < 0.5
    return FunctionSpec.create(
        "compute_features",
        index_dtype=str(rng.choice(["uint8", "uint16", "uint32"], p=[0.6, 0.25, 0.15])),
        start_dtype=start_dtype,
        length_dtype=f"uint{8 * get_itemsize(start_dtype)}",
        shift_dtype="int8",
        base_dtype=types.activation if has_base else None,
        fill_dtype=types.activation if has_fill else None,
        **dict(zip(("has_indicators", "has_left_shifts", "is_branchless"), map(bool, flags), strict=True)),
    )


def list_activations(rng, types):
    """Return clamps, clamps with a maximum for each neuron, and lookup tables, of every dtype."""
    limit = np.iinfo(types.accumulator).max
    activations = [Clamp(low, high) for low, high in OTHER_CLAMPS if high <= limit]
    bounds = ((0, 200), (-9, -2), (-2048, 2047), (0, 4095), (3, 40000), (-1, 40000))
    activations += [
        Clamp(low, (high, high)) for low, high in bounds if high <= limit and high - low < 2**15 << (low >= 0)
    ]
    for low, high in ((0, 200), (-100, 100), (-999, 999), (0, 40000)):
        activations.append(LookupTable(int(rng.choice([0, -8, -150, 2])), (low,) * int(rng.integers(2, 400)) + (high,)))
    return activations


def create_truth_table_cases(types, function):
    """The functions have no path that depends on the input, but the values would show one that a compiler added."""
    settings = function.settings
    if function.name == "compare_inputs":
        fields = [
            TableField(settings["index_dtype"], [0]),
            TableField(types.input, [9] * (1 + settings["has_offsets"])),
        ]
        call = Call(function, ("", "", 1), [TableRecord(fields)], 0, "")
        return [Case(call, ((0, 0, 0), (100, 100, 100)), types.input)]
    fan_in, sources = settings["fan_in"], ((0, 0, 0), (255, 255, 255))
    table = TableRecord(
        [TableField(settings["index_dtype"], [0] * fan_in), TableField("uint8", [1] * 2 ** (fan_in - 3))]
    )
    if function.name == "look_up_tables":
        return [Case(Call(function, ("", "", 1), [table], 0, ""), sources, "uint8")]
    calls = (build_count_call(function, "", [table] * count, np.ones((1, count), int), "") for count in (1, 2, 3))
    return chain_cases(Case(call, sources, "uint8") for call in calls)


def enumerate_truth_table_case_groups():
    """Like `enumerate_case_groups`, for the functions of truth tables."""
    for types, functions in enumerate_truth_table_groups():
        yield types, True, [case for function in functions for case in create_truth_table_cases(types, function)]


def enumerate_case_groups():
    """Yield each `ProgramTypes`, whether its functions get costs of their own, and their cases, which fit an AVR."""
    rng = np.random.default_rng(0)
    for type_index, types in enumerate(LAYER_TYPES):
        exact, sampled = list(enumerate_list_cases(types)), []
        for clamp in TRAINED_CLAMPS if types.activation == "uint8" else ():
            yield types, True, list(enumerate_fused_cases(types, clamp))
            exact += (c for flag in (False, True) for c in enumerate_requantize_cases(types, clamp, False, False, flag))
        for *flags, shifts in product((False, True), (False, True), ((0,), (0, 1, 2))):
            exact += enumerate_requantize_cases(types, None, True, *flags, shifts)
        for dtype, shift in product(("int8", "int16"), (0, 7, 15, 3, 12)) if types.accumulator == "int32" else ():
            cases = list(enumerate_product_cases(types, dtype, shift))
            (exact if shift in (0, 7, 15) else sampled).extend(cases)
        activations = list_activations(rng, types)
        clamps = [clamp for clamp in activations if isinstance(clamp, Clamp) and isinstance(clamp.high, int)]
        for clamp in clamps[type_index % 3 :: 3]:
            yield types, False, list(enumerate_fused_cases(types, clamp))
        for (index, activation), is_last in product(enumerate(activations, type_index), (False, True)):
            shifts = (0,) if is_last and rng.random() < 0.5 else (0, 1, 2)
            sampled += enumerate_requantize_cases(types, activation, is_last, False, index % 2 == 0, shifts)
        yield from ((types, True, exact), (types, False, sampled))
    for types in (ProgramTypes(*dtypes, "int32") for dtypes in product(START_DTYPES, DTYPES)):
        groups = {False: dict.fromkeys(sample_feature_function(rng, types) for _ in range(8))}
        groups |= {True: enumerate_feature_functions(types)} if types.activation == "uint8" else {}
        for is_exact, functions in groups.items():
            yield types, is_exact, [case for function in functions for case in enumerate_feature_cases(types, function)]
