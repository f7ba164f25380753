"""The pipeline for a clock target: chosen by the delay model, and deepened until nextpnr confirms it."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from nomul.backends import export_network
from nomul.backends.rtl.design import plan_design, select_design_options
from nomul.backends.rtl.timing import ClockTarget, estimate_mhz
from nomul.cost.export_budget import describe_lut_overrun
from nomul.cost.synthesis import has_synthesis_tools
from nomul.errors import require
from nomul.ir import Network
from nomul.targets import DEFAULT_TIMED_FPGA, FPGA_TARGETS
from nomul.verification.synthesis import CapacityError, measure_clock_rate

_MAX_ATTEMPTS = 5
"""The last attempt has the deepest pipeline."""
_MIN_DELAY_REDUCTION = 0.03


class Timing(NamedTuple):
    """The clock rate of the design with `options`. If only the delay model gives it, `note` says why."""

    options: dict[str, Any]
    target: ClockTarget
    mhz: float
    latency: int
    note: str = ""

    @property
    def failures(self) -> tuple[str, ...]:
        if self.mhz >= self.target.mhz:
            return ()
        chip = FPGA_TARGETS[self.target.chip]
        source = f"on the {chip.device.name}" if chip.device and not self.note else f"by the delay model of {chip.name}"
        best = f"the best is {int(10 * self.mhz) / 10} MHz, with a latency of {self.latency}"
        return (f"no pipeline reaches {self.target.mhz:g} MHz {source}; {best}",)


def choose_pipeline(network: Network, mhz: float, options: Mapping[str, Any], ignore_budget: bool = False) -> Timing:
    """Return the first design that reaches `mhz`, or else the fastest. `options` are those of an HDL back end.

    If that design exceeds the network's budget, the default pipeline replaces it, provided that it reaches `mhz`.

    Raises:
        NomulError: `mhz` or an option is invalid, or a tool fails.
    """
    budget = network.budget
    chip = options.get("chip") or (budget.chip if budget and budget.is_fpga else DEFAULT_TIMED_FPGA)
    require(chip in FPGA_TARGETS, f"mhz is for {' or '.join(FPGA_TARGETS)}, not {chip}")
    require(isinstance(mhz, int | float) and 0 < mhz < 1e6, f"mhz must be a positive number of megahertz, got {mhz!r}")
    target, options = ClockTarget(chip, mhz), {**options, "chip": chip}
    best = _deepen_pipeline(network, target, options)
    if best.failures or ignore_budget or not describe_lut_overrun(network, best.options):
        return best
    default = _time_design(network, target, options)
    return best if default.failures else default


def _deepen_pipeline(network: Network, target: ClockTarget, options: dict[str, Any]) -> Timing:
    clock, timings = target, list[Timing]()
    while True:
        timing = _time_design(network, target, options | {"clock": clock})
        # A deeper pipeline may exceed the device. Its estimate does not compare with a measurement.
        if timings and timing.note != timings[0].note:
            break
        timings.append(timing)
        max_delay = plan_design(network, **select_design_options(timing.options))["datapath"].schedule.max_delay
        if not (timing.failures and max_delay):
            break
        factor = min(timing.mhz / target.mhz, 1 - _MIN_DELAY_REDUCTION) * (len(timings) < _MAX_ATTEMPTS - 1)
        clock = clock._replace(max_delay=factor * max_delay)
    return max(timings, key=lambda timing: timing.mhz)


def _time_design(network: Network, target: ClockTarget, options: dict[str, Any]) -> Timing:
    design_options, chip = select_design_options(options), FPGA_TARGETS[target.chip]
    design = plan_design(network, **design_options)
    if not chip.device:
        reason = f"no open tool times {chip.display_name} designs"
    elif not has_synthesis_tools(chip.name):
        reason = f"it needs yosys and {chip.device.nextpnr}"
    else:
        with TemporaryDirectory(prefix="nomul-") as name:
            export_network(network, Path(name), "model", "verilog", **design_options)
            try:
                return Timing(options, target, measure_clock_rate(Path(name), design, chip), design["latency"])
            except CapacityError:
                reason = f"the design does not fit the {chip.device.name}"
    mhz = estimate_mhz(design["datapath"].wires, chip)
    return Timing(options, target, mhz, design["latency"], f"the clock rate is estimated but not checked: {reason}")
