"""Builds calls of straight-line code: one for a layer, or one for all dense layers."""

from collections.abc import Sequence

import numpy as np

from nomul.backends.c.kernels import Kernel
from nomul.backends.c.lowering import KernelOperands
from nomul.backends.c.program import Call, FunctionSpec
from nomul.backends.c.straight.codegen import Strategy, Task, generate_operations
from nomul.backends.c.straight.costs import StraightCode, evaluate_cost_model
from nomul.backends.c.straight.operations import Opcode
from nomul.backends.c.straight.registers import allocate_registers
from nomul.ir import Encoding

# Compilers take seconds for this many terms, and the code is about 50 KB.
_MAX_TERM_COUNT = 12_000
# In larger code the other strategies save too little to be worth their time.
_MAX_SEARCHED_TERM_COUNT = 1500
# Every chip but AVR addresses this many words of its stack frame directly.
_MAX_SLOT_COUNT = 240


class StraightKernel(Kernel):
    """Has one instruction for each term and no table. It needs `operands.target`."""

    is_constant_time = True
    # It is the fastest and the largest, so only a limit on instructions makes it worth its flash.
    is_budget_candidate = False

    def supports_layer(self, operands: KernelOperands) -> bool:
        is_small = _count_terms([operands]) <= _MAX_TERM_COUNT
        return bool(operands.target and super().supports_layer(operands) and is_small)

    def lower_layer(self, operands: KernelOperands) -> list[Call]:
        code = _generate_code(_create_task([operands], None, has_scores=False, has_argmax=False))
        return [_build_call(code, (operands.source, "accumulators"), operands.title), operands.requantize_call]

    def lower_layers(
        self, layers: list[KernelOperands], encoding: Encoding | None, has_argmax: bool, max_flash: float
    ) -> Call | None:
        has_table = any(operands.requantize_call.function.settings["table"] for operands in layers)
        if has_table or not all(map(self.supports_layer, layers)) or _count_terms(layers) > _MAX_TERM_COUNT:
            return None
        task = _create_task(layers, encoding, has_scores=True, has_argmax=has_argmax)
        if _estimate_min_flash(task) > max_flash:
            return None
        code = _generate_code(task)
        call = _build_call(code, ("input" if encoding else layers[0].source, "scores"), "All dense layers")
        return call if code.allocation.slot_count <= _MAX_SLOT_COUNT else None


def _count_terms(layers: Sequence[KernelOperands]) -> int:
    return sum(int(np.abs(operands.weight_matrix).sum()) for operands in layers)


def _estimate_min_flash(task: Task) -> int:
    """Return a lower bound on the estimated flash with gcc. Each operation adds at most two inputs to a sum."""
    pair_counts = np.concatenate([(np.count_nonzero(layer.weight_matrix, axis=1) + 1) // 2 for layer in task.layers])
    count, platform = int(np.maximum(pair_counts - 1, 0).sum()), (task.target.name, "gcc", task.register_dtype)
    return min(evaluate_cost_model({opcode: count}, *platform, "flash") for opcode in (Opcode.ADD, Opcode.SUBTRACT))


def _build_call(code: StraightCode, arguments: tuple[str, ...], title: str) -> Call:
    function = FunctionSpec.create("run_layers" if code.task.has_scores else "accumulate_straight", {"code": code})
    # A clamp takes two instructions on average, and the other operations about one.
    instructions = len(code.allocation.operations) + 2 * sum(len(o.shifts) for o in code.task.layers) + 8
    return Call(function, arguments, [], instructions, title, code)


def _create_task(layers: list[KernelOperands], encoding: Encoding | None, has_scores: bool, has_argmax: bool) -> Task:
    target, types = layers[0].target, layers[0].types
    assert target
    # The sum of a pair of inputs must fit too.
    has_narrow_values = types.accumulator == "int16" and max(int(o.input_magnitudes.max()) for o in layers) < 2**14
    if encoding:
        widths = encoding.feature_table.stop - encoding.feature_table.start
        has_narrow_values &= types.input in ("uint8", "int8", "int16") and bool(widths.max() < 2**15)
    register_dtype, register_count = "int32", target.register_count
    if target.architecture == "avr":
        register_dtype, register_count = ("int16", register_count) if has_narrow_values else ("int32", 5)
    return Task(layers, encoding, has_scores, has_argmax, target, register_dtype, register_count)


def _enumerate_strategies(task: Task) -> list[Strategy]:
    """Return strategies with few and with many registers for sums, and one in which the inputs stay in registers."""
    strategies = []
    is_searched = _count_terms(task.layers) <= _MAX_SEARCHED_TERM_COUNT
    for interleaves in (False, True) if task.can_interleave_scores and is_searched else (False,):
        # The first layer needs the source pointer, and the last hidden layer may share its registers with the scores.
        counts = np.full(len(task.layers), task.register_count)
        counts[0] -= 1
        counts[-2:-1] -= task.layers[-1].neuron_count * interleaves
        input_counts = np.array([operands.weight_matrix.any(axis=0).sum() for operands in task.layers])
        spare_counts = [2, 1, 3, np.where(input_counts + 1 < counts, input_counts + 1, 2)] if is_searched else [2]
        strategies += [Strategy(tuple(np.maximum(counts - spare, 1).tolist()), interleaves) for spare in spare_counts]
    return list(dict.fromkeys(strategies))


def _generate_code(task: Task) -> StraightCode:
    allocations = (
        allocate_registers(generate_operations(task, strategy), task.register_count, task.read_reach)
        for strategy in _enumerate_strategies(task)
    )
    return StraightCode(task, min(allocations, key=lambda allocation: len(allocation.operations)))
