import numpy as np
import pytest

from nomul import Model
from nomul.cost.synthesis import measure_luts
from nomul.targets import FPGA_TARGETS
from nomul.verification.verify import verify_verilog

NETWORK = Model.from_arrays([[[1, -1, 1], [-1, 1, 1], [1, 1, 0]]], [[0, 3, 1]], input_range=(0, 200), classes=[0, 1, 2])


@pytest.mark.parametrize(("chip", "metric"), [("xilinx", "xilinx_luts"), ("ice40", "ice40_logic_cells")])
def test_measured_count_equals_that_of_verify(chip, metric):
    metrics = verify_verilog(NETWORK, np.zeros((1, 3), int), synth=True, chip=chip).metrics
    assert measure_luts(NETWORK, chip) == metrics[metric]
    if chip == "ice40":
        assert metrics[metric] > max(metrics["ice40_luts"], metrics["ice40_flip_flops"])


@pytest.mark.parametrize("chip", FPGA_TARGETS)
def test_count_is_none_without_the_tools(chip, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (measure_luts(NETWORK, chip), caplog.text) == (None, "")
