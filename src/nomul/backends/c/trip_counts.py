"""How often a call runs each part of its function, read from its table segment.

A part's calibrated cost is that of its longest path, so no count depends on the input. The counts of shifted bits
matter on AVR, which shifts in a loop. instruction_costs.json lists a function's costs in the order of its counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nomul.ir import IntArray

if TYPE_CHECKING:
    from nomul.backends.c.program import Call

type TripCounts = dict[str, int]

INDICATOR_SHIFT = 127
"""The shift that marks an indicator feature in the table."""


def _count_feature_trips(call: Call) -> TripCounts:
    shifts = np.array([record.fields[3].values[0] for record in call.records])
    left_shifts, right_shifts = -shifts[shifts < 0], shifts[(shifts >= 0) & (shifts != INDICATOR_SHIFT)]
    return {
        "right_shifts": len(right_shifts),
        "right_bits": int(right_shifts.sum()),
        "left_shifts": len(left_shifts),
        "left_bits": int(left_shifts.sum()),
        "indicators": int((shifts == INDICATOR_SHIFT).sum()),
    }


def _count_bias_trips(call: Call) -> TripCounts:
    return {"neurons": int(call.arguments[1])}


def _count_requantize_trips(call: Call) -> TripCounts:
    settings = call.function.settings
    shifts = call.records[0].fields[:: 1 + bool(settings["maximum_dtype"])] if settings["has_shifts"] else ()
    return {"neurons": int(call.arguments[2]), "shifted_bits": sum(field.values[0] for field in shifts)}


def _count_list_trips(call: Call, list_lengths: Sequence[Sequence[int]]) -> TripCounts:
    """Return the trips of `for_each_index`, where `list_lengths` has the numbers of terms to add and to subtract."""
    counts, is_unrolled = dict[str, Any](), call.function.settings["is_unrolled"]
    for sign, lengths in zip(("add", "subtract"), np.array(list_lengths, int).reshape(-1, 2).T, strict=True):
        iterations = lengths >> 2 * is_unrolled
        counts |= {f"{sign}_loops": np.count_nonzero(iterations), f"{sign}_iterations": iterations.sum()}
        if is_unrolled:
            counts |= {f"{sign}_remainders_{size}": np.count_nonzero(lengths & 3 == size) for size in (1, 2, 3)}
    return {name: int(count) for name, count in counts.items()}


def _count_gather_trips(call: Call) -> TripCounts:
    return {"neurons": len(call.records)} | _count_list_trips(call, [r.fields[0].values for r in call.records])


def _count_fused_trips(call: Call) -> TripCounts:
    shifts = [code - 1 for record in call.records if (code := record.fields[-1].values[0])]
    counts = {"activations": len(shifts), "scores": len(call.records) - len(shifts), "shifted_bits": sum(shifts)}
    return counts | _count_list_trips(call, [record.fields[1].values for record in call.records])


def _count_scatter_trips(call: Call) -> TripCounts:
    """Every input that can be non-zero is assumed to be."""
    assert call.input_magnitudes is not None
    records = zip(call.records, call.input_magnitudes.tolist(), strict=True)
    lengths = [(len(r.fields[1].values), len(r.fields[2].values)) for r, magnitude in records if magnitude]
    lengths = list(filter(any, lengths))
    return {"skipped": len(call.records) - len(lengths), "inputs": len(lengths)} | _count_list_trips(call, lengths)


def _count_packed_trips(call: Call) -> TripCounts:
    table: IntArray = np.array([record.fields[0].values for record in call.records])
    remaining_codes = table[..., None] >> np.array([0, 2, 4, 6])
    counts = {"neurons": len(table), "bytes": table.size, "loops": int(np.count_nonzero(table))}
    codes = np.bincount(remaining_codes[remaining_codes > 0] & 3, minlength=3).tolist()
    return counts | dict(zip(("zeros", "additions", "subtractions"), codes, strict=True))


def _count_product_trips(call: Call) -> TripCounts:
    """Without a multiplier, a product loops over the bits of its input, which are all assumed to be set."""
    assert call.input_magnitudes is not None
    neuron_count, bit_counts = len(call.records), np.frexp(call.input_magnitudes)[1]
    return {
        "neurons": neuron_count,
        "products": neuron_count * len(bit_counts),
        "loops": neuron_count * int(np.count_nonzero(bit_counts)),
        "input_bits": neuron_count * int(bit_counts.sum()),
        "shifted_bits": neuron_count * len(bit_counts) * call.function.settings["product_shift"],
    }


def _count_record_trips(call: Call) -> TripCounts:
    return {"records": len(call.records)}


def _count_run_trips(call: Call) -> TripCounts:
    run_count = int(call.arguments[2])
    return {"runs": run_count, "tables": len(call.records) - run_count}


_COUNTERS: dict[str, Callable[[Call], TripCounts]] = {
    "compute_features": _count_feature_trips,
    "compare_inputs": _count_record_trips,
    "look_up_tables": _count_record_trips,
    "count_tables": _count_run_trips,
    "load_biases": _count_bias_trips,
    "apply_activation": _count_requantize_trips,
    "store_scores": _count_requantize_trips,
    "accumulate_gather": _count_gather_trips,
    "run_layer_fused": _count_fused_trips,
    "accumulate_scatter": _count_scatter_trips,
    "accumulate_packed": _count_packed_trips,
    "accumulate_products": _count_product_trips,
}


def count_trips(call: Call) -> TripCounts:
    """Return the counts of `call`, the first of which is the call itself."""
    return {"calls": 1} | _COUNTERS[call.function.name](call)


def count_exclusive_trips(call: Call) -> list[IntArray]:
    """Return, for each group of `call.input_groups`, what each input adds to `count_trips` by being non-zero."""
    if call.input_groups is None or call.input_magnitudes is None:
        return []
    magnitudes, is_scatter = call.input_magnitudes, call.function.name == "accumulate_scatter"

    def count_increments(index: int) -> IntArray:
        single = replace(call, records=call.records[index : index + 1] if is_scatter else call.records)
        active, zero = (count_trips(replace(single, input_magnitudes=magnitudes[[index]] * n)) for n in (1, 0))
        return np.array([active[name] - zero[name] for name in active])

    groups = (np.flatnonzero(call.input_groups == group) for group in set(call.input_groups.tolist()) - {-1})
    return [np.array(list(map(count_increments, indices.tolist()))) for indices in groups if len(indices) > 1]


def count_argument_trips(call: Call) -> TripCounts:
    """Return the counts for the caller's instructions that pass the arguments of `call`."""
    return {
        "calls": 1,
        "arguments": len(call.arguments),
        "offsets": sum("+" in str(argument) for argument in call.arguments),
        "wide_constants": sum(isinstance(argument, int) and argument > 255 for argument in call.arguments),
        "stack_arguments": len(call.arguments[3:]),
    }
