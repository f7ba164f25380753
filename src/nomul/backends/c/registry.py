"""The one list of C kernels."""

from nomul.backends.c.kernels import (
    FusedKernel,
    GatherKernel,
    Kernel,
    MultiplyKernel,
    PackedKernel,
    ScatterKernel,
    TruthTableKernel,
)
from nomul.backends.c.straight.kernel import StraightKernel

KERNELS: dict[str, Kernel] = {
    "fused": FusedKernel(),
    "fused-unrolled": FusedKernel(is_unrolled=True),
    "gather": GatherKernel(),
    "gather-unrolled": GatherKernel(is_unrolled=True),
    "scatter": ScatterKernel(),
    "scatter-unrolled": ScatterKernel(is_unrolled=True),
    "packed": PackedKernel(),
    "straight": StraightKernel(),
    "multiply": MultiplyKernel(),
    "truth-tables": TruthTableKernel(),
}

SELECTABLE_KERNEL_NAMES = tuple(name for name, kernel in KERNELS.items() if kernel.is_selectable)
"""The values of `--kernel`."""
