"""Pipelines for a clock target."""

import os

import numpy as np
import pytest
from random_image_networks import generate_image_network, generate_images, generate_trained_image_shape
from random_networks import MULTIPLIER_FREE, generate_network
from random_signal_networks import generate_signal_network, generate_stream
from random_truth_table_networks import generate_truth_table_network
from verilog_lint import assert_lint_is_silent

from nomul import Model, NomulError
from nomul.backends.rtl.design import plan_design
from nomul.backends.rtl.raster import group_line_memories
from nomul.backends.rtl.timing import ClockTarget
from nomul.cost.synthesis import count_resources
from nomul.errors import CheckFailedError
from nomul.ir.test_vectors import generate_boundary_inputs
from nomul.verification import clock
from nomul.verification.verify import verify_verilog, verify_vhdl

NETWORK = Model.from_arrays(
    [[[1, -1, 1, 1], [-1, 1, 1, 0], [1, 1, 0, -1]]], [[0, 3, 1]], input_range=(0, 63), classes=[0, 1, 2]
)


@pytest.fixture
def files(tmp_path):
    NETWORK.save(tmp_path / "model.nomul")
    (tmp_path / "rows.csv").write_text("a,b,c,d\n1,2,3,4\n60,3,0,9\n")
    return tmp_path / "model.nomul", tmp_path / "rows.csv"


def generate_case(kind, seed):
    if kind == "table":
        network = generate_network(seed, MULTIPLIER_FREE, max_width=10)
        return network, generate_boundary_inputs(network, 10)
    if kind == "truth_tables":
        network = generate_truth_table_network(seed)
        return network, generate_boundary_inputs(network, 10)
    if kind == "image":
        network = generate_image_network(seed, max_width=4)
        return network, generate_images(network.encoding, 3)
    network = generate_signal_network(seed, max_width=4, has_frontend=kind == "bank")
    return network, [generate_stream(network.encoding, 2 * network.signal.window)]


@pytest.mark.parametrize("kind", ["table", "truth_tables", "signal", "bank", "image"])
@pytest.mark.parametrize(("seed", "mhz"), [(0, 1), (1, 25), (2, 48), (3, 999)])
def test_scheduled_design_equals_reference(kind, seed, mhz):
    options = {"clock": ClockTarget("ice40", mhz), "axi": seed == 2}
    assert not verify_verilog(*generate_case(kind, seed), simulator="icarus", **options).failures


def test_latency_grows_with_the_clock_rate_and_on_the_slower_chip():
    clocks = ("ice40", 1), ("xilinx", 48), ("ice40", 30), ("ice40", 48), ("ice40", 70)
    latencies = [plan_design(NETWORK, clock=ClockTarget(*target), input_bits=6)["latency"] for target in clocks]
    assert latencies[:2] == [1, 1]
    assert latencies[1:] == sorted(set(latencies))


def test_line_buffers_of_one_layer_share_a_memory():
    network = generate_trained_image_shape([((3, 1, 1), 4, 7, 7), ((3, 8, 1), 2, 20, 7)], [(10, 3)], (6, 50))
    for mhz in (20, 35, 60):
        stages = plan_design(network, clock=ClockTarget("ice40", mhz))["datapath"].stages
        assert sum(len(group_line_memories(stage.wires)) for stage in stages) == 2


def test_scheduled_design_passes_lint_and_keeps_tables_out_of_block_ram(tmp_path):
    network = Model.from_arrays([[[1, -1]]], [[0]], input_range=(3, 120))
    network.export(tmp_path, to="verilog", clock=ClockTarget("ice40", 999))
    assert_lint_is_silent(tmp_path, "model.v")
    assert count_resources(tmp_path, "ice40")["block_rams"] == 0


def test_verify_reaches_the_clock_rate_on_the_up5k(cli, files):
    result = cli("verify", *files, "--on", "verilog", "--input-bits", 6, "--mhz", 48, "--synth", "--json").json
    assert (result["megahertz"] >= 48, result["period"], result["wrong_rows"]) == (True, 1, 0)
    assert result["samples_a_second"] == 1e6 * result["megahertz"]


def test_verify_fails_with_the_best_rate_if_the_target_is_missed(cli, files):
    output = cli("verify", *files, "--on", "verilog", "--input-bits", 6, "--mhz", 400, "--json", status=1)
    best_mhz = output.json["megahertz"]
    assert 48 < best_mhz < 400
    assert f"no pipeline reaches 400 MHz on the UP5K; the best is {int(10 * best_mhz) / 10} MHz" in output.err


@pytest.mark.parametrize(("mhz_per_stage", "is_reached"), [(5, True), (1, False)])
def test_pipeline_deepens_while_nextpnr_misses_the_target(mhz_per_stage, is_reached, monkeypatch):
    latencies = []

    def measure_clock_rate(directory, design, target):
        latencies.append(design["latency"])
        return mhz_per_stage * design["latency"]

    monkeypatch.setattr(clock, "measure_clock_rate", measure_clock_rate)
    monkeypatch.setattr(clock, "has_synthesis_tools", lambda chip: True)
    timing = clock.choose_pipeline(NETWORK, 30, {})
    assert (not timing.failures, timing.latency) == (is_reached, max(latencies))
    assert 2 <= len(latencies) <= 5
    assert latencies == sorted(latencies)


@pytest.mark.parametrize(("to", "chip"), [("verilog", "xilinx"), ("vhdl", "ice40")])
def test_delay_model_alone_decides_without_nextpnr(to, chip, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(CheckFailedError, match=f"no pipeline reaches 900 MHz by the delay model of {chip}; the best"):
        NETWORK.export(tmp_path, to=to, mhz=900, chip=chip)
    assert not list(tmp_path.iterdir())
    assert "chosen for 40 MHz" in NETWORK.export(tmp_path, to=to, mhz=40, chip=chip)[0].read_text()
    assert "estimated but not checked" in caplog.text


def test_vhdl_has_the_pipeline_of_the_verilog():
    options = {"mhz": 200, "chip": "xilinx"}
    vhdl, verilog = (verify(NETWORK, np.zeros((1, 4), int), **options) for verify in (verify_vhdl, verify_verilog))
    assert (vhdl.failures, verilog.failures, vhdl.metrics) == ([], [], verilog.metrics)
    assert vhdl.metrics["latency"] > plan_design(NETWORK)["latency"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"stages": 3}, "only one of mhz and stages"),
        ({"arch": "folded"}, "only to the parallel architecture"),
        ({"chip": "avr"}, "not avr"),
        ({"to": "c"}, "no option 'mhz'"),
        ({"trainable": True}, "no option 'trainable'"),
        *(({"mhz": mhz}, "positive number") for mhz in (0, -1, float("nan"), float("inf"), "48")),
    ],
)
def test_invalid_clock_options_are_rejected(options, expected_message, tmp_path):
    with pytest.raises(NomulError, match=expected_message):
        NETWORK.export(tmp_path, **{"to": "verilog", "mhz": 48} | options)
    assert not list(tmp_path.iterdir())
