"""Common subexpression elimination: a two-term sum that several neurons contain is computed once."""

from typing import NamedTuple

import numpy as np

from nomul.ir import BoolArray, IntArray


class Subexpression(NamedTuple):
    """`values[first] + sign * values[second]`. Its own index follows those of the inputs and earlier subexpressions."""

    first: int
    second: int
    sign: int


def eliminate_common_subexpressions(signs: IntArray, is_eligible: BoolArray) -> tuple[list[Subexpression], IntArray]:
    """Greedily extract the most frequent pair of terms until no pair occurs twice.

    Args:
        signs: The coefficients -1, 0 and 1, (neurons, inputs).
        is_eligible: Whether each input may be part of a subexpression, (inputs,).

    Returns:
        The subexpressions, and the coefficients (neurons, inputs + subexpressions) that give the same sums.
    """
    neuron_count, value_count = signs.shape
    bits = np.pad(np.stack([signs.T > 0, signs.T < 0], axis=1), ((0, 0), (0, 0), (0, -neuron_count % 64)))
    # One bit for each neuron that adds a value and for each that subtracts it: (2, words, values).
    masks = np.ascontiguousarray(np.packbits(bits, axis=2)).view(np.uint64).transpose(1, 2, 0)
    masks = np.concatenate([masks, np.zeros((*masks.shape[:2], np.count_nonzero(signs) // 2), np.uint64)], axis=2)
    # Pair counts only decrease, so the last count of a value's most frequent pair remains an upper bound.
    count_bounds = np.zeros(masks.shape[2], np.int32)
    count_bounds[:value_count] = np.count_nonzero(signs, axis=0) * is_eligible
    is_eligible = np.concatenate([is_eligible, np.ones(masks.shape[2] - value_count, bool)])
    live_masks = np.ascontiguousarray(masks * is_eligible)
    # Ties go to the values with the fewest uses, whose pair invalidates the fewest other pairs.
    use_counts, scale = count_bounds.copy(), np.int32(neuron_count + 1)
    subexpressions: list[Subexpression] = []
    while count_bounds[first := int((count_bounds[:value_count] * scale - use_counts[:value_count]).argmax())] >= 2:
        first_mask = live_masks[:, :, first : first + 1]
        overlaps = np.bitwise_count(np.array([first_mask, first_mask[::-1]]) & live_masks[:, :, :value_count])
        pair_counts = overlaps.reshape(2, -1, value_count).sum(axis=1, dtype=np.int16)
        pair_counts[:, first] = 0
        is_negated, second = divmod(int((pair_counts * scale - use_counts[:value_count]).argmax()), value_count)
        if pair_counts[is_negated, second] < count_bounds[first]:
            count_bounds[first] = pair_counts[is_negated, second]
            continue
        sign = -1 if is_negated else 1
        live_masks[:, :, value_count] = pair_mask = live_masks[:, :, first] & live_masks[::sign, :, second]
        live_masks[:, :, first] ^= pair_mask
        live_masks[::sign, :, second] ^= pair_mask
        count_bounds[value_count] = use_counts[value_count] = count_bounds[first]
        use_counts[[first, second]] -= use_counts[value_count]
        subexpressions.append(Subexpression(first, second, sign))
        value_count += 1
    masks = np.ascontiguousarray(np.where(is_eligible, live_masks, masks)[:, :, :value_count].transpose(2, 0, 1))
    planes = np.unpackbits(masks.view(np.uint8), axis=2)[:, :, :neuron_count].astype(np.int8).transpose(1, 2, 0)
    return subexpressions, planes[0] - planes[1]
