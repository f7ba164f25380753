"""The exact search for a truth table's best entries and best change of one input, under a quadratic loss.

An entry is a real number from -1/2 to 1/2. A row's gradient and Hessian are the two parts of a complex number, so that
one addition accumulates both.
"""

from typing import NamedTuple

import numpy as np

from nomul.simd.jit import Array, allocation_free_kernel, inline_kernel

_ZERO, _HALF, _ONE, _EPSILON = map(np.float32, (0, 0.5, 1, 1e-20))


class Features(NamedTuple):
    """Each array is (features,). A feature is 1 where the level of its group exceeds its rank.

    Attributes:
        costs: The LUTs of its comparator.
        use_counts: The number of table inputs that read it.
    """

    groups: Array
    ranks: Array
    costs: Array
    use_counts: Array


class Batch(NamedTuple):
    """Weighted rows, for one score.

    Attributes:
        levels: (groups, rows).
        top_features: For each row, from its index in `row_starts`, the highest feature of each group that is 1.
        margins: The score in regression, and otherwise the class's log-odds. Refitting updates them.
    """

    levels: Array
    row_starts: Array
    top_features: Array
    margins: Array
    targets: Array
    weights: Array


class Step(NamedTuple):
    """The parameters of one pass.

    Attributes:
        scale: The change of a margin for an entry's whole range.
        softness: With 1, an entry is a real number. With 0, it is -1/2 or 1/2.
        ridge: The Hessian that is added at each address.
        lut_price: The loss that a LUT is worth. The inputs that read a comparator share its price.
    """

    scale: np.float32
    softness: np.float32
    ridge: np.float32
    lut_price: np.float32
    is_classification: bool
    rewires: bool


class Buffers(NamedTuple):
    addresses: Array
    derivatives: Array
    totals: Array
    histogram: Array
    gradients: Array
    hessians: Array
    losses: Array


def allocate_buffers(row_count: int, address_count: int, feature_count: int) -> Buffers:
    shape = address_count, feature_count
    complex_arrays = (np.empty(size, np.complex64) for size in (row_count, address_count, shape))
    real_arrays = (np.empty(size, np.float32) for size in (shape, shape, feature_count))
    return Buffers(np.empty(row_count, np.uint8), *complex_arrays, *real_arrays)


@inline_kernel
def _compute_addresses(levels: Array, features: Features, inputs: Array, addresses: Array) -> None:
    addresses[:] = 0
    for index in range(len(inputs)):
        column, rank, bit = levels[features.groups[inputs[index]]], features.ranks[inputs[index]], np.uint8(1 << index)
        for row in range(len(addresses)):
            addresses[row] |= bit if column[row] > rank else np.uint8(0)


@allocation_free_kernel
def sum_entries(
    levels: Array, features: Features, wiring: Array, entries: Array, addresses: Array, sums: Array
) -> None:
    """Set `sums`, (rows,), to the sum of the tables' outputs. `addresses` is a buffer of that shape."""
    sums[:] = 0
    for table in range(len(wiring)):
        _compute_addresses(levels, features, wiring[table], addresses)
        table_entries = entries[table]
        for row in range(len(sums)):
            sums[row] += table_entries[addresses[row]]


@allocation_free_kernel
def index_rows(row_levels: Array, group_starts: Array, levels: Array, row_starts: Array, top_features: Array) -> None:
    """Fill those fields of a `Batch`, from `row_levels` of shape (rows, groups). `top_features` has a spare element."""
    count = row_starts[0] = 0
    for row in range(len(row_levels)):
        for group in range(row_levels.shape[1]):
            level = levels[group, row] = row_levels[row, group]
            top_features[count] = group_starts[group] + level - 1
            count += level > 0
        row_starts[row + 1] = count


@inline_kernel
def _solve_entry(gradient: np.float32, hessian: np.float32, step: Step) -> tuple[np.float32, np.float32]:
    """Return the entry with the lowest loss, and that loss."""
    curvature = (max(hessian, _ZERO) + step.ridge) * step.softness + _EPSILON
    entry = min(_HALF, max(-_HALF, -gradient / curvature))
    return entry, entry * (gradient + _HALF * curvature * entry)


@inline_kernel
def _remove_table(batch: Batch, entries: Array, step: Step, buffers: Buffers) -> None:
    """Subtract a table from the margins, and set the derivatives of the loss with respect to its output."""
    buffers.totals[:] = 0
    for row in range(len(batch.margins)):
        address, prediction = buffers.addresses[row], batch.margins[row]
        weight = hessian = batch.weights[row] * step.scale
        if step.is_classification:
            prediction = _ONE / (_ONE + np.exp(-prediction))
            hessian *= prediction * (_ONE - prediction)
        hessian *= step.scale
        gradient = (prediction - batch.targets[row]) * weight - hessian * entries[address]
        buffers.derivatives[row] = derivatives = np.complex64(complex(gradient, hessian))
        buffers.totals[address] += derivatives
        batch.margins[row] -= step.scale * entries[address]


@inline_kernel
def _sum_derivatives(batch: Batch, features: Features, buffers: Buffers) -> None:
    """For each address and each feature, sum the derivatives of the rows in which that feature is 1."""
    histogram, top_features = buffers.histogram, batch.top_features
    histogram[:] = 0
    for row in range(len(batch.margins)):
        bins, derivatives = histogram[buffers.addresses[row]], buffers.derivatives[row]
        for index in range(batch.row_starts[row], batch.row_starts[row + 1]):
            bins[top_features[index]] += derivatives
    for address in range(len(histogram)):
        total = np.complex64(0)
        for feature in range(len(features.ranks) - 1, -1, -1):
            total += histogram[address, feature]
            buffers.gradients[address, feature], buffers.hessians[address, feature] = total.real, total.imag
            total = total if features.ranks[feature] else np.complex64(0)


@inline_kernel
def _compute_replacement_losses(bit: int, step: Step, buffers: Buffers) -> None:
    """Set the loss that the table would have with each feature as the address bit `bit`."""
    losses = buffers.losses
    losses[:] = 0
    for low in range(len(buffers.totals)):
        total = buffers.totals[low] + buffers.totals[low | bit]
        if low & bit or total == 0:
            continue
        low_gradients, high_gradients = buffers.gradients[low], buffers.gradients[low | bit]
        low_hessians, high_hessians = buffers.hessians[low], buffers.hessians[low | bit]
        for feature in range(len(losses)):
            gradient = low_gradients[feature] + high_gradients[feature]
            hessian = low_hessians[feature] + high_hessians[feature]
            zero_loss = _solve_entry(total.real - gradient, total.imag - hessian, step)[1]
            losses[feature] += zero_loss + _solve_entry(gradient, hessian, step)[1]


@inline_kernel
def _replace_input(inputs: Array, features: Features, step: Step, buffers: Buffers) -> None:
    """Replace the one of `inputs` that lowers the loss most, if any does, and update `buffers.totals`."""
    costs, use_counts, losses = features.costs, features.use_counts, buffers.losses
    best_change, best_index, best_feature = 0.0, -1, 0
    for index in range(len(inputs)):
        _compute_replacement_losses(1 << index, step, buffers)
        current = inputs[index]
        current_loss = losses[current] + step.lut_price * costs[current] / use_counts[current]
        for feature in range(len(losses)):
            change = losses[feature] + step.lut_price * costs[feature] / (use_counts[feature] + 1) - current_loss
            if change < best_change and feature != current:
                best_change, best_index, best_feature = change, index, feature
    if best_index < 0:
        return
    use_counts[inputs[best_index]] -= 1
    use_counts[best_feature] += 1
    inputs[best_index], bit, totals = best_feature, 1 << best_index, buffers.totals
    gradients, hessians = buffers.gradients[:, best_feature], buffers.hessians[:, best_feature]
    for low in range(len(totals)):
        if not low & bit:
            high = low | bit
            total = totals[low] + totals[high]
            totals[high] = complex(gradients[low] + gradients[high], hessians[low] + hessians[high])
            totals[low] = total - totals[high]


@allocation_free_kernel
def refit_tables(batch: Batch, features: Features, wiring: Array, entries: Array, step: Step, buffers: Buffers) -> None:
    """Refit each table of one score in turn. `wiring` is (tables, fan_in), and `entries` is (tables, addresses)."""
    addresses = buffers.addresses
    for table in range(len(wiring)):
        inputs, table_entries = wiring[table], entries[table]
        _compute_addresses(batch.levels, features, inputs, addresses)
        _remove_table(batch, table_entries, step, buffers)
        if step.rewires:
            _sum_derivatives(batch, features, buffers)
            _replace_input(inputs, features, step, buffers)
            _compute_addresses(batch.levels, features, inputs, addresses)
        for address in range(len(table_entries)):
            total = buffers.totals[address]
            table_entries[address] = _solve_entry(total.real, total.imag, step)[0]
        for row in range(len(addresses)):
            batch.margins[row] += step.scale * table_entries[addresses[row]]
