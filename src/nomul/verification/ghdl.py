"""Simulation of the testbench of exported VHDL, whose entity is named `model`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nomul.backends.rtl.netlist import Wire
from nomul.util.tools import count_source_bytes, read_version, require_executable, run_tool
from nomul.verification.results import RunResult
from nomul.verification.simulation import parse_testbench_output

MAX_WORK = 200_000_000
"""In bits that are evaluated. GHDL's mcode back end takes about a minute for them."""

_MIN_WORK_PER_SECOND = 100_000
_VHDL_BYTES_PER_SECOND = 20_000
_TESTBENCH_WORK, _FIELD_WORK, _FOLDED_ADDER_WORK, _SHIFTED_BIT_WORK = 100, 20, 5, 0.04
# The work of a bit doubles in a design of this many bits, which no longer fits the processor's cache.
_CACHED_BIT_COUNT = 40_000
# The mean number of cycles between two samples with a wire's strobe, in an image design.
_IMAGE_STROBE_PERIOD = 8


def _count_bits(wire: Wire) -> float:
    length: int = wire.attribute if wire.operation == "delay" else 0
    return wire.width * (1 + length * _SHIFTED_BIT_WORK)


def estimate_cycle_work(design: Mapping[str, Any]) -> int:
    """Return the number of bits that GHDL evaluates in a clock cycle. A wire changes only when its strobe is set."""
    if design["arch"] == "folded":
        return _TESTBENCH_WORK + _FOLDED_ADDER_WORK * int(design["adders"])
    frontend = design["network"].frontend
    strobe_period = frontend.frame_length if frontend else _IMAGE_STROBE_PERIOD
    bit_count = sum(_count_bits(wire) / (strobe_period if wire.strobe else 1) for wire in design["datapath"].wires)
    return _TESTBENCH_WORK + int(_FIELD_WORK * design["field_count"] + bit_count * (1 + bit_count / _CACHED_BIT_COUNT))


def run_testbench(directory: Path, work: int = 0) -> RunResult:
    """Run the testbench in `directory`. `work`, in bits that are evaluated, sets the timeout."""
    ghdl, sources = require_executable("ghdl", "ghdl"), sorted(path.name for path in directory.glob("*.vhd"))
    compile_seconds = count_source_bytes(directory, "model*") / _VHDL_BYTES_PER_SECOND
    run_tool([ghdl, "-a", "--std=08", *sources], directory, compile_seconds)
    # Without --assert-level, FAIL would also set the exit status, and the outputs would be lost.
    command = [ghdl, "--elab-run", "--std=08", "model_tb", "-gPRINT_OUTPUTS=true", "--assert-level=none"]
    process = run_tool(command, directory, compile_seconds + work / _MIN_WORK_PER_SECOND)
    outputs, failures = parse_testbench_output(process, ghdl)
    return RunResult(read_version([ghdl, "--version"]).split(" (")[0], outputs, failures=failures)
