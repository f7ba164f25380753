"""The options of an HDL export against the model's budget of LUTs."""

import os

import numpy as np
import pytest
from msgspec.structs import replace
from random_truth_table_networks import generate_trained_truth_tables

from nomul import Budget, Model
from nomul.backends.rtl.design import plan_design
from nomul.cost.luts import estimate_luts, estimate_max_luts
from nomul.cost.synthesis import measure_luts
from nomul.errors import CheckFailedError, MissingToolError
from nomul.verification import clock

NETWORK = Model.from_arrays([np.tri(4)], [np.arange(4)], input_range=(0, 100), classes=range(4))


def add_budget(luts):
    return replace(NETWORK, budget=Budget("ice40", luts=luts))


@pytest.fixture
def full_model():
    """A model whose default design fills its budget exactly."""
    if not (count := measure_luts(NETWORK, "ice40")):
        raise MissingToolError("yosys or nextpnr-ice40 is not installed")
    return add_budget(count)


def test_synthesis_refuses_only_options_that_break_the_budget(full_model, cli, tmp_path):
    full_model.save(tmp_path / "model")
    arguments = "export", tmp_path / "model", "--to", "verilog", "-o"
    error_message = cli(*arguments, tmp_path / "deep", "--stages", 12, status=1).err
    assert f"the budget of {full_model.budget.luts} logic cells on ice40 is exceeded" in error_message
    assert not (tmp_path / "deep").exists()
    accepted_flags = "--stages 12 --ignore-budget", "--stages 12 --chip xilinx", "--stages 1", "--arch folded", "--axi"
    for flags in accepted_flags:
        assert not cli(*arguments, tmp_path / "rtl", *flags.split()).err


def test_options_only_warn_if_the_default_design_exceeds_the_budget_too(full_model, tmp_path, caplog):
    assert add_budget(full_model.budget.luts - 1).export(tmp_path, to="verilog", stages=12)
    assert "is exceeded" in caplog.text


def test_estimate_decides_without_the_tools(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", os.devnull)
    model = add_budget(estimate_max_luts(NETWORK, "ice40"))
    with pytest.raises(CheckFailedError, match=r"is exceeded: the design needs about .* --ignore-budget"):
        model.export(tmp_path, to="vhdl", stages=30)
    model.export(tmp_path, to="vhdl", stages=1)
    assert not caplog.text
    count = estimate_luts(NETWORK, "ice40", plan_design(NETWORK, stages=30)["datapath"])
    add_budget(count).export(tmp_path, to="vhdl", stages=30)
    assert "may be exceeded" in caplog.text


def test_fewer_stages_of_truth_tables_warn_without_the_tools(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", os.devnull)
    model = generate_trained_truth_tables(0, 8, 30, 72, class_count=4)
    replace(model, budget=Budget("xilinx", luts=estimate_luts(model, "xilinx"))).export(tmp_path, to="vhdl", stages=1)
    assert "may be exceeded: synthesis can merge" in caplog.text


def test_default_pipeline_replaces_a_scheduled_one_that_exceeds_the_budget(full_model, monkeypatch):
    monkeypatch.setattr(clock, "measure_clock_rate", lambda *arguments: 100)
    default_latency = plan_design(NETWORK)["latency"]
    assert clock.choose_pipeline(full_model, 60, {}).latency == default_latency
    assert clock.choose_pipeline(full_model, 60, {}, ignore_budget=True).latency > default_latency
