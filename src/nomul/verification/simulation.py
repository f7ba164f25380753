"""Simulation of the testbench of exported Verilog, whose module is named `model`."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Literal

import numpy as np

from nomul.ir import IntArray
from nomul.util.tools import ToolOutputError, count_source_bytes, read_version, require_executable, run_tool
from nomul.verification.results import RunResult

Simulator = Literal["icarus", "verilator"]

# In adders times clock cycles. Above this, Verilator's simulation speed outweighs its compile time.
_MIN_VERILATOR_WORK = 5_000_000
_WORK_PER_SECOND = 2000
_ADDERS_PER_TRUTH_TABLE, _CONTROL_ADDERS = 4, 20
_VERILOG_BYTES_PER_SECOND = 1000
# Verilator compiles its C++ runtime for every design.
_VERILATOR_RUNTIME_SECONDS = 240
# Verilator simulates this many samples of a keyword spotter in about half a minute.
MAX_FILTER_BANK_SAMPLES = 4_000_000


def estimate_work(design: Mapping[str, Any], cycle_count: int) -> int:
    """Return the work of simulating `design`, in adders times cycles."""
    table_count = sum(layer.out_features for layer in design["network"].truth_tables)
    return cycle_count * int(design["adders"] + _ADDERS_PER_TRUTH_TABLE * table_count + _CONTROL_ADDERS)


def run_testbench(directory: Path, simulator: Simulator | None, work: int) -> RunResult:
    """Run the testbench in `directory`. `work`, in adders times cycles, sets the timeout and the default simulator."""
    sources = sorted(path.name for path in directory.glob("*.v"))
    compile_seconds = count_source_bytes(directory, "*.v") / _VERILOG_BYTES_PER_SECOND
    run_seconds = compile_seconds + (work + count_source_bytes(directory, "*.hex")) / _WORK_PER_SECOND
    prefers_verilator = work > _MIN_VERILATOR_WORK or not shutil.which("iverilog")
    if simulator == "verilator" or (simulator is None and prefers_verilator and shutil.which("verilator")):
        version_command = [require_executable("verilator", "verilator"), "--version"]
        require_executable("make", "make g++")
        flags = ["--binary", "-j", "0", "-Wno-WIDTH", "--top-module", "model_tb", "-MAKEFLAGS", "OPT_FAST=-O1"]
        run_tool(["verilator", *flags, *sources], directory, compile_seconds + _VERILATOR_RUNTIME_SECONDS)
        process = run_tool([str(directory / "obj_dir" / "Vmodel_tb"), "+print_outputs"], directory, run_seconds)
    else:
        version_command = [require_executable("iverilog", "iverilog"), "-V"]
        run_tool(["iverilog", "-g2005", "-o", "bench", *sources], directory, compile_seconds)
        process = run_tool(["vvp", "bench", "+print_outputs"], directory, run_seconds)
    outputs, failures = parse_testbench_output(process, version_command[0])
    return RunResult(read_version(version_command).removesuffix(" ()"), outputs, failures=failures)


def parse_testbench_output(process: CompletedProcess[bytes], tool: str) -> tuple[IntArray, tuple[str, ...]]:
    """Return the outputs that a testbench in either HDL printed, and its first error if it failed."""
    output = process.stdout.decode(errors="replace")
    if not (result := re.search(r"^(PASS|FAIL): .*", output, re.MULTILINE)):
        raise ToolOutputError(tool, "the testbench printed neither PASS nor FAIL")
    # A line with an unknown bit (x or z) does not match, and the testbench has then printed FAIL.
    rows = [line.split() for line in re.findall(r"^output((?: -?\d{1,10})+)\r?$", output, re.MULTILINE)]
    if (result[1] == "PASS" and not rows) or len(set(map(len, rows))) > 1:
        raise ToolOutputError(tool, "the testbench's lines of scores are missing or differ in length")
    first_error = re.search(r"\b(sample|stream) \d+[:,].*", process.stderr.decode(errors="replace") + output) or result
    return np.array(rows, np.int64), () if result[1] == "PASS" else (f"the testbench failed: {first_error[0]}",)
