"""Bounds on the flash, stack and instructions of straight-line code, which are linear in the counts of its operations.

benchmarks/calibrate_straight.py fits the coefficients in coefficients.json.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nomul.backends.c.calibration import get_calibration, sum_costs
from nomul.backends.c.program import Footprint, get_itemsize
from nomul.backends.c.straight.codegen import Task
from nomul.backends.c.straight.operations import Opcode, Operation
from nomul.backends.c.straight.registers import Allocation


def evaluate_cost_model(counts: Mapping[str, int], chip: str, compiler: str, register_dtype: str, resource: str) -> int:
    """Return the bound on "flash", "stack" or "instructions" of a function whose operations have `counts`."""
    model = get_calibration("straight/coefficients.json", chip)[f"{compiler} {register_dtype}"][resource]
    total = sum_costs(counts, model["coefficients"], model["default"])
    return math.ceil(float(total * model["factor"] + model["margin"]))


def _classify_constant(constant: int) -> str:
    if 0 <= constant < 256:
        return "tiny" if constant < 32 else "byte"
    return "short" if abs(constant) < 2048 else "long"


@dataclass(frozen=True, eq=False)
class StraightCode:
    """One generated function, which is a `SpecializedCode` for the chip of `task`."""

    task: Task
    allocation: Allocation

    @property
    def slot_bytes(self) -> int:
        return self.allocation.slot_count * get_itemsize(self.task.register_dtype)

    @cached_property
    def counts(self) -> Counter[str]:
        """The regressors of the cost models."""
        counts = Counter(name for operation in self.allocation.operations for name in self._classify(operation))
        # A function saves the registers that it uses beyond the caller-saved ones.
        register_count = self.allocation.register_count + self.task.has_scores
        counts.update({f"register {count}": 1 for count in range(4, register_count + 1)})
        counts.update({"function": 1, "frame": int(self.slot_bytes > 0), "large frame": int(self.slot_bytes > 60)})
        return counts

    def _classify(self, operation: Operation[str]) -> Iterator[str]:
        opcode, outputs, operands, _ = operation
        first, last = operands[0], operands[-1]
        match opcode:
            case Opcode.COPY:
                yield f"{_classify_constant(first)} constant" if isinstance(first, int) else "copy"
            case Opcode.ADD | Opcode.SUBTRACT:
                yield f"{_classify_constant(last)} offset" if isinstance(last, int) else str(opcode)
                yield from ["three operands"] * (outputs[0] != first)
            case Opcode.SHIFT_LEFT | Opcode.SHIFT_RIGHT:
                yield "byte shift" if last == 8 else "shift"
            case Opcode.MAX | Opcode.MIN | Opcode.CLAMP:
                is_saturation = opcode is Opcode.CLAMP and _is_unsigned_saturation(operands)
                yield "saturation" if is_saturation else "relu" if operands[1:] == (0,) else str(opcode)
            case Opcode.MATCH:
                yield from ("match", f"{_classify_constant(int(last))} constant")
            case Opcode.READ:
                yield f"read {self.task.source_dtype}"
            case Opcode.SPILL | Opcode.RELOAD:
                yield "slot"
                offset = int(first) * get_itemsize(self.task.register_dtype)
                yield from ["far slot"] * (offset > self.task.target.immediates.stack_reach)
            case Opcode.STORE_SUM:
                yield "far store" if int(first) >= self.task.read_reach else "store"
            case Opcode.STORE_SCORES:
                yield "score test"
                yield from ("far score" if int(first) + index >= 16 else "score" for index in range(len(operands) - 1))
            case Opcode.ARGMAX:
                candidate_count = len(operands) - 1 - (first != 0)
                yield "argmax" if len(outputs) > 1 else "last argmax"
                yield from ["candidate"] * candidate_count + ["comparison"] * math.comb(candidate_count, 2)
            case _:
                yield str(opcode)

    def _evaluate_model(self, chip: str, compiler: str, resource: str) -> int:
        return evaluate_cost_model(self.counts, chip, compiler, self.task.register_dtype, resource)

    def estimate_footprint(self, chip: str, compiler: str) -> Footprint:
        stack = self._evaluate_model(chip, compiler, "stack")
        return Footprint(self._evaluate_model(chip, compiler, "flash"), self.slot_bytes + stack)

    def bound_instructions(self, chip: str, compiler: str) -> int:
        return self._evaluate_model(chip, compiler, "instructions")


def _is_unsigned_saturation(operands: tuple[str | int, ...]) -> bool:
    maximum = operands[2]
    return operands[1] == 0 and isinstance(maximum, int) and maximum & (maximum + 1) == 0
