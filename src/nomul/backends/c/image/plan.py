"""Combines the convolutions with the dense layers, into the candidates that kernel selection chooses from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from nomul.backends.c.image.accumulation import Accumulation
from nomul.backends.c.image.costs import ImageFunction
from nomul.backends.c.image.driver import ImageDriver, ImageStart
from nomul.backends.c.image.lowering import ImageOperands
from nomul.backends.c.kernel_mixes import find_pareto_front
from nomul.backends.c.lowering import KernelOperands
from nomul.backends.c.program import Call, Footprint, Program, TableRecord, count_address_bytes, get_itemsize
from nomul.backends.c.registry import KERNELS
from nomul.targets import DEFAULT_MCU

# What one call of an image function adds to NAME_predict, at most.
_CALL_BYTES, _CALL_INSTRUCTIONS = 14, 8
# On instructions, for shapes outside the calibration's sample.
_MARGIN = 1.02


@dataclass(frozen=True, eq=False)
class ImagePlan:
    """The `ImageCode` of one program.

    Attributes:
        accumulations: The chosen one of each convolution.
        dense_call_count: The length of the program's `calls`.
        row_call_indices: For each call of the driver, the index of the program's call that follows it.
        holds_activations: The dense layers' activations replace the line buffers.
        feature_map_bytes: The size of the dense layers' input array, if it is not in `NAME_image_t`.
    """

    driver: ImageDriver
    start: ImageStart
    accumulations: tuple[Accumulation, ...]
    dense_call_count: int
    row_call_indices: tuple[int, ...]
    holds_activations: bool
    feature_map_bytes: int

    @cached_property
    def layer_functions(self) -> list[list[ImageFunction]]:
        """The functions of each convolution. Those of the first include the packing of pixels."""
        operands, layers = self.driver.operands, list[list[ImageFunction]]()
        for accumulation, convolution in zip(self.accumulations, operands.convolutions, strict=True):
            layers.append([accumulation, *filter(None, [convolution.pooling]), convolution.requantization])
        return [[operands.packing, *layers[0]], *layers[1:]]

    @cached_property
    def functions(self) -> list[ImageFunction]:
        return [*(function for functions in self.layer_functions for function in functions), self.start, self.driver]

    @property
    def records(self) -> list[TableRecord]:
        return [record for function in self.functions for record in function.records]

    @property
    def frame_bytes(self) -> int:
        return self.driver.state_bytes + self.feature_map_bytes

    @cached_property
    def instructions(self) -> int:
        return self.bound_instructions(DEFAULT_MCU, "gcc")

    @cached_property
    def _address_bytes(self) -> int:
        return count_address_bytes(self.frame_bytes, self.dense_call_count + self.driver.call_count + 1)

    def estimate_footprint(self, chip: str, compiler: str) -> Footprint:
        *callees, driver = costs = [function.estimate_costs(chip, compiler) for function in self.functions]
        flash = sum(cost.flash for cost in costs) + _CALL_BYTES * (self.driver.call_count + 1) + self._address_bytes
        # Counting both accumulations keeps a few bytes of stack from deciding between them.
        choices = self.driver.operands.convolutions[0].accumulations
        callees += [choice.estimate_costs(chip, compiler) for choice in choices]
        return Footprint(flash, driver.stack + max(cost.stack for cost in callees))

    def bound_instructions(self, chip: str, compiler: str) -> int:
        total = sum(function.estimate_costs(chip, compiler).instructions for function in self.functions)
        return round(_MARGIN * total) + _CALL_INSTRUCTIONS * (self.driver.call_count + 1) + self._address_bytes // 2

    def estimate_layer_costs(self, chip: str) -> list[dict[str, float]]:
        layers = [[function.estimate_costs(chip, "gcc") for function in layer] for layer in self.layer_functions]
        return [
            {"flash": sum(cost.flash for cost in costs), "instructions": sum(cost.instructions for cost in costs)}
            for costs in layers
        ]


class _RowWiseLayer(NamedTuple):
    calls: tuple[Call, ...]
    row_call_indices: tuple[int, ...]


def combine_with_image_plans(
    operands: ImageOperands, first_layer: KernelOperands, dense_programs: list[Program], chip: str
) -> Iterator[Program]:
    """Yield each of `dense_programs` after each plan. `first_layer` is the dense layer that reads the last image."""
    itemsize, (row_count, row_size) = get_itemsize(first_layer.types.activation), operands.dense_inputs.shape
    has_byte_outputs, start = first_layer.types.activation == "uint8", ImageStart(len(operands.convolutions))
    drivers = [ImageDriver(operands, is_row_wise, has_byte_outputs) for is_row_wise in (False, True)]
    lower_rows = cache(lambda kernel_name: _lower_by_rows(kernel_name, first_layer, row_size))
    variants: list[tuple[Program, ImageDriver, tuple[int, ...]]] = [(p, drivers[0], (0,)) for p in dense_programs]
    for program in dense_programs if row_count > 1 else ():
        if program.calls[0].function == first_layer.bias_call.function:
            layer, (first_count, *other_counts) = lower_rows(program.kernels[0]), program.layer_call_counts
            calls, call_counts = (*layer.calls, *program.calls[first_count:]), (len(layer.calls), *other_counts)
            row_wise_program = program._replace(calls=calls, layer_call_counts=call_counts)
            variants.append((row_wise_program, drivers[1], layer.row_call_indices))
    for (program, driver, indices), mix in product(variants, _find_pareto_mixes(operands, chip)):
        holds_activations = has_byte_outputs and 0 < program.activation_count <= driver.output_byte_offset
        feature_map_bytes = 0 if has_byte_outputs else itemsize * operands.dense_inputs.size // driver.call_count
        plan = ImagePlan(driver, start, mix, len(program.calls), indices, holds_activations, feature_map_bytes)
        yield program._replace(image=plan, activation_count=0 if holds_activations else program.activation_count)


def _lower_by_rows(kernel_name: str, layer: KernelOperands, row_size: int) -> _RowWiseLayer:
    """Return the calls that add each row's terms to the accumulators, for a kernel that has a call for the biases."""
    calls, indices = [layer.bias_call], []
    for start in range(0, layer.input_count, row_size):
        indices.append(len(calls))
        row = slice(start, start + row_size)
        row_operands = layer._replace(
            weight_matrix=layer.weight_matrix[:, row], input_magnitudes=layer.input_magnitudes[row]
        )
        calls += KERNELS[kernel_name].lower_layer(row_operands)[1:-1]
    return _RowWiseLayer((*calls, layer.requantize_call), tuple(indices))


def _find_pareto_mixes(operands: ImageOperands, chip: str) -> list[tuple[Accumulation, ...]]:
    """Return the choices of accumulations that no other beats in both flash and instructions."""
    front: list[tuple[int, int, tuple[Accumulation, ...]]] = [(0, 0, ())]
    for convolution in operands.convolutions:
        choices = [(choice, choice.estimate_costs(chip, "gcc")) for choice in convolution.accumulations]
        mixes = [
            (flash + costs.flash, instructions + costs.instructions, (*mix, choice))
            for (flash, instructions, mix), (choice, costs) in product(front, choices)
        ]
        front = find_pareto_front(sorted(mixes, key=lambda mix: mix[:2]))
    return [mix for *_, mix in front]
