"""Handling of external tools that hang, crash or print unexpected output."""

import os
import shutil
import time

import numpy as np
import psutil
import pytest

from nomul import Model
from nomul.backends.rtl.design import plan_design
from nomul.cost.synthesis import measure_luts
from nomul.errors import CheckFailedError
from nomul.util import tools
from nomul.verification.results import RunResult
from nomul.verification.synthesis import add_synthesis_metrics, count_cells
from nomul.verification.verify import compare_with_reference

NETWORK = Model.from_arrays([[[1, -1], [-1, 1]]], [[0, 0]], input_range=(0, 9), classes=[0, 1])
PORTS = """module model(input clk, rst, in_valid, output in_ready, input [5299:0] in_data, output out_valid,
    input out_ready, output reg [9:0] out_scores, output out_class);
    assign {in_ready, out_valid, out_class} = {out_ready, in_valid, rst};
"""


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    """Return a function that shadows an installed executable with a shell script."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        real_path = shutil.which(tools.require_executable(name, name))
        (directory / name).write_text(f"#!/bin/sh\nREAL={real_path}\n{script}\n")
        (directory / name).chmod(0o755)

    return install


@pytest.fixture
def verify_arguments(tmp_path):
    NETWORK.save(tmp_path / "model.nomul")
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n7,3\n")
    return "verify", tmp_path / "model.nomul", tmp_path / "rows.csv"


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("tool", "target"), [("gcc", "host"), ("iverilog", "verilog")])
def test_hung_tool_times_out_and_its_children_are_killed(
    tool, target, cli, verify_arguments, install_stub, tmp_path, monkeypatch
):
    install_stub(tool, f"sleep 100 &\necho $! > {tmp_path}/pid\nwait")
    monkeypatch.setenv("NOMUL_TIMEOUT", "1")
    assert f"{tool} timed out after 1 s" in cli(*verify_arguments, "--on", target, status=1).err
    deadline = time.monotonic() + 10
    while not has_exited(int((tmp_path / "pid").read_text())):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_default_compiler_timeout_is_about_a_minute_for_a_small_model(cli, verify_arguments, monkeypatch):
    timeouts, get_timeout = [], tools.get_timeout
    monkeypatch.delenv("NOMUL_TIMEOUT", raising=False)
    monkeypatch.setattr(tools, "get_timeout", lambda seconds: timeouts.append(get_timeout(seconds)) or timeouts[-1])
    cli(*verify_arguments, "--compiler", "gcc")
    assert 30 <= min(timeouts) <= max(timeouts) <= 60


@pytest.mark.parametrize("setting", ["soon", "0", "-1", "nan"])
def test_invalid_timeout_setting_is_rejected(setting, cli, verify_arguments, monkeypatch):
    monkeypatch.setenv("NOMUL_TIMEOUT", setting)
    assert "NOMUL_TIMEOUT must be a positive number" in cli(*verify_arguments, status=2).err


@pytest.mark.parametrize(
    ("tool", "script", "target", "expected_message"),
    [
        ("gcc", "", "host", "cannot start host.exe"),
        ("gcc", "echo '#!/bin/sh' > host.exe; chmod +x host.exe", "host", "outputs.bin was not written"),
        ("gcc", "printf '#!/bin/sh\\necho > outputs.bin' > host.exe; chmod +x host.exe", "host", "has 1 bytes"),
        ("gcc", '$REAL "$@" > output', "host", "--version printed nothing"),
        ("arm-none-eabi-gcc", "echo text > image.elf", "cortex-m0", "not an ELF file"),
        ("avr-objdump", "echo text", "avr", "output of avr-objdump"),
        ("simavr", "echo text", "avr", "output of simavr"),
        ("vvp", "echo text", "verilog", "neither PASS nor FAIL"),
        ("vvp", "echo 'PASS: 66 samples'", "verilog", "lines of scores"),
        ("vvp", "printf 'output 1 2\\noutput 1\\nPASS: 2 samples'", "verilog", "lines of scores"),
    ],
)
def test_unparsable_tool_output_fails_verify(
    tool, script, target, expected_message, cli, verify_arguments, install_stub, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    install_stub(tool, script)
    assert expected_message in cli(*verify_arguments, "--on", target, status=1).err


@pytest.mark.parametrize(
    "report", ["", "{}", '{"design": {"num_cells_by_type": {}}}', '{"design": {"num_cells_by_type": {"other": 1}}}']
)
def test_empty_or_unknown_yosys_statistics_are_an_error(report, install_stub, tmp_path):
    install_stub("yosys", f"""echo '{report}' > $(echo "$@" | grep -o 'statistics.*json ' | cut -d' ' -f1)""")
    with pytest.raises(CheckFailedError, match="cannot parse the output of yosys"):
        count_cells(tmp_path, ["xilinx"])


@pytest.mark.parametrize(
    ("tool", "script", "expected_message"),
    [("yosys", "exit 3", "yosys failed with status 3"), ("nextpnr-ice40", "", "no count of ICESTORM_LC")],
)
def test_broken_tool_gives_a_warning_and_no_lut_count(tool, script, expected_message, install_stub, caplog):
    install_stub(tool, script)
    assert measure_luts(NETWORK, "ice40") is None
    assert expected_message in caplog.text


@pytest.mark.parametrize(
    ("body", "chip", "expected_failures"),
    [
        (
            "@(posedge clk) y <= a * b",
            "xilinx",
            ["the code contains 1 multiplies", "the design contains 1 Xilinx DSPs"],
        ),
        ("@(posedge clk) y <= a * b", "ice40", ["the code contains 1 multiplies", "the design contains 1 iCE40 DSPs"]),
        ("@* if (clk) y = a ^ b", "xilinx", ["the design contains 1 latches"]),
    ],
)
def test_multiplier_or_latch_fails_verification(body, chip, expected_failures, tmp_path):
    source = f"module model(input clk, input [15:0] a, b, output reg [31:0] y); always {body}; endmodule"
    (tmp_path / "model.v").write_text(source)
    result = RunResult("", np.array([[0, 0, 0]]), count_cells(tmp_path, [chip]))
    assert compare_with_reference(NETWORK, np.zeros((1, 2), int), "verilog", result).failures == expected_failures


@pytest.mark.parametrize(
    ("body", "expected_note"),
    [
        (
            "reg [7:0] memory [0:16383]; always @(posedge clk) begin if (rst) memory[in_data[13:0]] <= in_data[7:0];"
            "out_scores <= memory[in_data[29:16]]; end",
            "32 of 30 block RAMs",
        ),
        # Only with the registers around it is this design too large, so only nextpnr detects it.
        ("always @(posedge clk) out_scores <= in_data[5299:5290];", "of 5,280 ICESTORM_LC cells"),
    ],
)
def test_design_too_large_for_up5k_keeps_its_cell_counts(body, expected_note, tmp_path):
    (tmp_path / "model.v").write_text(f"{PORTS} {body} endmodule\n")
    result = RunResult("", np.zeros((0, 3), int))
    add_synthesis_metrics(result, tmp_path, plan_design(NETWORK) | {"data_bits": 5300}, ["ice40"])
    assert expected_note in result.notes[0]
    assert (result.failures, "ice40_luts" in result.metrics, "megahertz" in result.metrics) == ((), True, False)


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [("echo 'internal error' >&2; exit 3", "failed with status 3"), ("echo {} > timing.json", "cannot parse")],
)
def test_nextpnr_failure_is_reported_and_keeps_other_results(
    script, expected_message, cli, verify_arguments, install_stub
):
    install_stub("nextpnr-ice40", f'case "$*" in *--pack-only*) exec $REAL "$@";; esac\n{script}')
    result = cli(*verify_arguments, "--on", "verilog", "--synth", "--chip", "ice40", "--json", status=1).json
    assert (result["wrong_rows"], result["ice40_luts"] > 0) == (0, True)
    assert expected_message in result["faults"][0]
