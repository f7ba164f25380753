"""The algorithms that compute a layer. Each defines its table layout and estimates its instruction count."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from nomul.backends.c.lowering import KernelOperands
from nomul.backends.c.program import Call, FunctionSpec, TableField, TableRecord, format_pointer, get_itemsize
from nomul.ir import Encoding, IntArray

type _IndexLists = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Kernel(ABC):
    """One algorithm for a layer. To add one, register it in registry.py and write its macro in routines.c.j2.

    Attributes:
        is_fused: It writes `operands.destination` without an accumulator array, and computes every layer or none.
        is_constant_time: Its instruction count does not depend on the input.
        is_selectable: `--kernel` accepts it.
        is_budget_candidate: Training may assume it when it estimates a network's size.
    """

    is_unrolled: bool = False
    is_fused = False
    is_constant_time = False
    is_selectable = True
    is_budget_candidate = True

    def supports_layer(self, operands: KernelOperands) -> bool:
        """Return whether `lower_layer` accepts `operands`."""
        return not (operands.multiplies or operands.truth_tables)

    @abstractmethod
    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        """Return the calls that compute the layer, from its bias to its requantization."""

    def lower_layers(
        self, layers: list[KernelOperands], encoding: Encoding | None, has_argmax: bool, max_flash: float
    ) -> Call | None:
        """Return one call from the source of `layers` to the scores, or None if the kernel has none for them.

        With `encoding`, the call reads the input and computes the features. Code that is certain to exceed
        `max_flash` need not be generated.
        """
        return None

    def _estimate_loop_instructions(self, index_lists: list[_IndexLists], term_instructions: int) -> float:
        lengths = np.array([len(indices) for pair in index_lists if any(pair) for indices in pair])
        overheads = 2 * (lengths // 4) + lengths % 2 + lengths // 2 % 2 + 6 if self.is_unrolled else 2 * lengths + 2
        return float((term_instructions * lengths + overheads).sum())


def _build_index_lists(matrix: IntArray, scale: int = 1) -> list[_IndexLists]:
    """Return each row's column indices, times `scale`, to add and to subtract. A weight of 2 or 3 repeats its index."""
    indices, rows = scale * np.arange(matrix.shape[1]), zip(np.maximum(matrix, 0), np.maximum(-matrix, 0), strict=True)
    return [(indices.repeat(positive).tolist(), indices.repeat(negative).tolist()) for positive, negative in rows]


def _split_columns(matrix: IntArray, max_width: int) -> list[slice]:
    """Return the non-zero blocks of at most `max_width` columns in which each row's term count fits a byte."""
    blocks = [slice(0, 0)]
    while (start := blocks[-1].stop) < matrix.shape[1]:
        term_counts = np.abs(matrix[:, start : start + max_width]).cumsum(axis=1).max(axis=0)
        blocks.append(slice(start, start + int((term_counts < 255).sum())))
    return [block for block in blocks[1:] if matrix[:, block].any()]


def _build_byte_record(*byte_lists: list[int]) -> TableRecord:
    return TableRecord([TableField("uint8", values) for values in byte_lists])


def _attach_input_ranges(call: Call, operands: KernelOperands, columns: slice) -> Call:
    """Return `call`, whose time depends on its inputs, with what is known about those in `columns`."""
    groups = None if operands.input_groups is None else operands.input_groups[columns]
    return replace(call, input_magnitudes=operands.input_magnitudes[columns], input_groups=groups)


class GatherKernel(Kernel):
    """Stores, for each neuron, the indices of the inputs to add and to subtract."""

    is_constant_time = True

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        function, calls = FunctionSpec.create("accumulate_gather", is_unrolled=self.is_unrolled), []
        for block in _split_columns(operands.weight_matrix, 256):
            records, instructions = self._lower_neurons(operands.weight_matrix[:, block], operands.types.activation)
            arguments = format_pointer(operands.source, block.start), "accumulators", len(records)
            calls.append(Call(function, arguments, records, instructions + 7 * len(records) + 8, operands.title))
        return [operands.bias_call, *calls, operands.requantize_call]

    def _lower_neurons(self, matrix: IntArray, activation_dtype: str) -> tuple[list[TableRecord], float]:
        """Return a record for each row of `matrix`, and the instruction count of all inner loops."""
        index_lists = _build_index_lists(matrix)
        records = [_build_byte_record(list(map(len, pair)), *pair) for pair in index_lists]
        return records, self._estimate_loop_instructions(index_lists, 3 + min(2, get_itemsize(activation_dtype)))


class FusedKernel(GatherKernel):
    """Adds the bias, the shift and the clamp to the gather loop, so that one function computes every layer."""

    is_fused, is_constant_time = True, False

    def supports_layer(self, operands: KernelOperands) -> bool:
        fits_bytes = operands.input_count <= 256 and np.abs(operands.weight_matrix).sum(axis=1).max() < 256
        return bool(super().supports_layer(operands) and operands.shared_clamp and fits_bytes)

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        term_records, instructions = self._lower_neurons(operands.weight_matrix, operands.types.activation)
        records = []
        for bias, terms, shift in zip(operands.bias_values, term_records, operands.shifts, strict=True):
            shift_field = TableField("uint8", [0 if operands.is_last else shift + 1])
            records.append(TableRecord([TableField(operands.types.accumulator, [bias]), *terms.fields, shift_field]))
        constants = {"clamp": operands.shared_clamp}
        function = FunctionSpec.create("run_layer_fused", constants, is_unrolled=self.is_unrolled)
        arguments = operands.source, operands.destination, len(records)
        call = Call(function, arguments, records, instructions + 17 * len(records) + 8, operands.title)
        return [call, operands.requantize_call] if operands.is_last else [call]


class ScatterKernel(Kernel):
    """Stores, for each input, the byte offsets of the accumulators that it updates. An input of 0 is skipped."""

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        function, calls = FunctionSpec.create("accumulate_scatter", is_unrolled=self.is_unrolled), []
        transposed, itemsize = operands.weight_matrix.T, get_itemsize(operands.types.accumulator)
        for block in _split_columns(transposed, 256 // itemsize):
            first, last = np.flatnonzero(transposed[:, block].any(axis=1))[[0, -1]]
            offset_lists, records = _build_index_lists(transposed[first : last + 1, block], itemsize), []
            for added, subtracted in offset_lists:
                counts = [1 + len(added) + len(subtracted), len(added)] if added or subtracted else [0]
                records.append(_build_byte_record(counts, added, subtracted))
            instructions = self._estimate_loop_instructions(offset_lists, 5) + 2 * len(records)
            instructions = operands.activation_density * instructions + 7 * len(records) + 8
            pointers = format_pointer(operands.source, first), format_pointer("accumulators", block.start)
            call = Call(function, (*pointers, len(records)), records, instructions, operands.title)
            calls.append(_attach_input_ranges(call, operands, slice(first, last + 1)))
        return [operands.bias_call, *calls, operands.requantize_call]


class PackedKernel(Kernel):
    """Stores two bits for every ternary weight, zeros included, which is the smallest table for a dense matrix."""

    # Its size ignores sparsity, so a budget would favor a dense network that is several times slower.
    is_budget_candidate = False

    def supports_layer(self, operands: KernelOperands) -> bool:
        return super().supports_layer(operands) and operands.weight_dtype == "ternary"

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        codes = np.pad(operands.weight_matrix % 3, ((0, 0), (0, -operands.input_count % 4)))
        records = list(map(_build_byte_record, (codes.reshape(len(codes), -1, 4) << [0, 2, 4, 6]).sum(axis=2).tolist()))
        arguments = operands.source, "accumulators", len(records), codes.shape[1] // 4
        instructions = 8.5 * codes.size + 8 * len(records)
        call = Call(FunctionSpec.create("accumulate_packed"), arguments, records, instructions, operands.title)
        return [operands.bias_call, call, operands.requantize_call]


class MultiplyKernel(Kernel):
    """Multiplies every 8-bit or 16-bit weight by its input."""

    is_selectable = False

    def supports_layer(self, operands: KernelOperands) -> bool:
        return operands.multiplies and not operands.truth_tables

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        records = [TableRecord([TableField(operands.weight_dtype, row)]) for row in operands.weight_matrix.tolist()]
        constants = {"product_shift": operands.product_shift, "multiplies": True}
        function = FunctionSpec.create("accumulate_products", constants, weight_dtype=operands.weight_dtype)
        arguments = operands.source, "accumulators", len(records), operands.input_count
        call = Call(function, arguments, records, 55 * operands.weight_matrix.size, operands.title)
        return [operands.bias_call, _attach_input_ranges(call, operands, slice(None)), operands.requantize_call]


class TruthTableKernel(Kernel):
    """Looks up each truth table that the layer reads, and adds its weight if it gives 1."""

    is_constant_time, is_selectable = True, False

    def supports_layer(self, operands: KernelOperands) -> bool:
        return bool(operands.truth_tables)

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        assert operands.truth_tables
        return [operands.bias_call, *operands.truth_tables.count_calls, operands.requantize_call]
