"""What the reviewer and the integrator of a design rely on: its names, its portability and its AXI handshake."""

import re

import numpy as np
import pytest
from msgspec.structs import replace
from verilog_lint import assert_lint_is_silent

from nomul import Model
from nomul.cost.synthesis import run_yosys
from nomul.ir import ClassificationHead
from nomul.util.tools import require_executable, run_tool
from nomul.verification.verify import verify_verilog

CLASS_BENCH = """`include "net_classes.vh"
`include "net_classes.vh"
module bench;
    initial $display("%0d %0d %0d", `net_CLASS_TOO_HOT, `net_CLASS_FINE, `net_CLASS_MINUS_1);
endmodule
"""
# The source always has a sample, whose fields count up. m_axis_tready changes between clock edges.
AXI_BENCH = """module bench;
    reg clk = 0, is_running = 0, out_ready = 1, previous_ready;
    reg [7:0] sent = 0, received = 0;
    integer cycle, errors = 0, beats = 0, stalls = 0, seed = 1;
    wire in_ready, out_valid, out_last;
    wire [15:0] out_data;
    net_axis dut (clk, is_running, 1'b1, in_ready, {8'd0, sent}, sent[1], out_valid, out_ready, out_data, out_last);
    initial begin
        for (cycle = 0; cycle < 2000; cycle = cycle + 1) begin
            is_running = cycle > 0;
            #1 previous_ready = in_ready;
            out_ready = $random(seed) % 3 != 0;
            #1 errors = errors + (in_ready !== previous_ready) + (cycle > 3 && !out_valid);
            stalls = stalls + !in_ready;
            if (out_valid && out_ready) begin
                errors = errors + (out_data !== received) + (out_last !== received[1]);
                received = received + 1;
                beats = beats + 1;
            end
            clk = 1;
            #1 clk = 0;
            sent = sent + previous_ready;
        end
        $display("%0d %0d %0d", errors, beats, stalls);
    end
endmodule
"""


def build_named_network(input_names, labels):
    weights = np.ones((len(labels), len(input_names))) - 2 * np.eye(len(labels), len(input_names))
    network = Model.from_arrays([weights], [np.zeros(len(labels))], input_range=(3, 300))
    inputs = tuple(replace(spec, name=name) for spec, name in zip(network.encoding.inputs, input_names, strict=True))
    return replace(network, encoding=replace(network.encoding, inputs=inputs), output=ClassificationHead("y", labels))


def run_bench(directory, bench, *sources):
    (directory / "bench.v").write_text(bench)
    run_tool([require_executable("iverilog", "iverilog"), "-g2005", "-o", "bench", "bench.v", *sources], directory)
    return list(map(int, run_tool(["vvp", "bench"], directory).stdout.split()))


@pytest.mark.parametrize("arch", ["parallel", "folded"])
def test_class_macros_give_the_indices(arch, tmp_path):
    build_named_network("ab", ("fine", "-1", "too hot")).export(tmp_path, "net", "verilog", arch=arch)
    assert run_bench(tmp_path, CLASS_BENCH) == [2, 0, 1]


def test_signals_are_named_after_inputs_and_classes(tmp_path):
    network = build_named_network(["Motor speed (rpm)", "température"], ("fine", "too hot"))
    text = network.export(tmp_path, to="verilog")[0].read_text()
    for name in ("input0_motor_speed_rpm", "feature1_temperature", "score1_too_hot", "CLASS_TOO_HOT"):
        assert f"] {name} = " in text


def test_similar_or_unsafe_names_give_distinct_identifiers(tmp_path):
    names = ("a", "A", "a saturated", "a_", "_", "温度", "wire", "1", "r1", "b" * 99, "b" * 100, "*/ `x\n")
    network = build_named_network(names, names)
    text = network.export(tmp_path, to="verilog", stages=3)[0].read_text()
    identifiers = re.findall(r"^ +(?:wire|reg|localparam) \[\d+:0\] ([^ ;]+)", text, re.MULTILINE)
    assert len({identifier.lower() for identifier in identifiers}) == len(identifiers) > 100
    assert all(re.fullmatch("[A-Za-z](_?[A-Za-z0-9])*", identifier) for identifier in identifiers)
    assert_lint_is_silent(tmp_path, "model.v")
    assert not verify_verilog(network, np.zeros((1, len(names)), int), simulator="icarus").failures


@pytest.mark.parametrize("arch", ["parallel", "folded"])
def test_design_instantiates_no_vendor_primitive(arch, tmp_path):
    build_named_network("ab", (0, 1)).export(tmp_path, to="verilog", arch=arch, axi=True)
    cell_types = run_yosys(tmp_path, "hierarchy -check -top model_axis; proc; flatten", "model.v model_axis.v")
    assert [cell_type for cell_type in cell_types if not cell_type.startswith("$")] == []


@pytest.mark.parametrize("stages", [1, 3])
def test_axi_ready_is_registered_and_no_cycle_is_lost(stages, tmp_path):
    Model.from_arrays([[[1]]], [[0]]).export(tmp_path, "net", "verilog", axi=True, input_bits=9, stages=stages)
    error_count, beat_count, stall_count = run_bench(tmp_path, AXI_BENCH, "net.v", "net_axis.v")
    assert (error_count, beat_count > 1200, stall_count > 500) == (0, True, True)
