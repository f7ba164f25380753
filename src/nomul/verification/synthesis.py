"""The checks of `verify --synth`: cell counts and clock rates, for exported Verilog whose module is named `model`."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import msgspec

from nomul.cost.synthesis import count_logic_cells, count_resources, parse_utilization, run_yosys, sum_matching_cells
from nomul.errors import CheckFailedError
from nomul.targets import FPGA_RESOURCE_LABELS, FPGA_TARGETS, FpgaTarget
from nomul.util.tools import read_json_file, require_executable, run_tool
from nomul.verification.harness import write_harness
from nomul.verification.results import RunResult

_NEXTPNR_FLAGS = "--json board.json --report timing.json --freq 24 --timing-allow-fail --seed 1 -q"
# Placement and routing can also fail slightly below a device's capacity.
_CONGESTION_ERROR = re.compile(r"^ERROR: (.*(?:plac|rout|expand region).*)", re.MULTILINE | re.IGNORECASE)
_PLACE_AND_ROUTE_SECONDS = 900


class _ClockTiming(msgspec.Struct):
    achieved: Annotated[float, msgspec.Meta(gt=0)]


class _NextpnrReport(msgspec.Struct):
    fmax: Annotated[dict[str, _ClockTiming], msgspec.Meta(min_length=1)]


class CapacityError(Exception):
    """The design does not fit the device. The message names the resource."""


def count_cells(directory: Path, chips: Sequence[str]) -> dict[str, float]:
    """Count the multipliers and latches in the source, and the resources on each of `chips`."""
    rtl_cells = run_yosys(directory, "hierarchy -top model; proc; opt_expr; opt_clean")
    patterns = {"multiplies": r"\$(mul|div|mod|pow).*", "latches": r"\$.*latch.*"}
    metrics: dict[str, float] = {name: sum_matching_cells(rtl_cells, pattern) for name, pattern in patterns.items()}
    with ThreadPoolExecutor() as pool:
        for chip, resources in zip(chips, pool.map(lambda chip: count_resources(directory, chip), chips), strict=True):
            metrics |= {f"{chip}_{name}": count for name, count in resources.items()}
    return metrics


def add_synthesis_metrics(result: RunResult, directory: Path, design: Mapping[str, Any], chips: Sequence[str]) -> None:
    """Add to `result` the cell counts on `chips`, and the logic cells and clock rate on the first that has a device.

    A design that exceeds the device adds a note, and an error of nextpnr adds a failure; the cell counts remain.
    """
    result.metrics |= count_cells(directory, chips)
    target = next((FPGA_TARGETS[chip] for chip in chips if FPGA_TARGETS[chip].device), None)
    if not (target and (device := target.device)):
        return
    try:
        result.metrics[f"{target.name}_logic_cells"] = count_logic_cells(directory, target.name, device)
        for name, capacity in device.capacity.items():
            _check_capacity(FPGA_RESOURCE_LABELS[name], result.metrics[f"{target.name}_{name}"], capacity)
        # A clock target has already timed the design.
        megahertz = result.metrics.pop("megahertz", None) or measure_clock_rate(directory, design, target)
        result.metrics |= {"megahertz": megahertz, "samples_a_second": 1e6 * megahertz / design["period"]}
    except CapacityError as error:
        result.notes += (f"no clock rate, as the design does not fit the {device.name}: {error}",)
    except CheckFailedError as error:
        result.failures += (str(error),)


def _check_capacity(resource: str, used_count: float, capacity: int) -> None:
    if used_count > capacity:
        raise CapacityError(f"it needs {used_count:,} of {capacity:,} {resource}")


def measure_clock_rate(directory: Path, design: Mapping[str, Any], target: FpgaTarget) -> float:
    """Place and route the design between registers on the device of `target`, and return its clock rate in MHz."""
    device = target.device
    assert device
    tool, flags = require_executable(device.nextpnr, device.nextpnr), [*device.nextpnr_flags, *_NEXTPNR_FLAGS.split()]
    write_harness(directory / "board.v", **design)
    run_yosys(directory, f"{target.synthesis_script} -top board -json board.json", "board.v model.v")
    log_path = directory / "nextpnr.log"
    log_path.write_text("")
    try:
        run_tool([tool, *flags, "--log", log_path.name], directory, _PLACE_AND_ROUTE_SECONDS)
    except CheckFailedError:
        log = log_path.read_text(errors="replace")
        for cell_type, counts in parse_utilization(log).items():
            _check_capacity(f"{cell_type} cells", *counts)
        if congestion := _CONGESTION_ERROR.search(log):
            raise CapacityError(congestion[1]) from None
        raise
    return min(
        clock.achieved for clock in read_json_file(directory / "timing.json", tool, _NextpnrReport).fmax.values()
    )
