"""The resources that Yosys and nextpnr's packer report, for exported Verilog whose module is named `model`."""

import logging
import re
import shutil
import uuid
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import msgspec

from nomul.backends import verilog
from nomul.errors import NomulError
from nomul.ir import Network
from nomul.targets import FPGA_TARGETS, FpgaDevice
from nomul.util.tools import ToolOutputError, count_source_bytes, read_json_file, require_executable, run_tool

_logger = logging.getLogger(__name__)

_UTILIZATION_LINE = re.compile(r"^Info:\s+(\w+):\s+(\d+)/\s*(\d+)\s", re.MULTILINE)
_VERILOG_BYTES_PER_SECOND = 50
_NETLIST_BYTES_PER_SECOND = 100_000


class _DesignStatistics(msgspec.Struct):
    num_cells_by_type: Annotated[dict[str, int], msgspec.Meta(min_length=1)]


class _YosysReport(msgspec.Struct):
    design: _DesignStatistics


def run_yosys(directory: Path, script: str, source: str = "model.v") -> dict[str, int]:
    """Run a Yosys `script`, which must set a top module, and return the count of cells of each type."""
    # Scripts run concurrently in one directory.
    report_path = directory / f"statistics-{uuid.uuid4().hex}.json"
    script = f"read_verilog {source}; {script}; tee -q -o {report_path.name} stat -json"
    extra_seconds = count_source_bytes(directory, "**/*.v") / _VERILOG_BYTES_PER_SECOND
    run_tool([require_executable("yosys", "yosys"), "-q", "-p", script], directory, extra_seconds)
    return read_json_file(report_path, "yosys", _YosysReport).design.num_cells_by_type


def sum_matching_cells(cell_counts: Mapping[str, int], pattern: str) -> int:
    """Sum the counts of the cell types that match the regular expression `pattern`."""
    return sum(count for cell_type, count in cell_counts.items() if re.fullmatch(pattern, cell_type))


def count_resources(directory: Path, chip: str, source: str = "model.v") -> dict[str, int]:
    """Synthesize `source` for the FPGA family `chip`, and return the count of each resource that it uses."""
    target = FPGA_TARGETS[chip]
    script = target.synthesis_script + f" -json {chip}.json" * bool(target.device)
    cell_counts = run_yosys(directory, script, source)
    weighted_counts = {name: count * target.cell_weights.get(name, 1) for name, count in cell_counts.items()}
    resources = {name: sum_matching_cells(weighted_counts, pattern) for name, pattern in target.cell_patterns.items()}
    if not any(resources.values()):
        raise ToolOutputError("yosys", f"it lists no {chip} cell, only {', '.join(cell_counts)}")
    return resources


def parse_utilization(nextpnr_log: str) -> dict[str, tuple[int, int]]:
    """Return the used and the available count of each cell type."""
    return {name: (int(used), int(available)) for name, used, available in _UTILIZATION_LINE.findall(nextpnr_log)}


def count_logic_cells(directory: Path, chip: str, device: FpgaDevice) -> int:
    """Pack the netlist that `count_resources` left in `directory`. It may exceed `device`. Ports are free."""
    tool, netlist_name = require_executable(device.nextpnr, device.nextpnr), f"{chip}.json"
    extra_seconds = count_source_bytes(directory, netlist_name) / _NETLIST_BYTES_PER_SECOND
    process = run_tool([tool, *device.nextpnr_flags, "--json", netlist_name, "--pack-only"], directory, extra_seconds)
    utilization = parse_utilization(process.stderr.decode(errors="replace"))
    if device.logic_cell_type not in utilization:
        raise ToolOutputError(tool, f"it lists no count of {device.logic_cell_type}")
    return utilization[device.logic_cell_type][0]


def has_synthesis_tools(chip: str) -> bool:
    """Return whether Yosys is installed, and nextpnr if `chip` has a device for it."""
    device = FPGA_TARGETS[chip].device
    return bool(shutil.which("yosys") and (not device or shutil.which(device.nextpnr)))


def measure_luts(network: Network, chip: str, **options: Any) -> int | None:
    """Synthesize the export with `options`, and return what a budget of LUTs on `chip` counts: its `budget_resource`.

    Return None if a tool is not installed or, after logging a warning, if one fails. The result is cached.
    """
    if not has_synthesis_tools(chip):
        return None
    source = verilog.emit(network, "model", **options)["model.v"]
    try:
        return measure_source(source, chip)
    except NomulError as error:
        _logger.warning("the budget relies on the estimate and its margin, because %s", error)
        return None


@lru_cache(maxsize=16)
def measure_source(source: bytes, chip: str) -> int:
    """Return the `budget_resource` of the Verilog `source`."""
    device = FPGA_TARGETS[chip].device
    with TemporaryDirectory(prefix="nomul-") as name:
        (Path(name) / "model.v").write_bytes(source)
        lut_count = count_resources(Path(name), chip)["luts"]
        return count_logic_cells(Path(name), chip, device) if device else lut_count
