"""`verify` passes unclipped quantized inputs to the device, and fails for those that its input type cannot hold."""

import importlib.util
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from nomul import Model
from nomul.errors import CheckFailedError
from nomul.util import optional
from nomul.verification import c_build
from nomul.verification.verify import verify_c


@pytest.fixture
def run_verify(cli, tmp_path):
    """Return a function that verifies a model on values of `light`, an int16 input with a scale of 1e4."""
    network = Model.from_arrays([[[1, -1], [-1, 1]]], [[0, 0]], input_range=(0, 1600), classes=["bright", "dark"])
    light, level = network.encoding.inputs
    inputs = replace(light, name="light", decimals=4, missing_code=-32768), replace(level, name="level")
    replace(network, encoding=replace(network.encoding, inputs=inputs, has_column_names=True)).save(tmp_path / "model")

    def run(cells, *flags, status=0):
        (tmp_path / "rows.csv").write_text("light,level,label\n" + "".join(f"{cell},7,dark\n" for cell in cells))
        return cli("verify", tmp_path / "model", tmp_path / "rows.csv", *flags, status=status)

    return run


@pytest.mark.parametrize(
    "flags", ["--on host", "--on rv32ec", "--on cortex-m0", "--on avr", "--on onnx", "--trainable"]
)
def test_value_outside_input_type_fails(flags, run_verify):
    message = run_verify([0.1, 3.3, -4], *flags.split(), status=1).err
    assert "column 'light', line 3: 3.3, quantized to 33000, does not fit the input type int16" in message
    assert "2 of 3 rows" in message
    assert "--input-range" in message


def test_value_outside_field_fails_until_the_field_is_wider(run_verify):
    message = run_verify([3.3], "--on", "verilog", status=1).err
    assert "line 2: 3.3, quantized to 33000, does not fit the 16-bit signed input field" in message
    assert "--input-bits" in message
    assert "all equal" in run_verify([3.3], "--on", "verilog", "--input-bits", 17).out


@pytest.mark.parametrize("target", ["host", "verilog"])
def test_value_equal_to_sentinel_fails_but_empty_cell_passes(target, run_verify):
    assert "all equal" in run_verify(["", -3.2767, 3.2767], "--on", target).out
    message = run_verify(["", -3.2768], "--on", target, status=1).err
    assert "line 3: -3.2768, quantized to -32768, is the missing-value sentinel" in message


def test_rows_reach_the_device_unclipped(run_verify, monkeypatch):
    vectors, run_on_host = [], c_build.run_on_host
    monkeypatch.setattr(c_build, "run_on_host", lambda *args: vectors.append(args[1]) or run_on_host(*args))
    run_verify([-0.5, 3.2])
    assert vectors[0].rows[:2].tolist() == [[-5000, 7], [32000, 7]]


def test_quantized_array_outside_input_type_does_not_wrap():
    with pytest.raises(CheckFailedError, match="column 'x0', row 2: 65537 does not fit"):
        verify_c(Model.from_arrays([[[1]]], [[0]]), np.array([[1], [65537]]), "host")


@pytest.mark.parametrize(("version_offset", "expected_message"), [(0, "pip install"), (1, "has no build for Python")])
def test_missing_onnxruntime_suggests_only_a_possible_fix(version_offset, expected_message, run_verify, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *args: name != "onnxruntime" and find_spec(name, *args)
    )
    monkeypatch.setattr(optional, "ONNXRUNTIME_MAX_PYTHON", (3, sys.version_info.minor - version_offset))
    assert expected_message in run_verify([0.1], "--on", "onnx", status=2).err
