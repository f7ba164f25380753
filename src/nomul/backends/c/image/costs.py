"""Upper bounds on the costs of the image functions, which are linear in counts of their operations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from nomul.backends.c.calibration import get_calibration, sum_costs
from nomul.backends.c.program import TableRecord

type Counts = Mapping[str, float]

_RARE_VARIANT_FACTOR = 1.4


class FunctionCosts(NamedTuple):
    """`flash` includes the function's table, and `instructions` all its calls in one prediction."""

    flash: int
    stack: int
    instructions: int


class ImageFunction(ABC):
    """One generated function, which is specialized for its layer.

    Attributes:
        kind: The name of its macro in the templates, and of its entry in coefficients.json.
        stem: Its C name, without the model's prefix and the layer's number.
    """

    kind: ClassVar[str]
    stem: ClassVar[str]

    @property
    def records(self) -> Sequence[TableRecord]:
        """The function's own table."""
        return ()

    @property
    def is_rare_variant(self) -> bool:
        """Whether the calibration has too few samples like this function for a tight bound."""
        return False

    @abstractmethod
    def count_code(self) -> Counts:
        """Return the regressors of the code's size."""

    @abstractmethod
    def count_work(self) -> Counts:
        """Return the regressors of the instructions of all calls in one prediction."""

    @cached_property
    def table_bytes(self) -> int:
        return sum(field.byte_count for record in self.records for field in record.fields)

    @cached_property
    def _cached_costs(self) -> dict[tuple[str, str], FunctionCosts]:
        return {}

    def estimate_costs(self, chip: str, compiler: str) -> FunctionCosts:
        """Return upper bounds: on flash and stack at -O2 and -Os, and on instructions, or AVR's cycles, at -O2."""
        if (chip, compiler) not in self._cached_costs:
            model = get_calibration("image/coefficients.json", chip)[compiler][self.kind]
            factor = _RARE_VARIANT_FACTOR if self.is_rare_variant else 1
            flash = math.ceil(factor * sum_costs(self.count_code(), model["flash"])) + self.table_bytes
            instructions = math.ceil(factor * sum_costs(self.count_work(), model["instructions"]))
            self._cached_costs[chip, compiler] = FunctionCosts(flash, model["stack"], instructions)
        return self._cached_costs[chip, compiler]
