import numpy as np
import pytest
from msgspec.structs import replace
from random_networks import MULTIPLIER_FREE, generate_network

from nomul import Model, NomulError
from nomul.backends.rtl.design import plan_design
from nomul.cost.luts import estimate_max_luts
from nomul.ir import ClassificationHead, ClippedLinearFeature, Encoding, IndicatorFeature, InputSpec
from nomul.ir.test_vectors import generate_boundary_inputs
from nomul.util.tools import require_executable, run_tool
from nomul.verification.simulation import run_testbench
from nomul.verification.verify import verify_verilog


def choose_options(seed, arch):
    size = {"stages": [None, 1, 3, 40][seed % 4]} if arch == "parallel" else {"adders": [None, 1, 3, 64][seed % 4]}
    return {"arch": arch, "axi": seed % 3 == 0, "input_bits": 32 if seed % 5 == 0 else None, **size}


@pytest.mark.parametrize("arch", ["parallel", "folded"])
@pytest.mark.parametrize("seed", range(24))
def test_random_network_equals_reference_and_passes_lint(seed, arch, tmp_path):
    network, options = generate_network(seed, MULTIPLIER_FREE, max_width=20), choose_options(seed, arch)
    inputs = generate_boundary_inputs(network, 30, seed)
    assert not verify_verilog(network, inputs, simulator="icarus", **options).failures
    network.export(tmp_path, "net", "verilog", **options)
    linter = require_executable("verilator", "verilator")
    assert not run_tool([linter, "--lint-only", "-Wall", "net_axis.v" if options["axi"] else "net.v"], tmp_path).stderr


@pytest.mark.parametrize(("arch", "chip"), [("parallel", "xilinx"), ("folded", "ice40")])
def test_trained_model_synthesizes_without_multiplier_or_latch(cli, trained, arch, chip):
    flags = "--on", "verilog", "--arch", arch, "--synth", "--chip", chip, "--json"
    result = cli("verify", trained.model, trained.data, *flags).json
    assert (result["ok"], result["multiplies"], result["latches"], result[f"{chip}_dsps"]) == (True, 0, 0, 0)
    assert result[f"{chip}_luts"] > 100
    assert chip == "xilinx" or result["megahertz"] > 12


@pytest.mark.parametrize(
    ("training_range", "declared_range", "input_bits", "expected_port"),
    [
        ((2, 30), None, None, (16, True)),
        ((0, 4000), None, None, (32, True)),
        ((2, 30), None, 16, (16, True)),
        ((2, 30), None, 6, (6, True)),
        ((2, 30), None, 5, (5, False)),
        ((-3, 30), None, 6, (6, True)),
        ((2, 30), (-40, 125), None, (8, True)),
        ((2, 30), (0, 1023), None, (10, False)),
        ((2, 30), (0, 1023), 10, (10, False)),
        ((2, 30), (0, 1023), 11, (11, True)),
        ((2, 30), (0, 1023), 8, (8, True)),
    ],
)
def test_input_fields_follow_declared_range_and_input_bits(training_range, declared_range, input_bits, expected_port):
    network = Model.from_arrays([[[1]]], [[0]], input_range=training_range)
    network = replace(network, encoding=replace(network.encoding, declared_range=declared_range))
    assert plan_design(network, input_bits=input_bits)["port"] == expected_port


@pytest.mark.parametrize("arch", ["parallel", "folded"])
@pytest.mark.parametrize(("input_dtype", "low"), [("int8", -3), ("int8", 2), ("uint8", 2)])
def test_saturation_preserves_codes_and_sentinel_for_every_field_value(arch, input_dtype, low, tmp_path):
    limits = np.iinfo(input_dtype)
    inputs = InputSpec("number", low, 7, limits.min, 4), InputSpec("category", 0, 3, 0, 0, categories=tuple("abcd"))
    features = (
        ClippedLinearFeature(0, low, 7),
        IndicatorFeature(0, limits.min, 1),
        IndicatorFeature(1, 0, 1),
        IndicatorFeature(1, 3, 1),
    )
    network = replace(
        Model.from_arrays([np.eye(4)], [np.zeros(4)]), encoding=Encoding(inputs, input_dtype, features=features)
    )
    rows = np.arange(limits.min, limits.max + 1).repeat(2).reshape(-1, 2)
    assert not verify_verilog(network, rows, arch=arch).failures
    network.export(tmp_path, "net", "verilog", arch=arch)
    assert not run_tool(
        [require_executable("verilator", "verilator"), "--lint-only", "-Wall", "net.v"], tmp_path
    ).stderr


def test_wide_fields_cost_few_luts_and_stay_within_the_estimate():
    weights = np.random.default_rng(0).choice([-1, 0, 1], (3, 6))
    network = Model.from_arrays([weights], [np.zeros(3)], input_range=(-2000, 2500))
    features = tuple(ClippedLinearFeature(index, -1536, 2048, 8) for index in range(6))
    network = replace(network, encoding=replace(network.encoding, features=features))
    narrow_luts, wide_luts = (
        verify_verilog(network, np.zeros((1, 6), int), True, chip="xilinx", input_bits=bits).metrics["xilinx_luts"]
        for bits in (13, None)
    )
    assert wide_luts <= min(narrow_luts + 6 * 12, estimate_max_luts(network, "xilinx"))


def test_constant_wide_weights_unroll_into_adders():
    network = Model.from_arrays([np.arange(-127, 128).reshape(51, 5)], [np.zeros(51)], input_range=(-9, 20))
    assert not verify_verilog(network, generate_boundary_inputs(network, 10)).failures


def test_verilator_simulation_equals_reference():
    network = generate_network(1, MULTIPLIER_FREE, max_width=6)
    result = verify_verilog(network, generate_boundary_inputs(network, 30), simulator="verilator")
    assert (result.tool.split()[0], result.failures) == ("Verilator", [])


@pytest.mark.parametrize(
    ("original", "mutation"), [(") > $signed", ") >= $signed"), ("out_ready || !out_valid", "1'b1")]
)
def test_testbench_fails_on_mutated_design(original, mutation, tmp_path):
    network = Model.from_arrays([[[1, 0], [0, 1]]], [[0, 0]], input_range=(0, 3), classes=[0, 1])
    design = network.export(tmp_path, to="verilog")[0]
    assert not run_testbench(tmp_path, "icarus", 0).failures
    design.write_text(design.read_text().replace(original, mutation))
    assert run_testbench(tmp_path, "icarus", 0).failures


def test_export_escapes_labels_and_rejects_invalid_options(tmp_path):
    names = ("a\nendmodule", "`define x */", "verilator lint_off", "back\\", "温度")
    network = replace(Model.from_arrays([np.eye(5)], [np.zeros(5)]), output=ClassificationHead("*/", names))
    assert not verify_verilog(network, np.zeros((1, 5), int)).failures
    for name, options in (("module", {}), ("net", {"adders": 2}), ("net", {"input_bits": 3}), ("net", {"stages": 0})):
        with pytest.raises(NomulError):
            network.export(tmp_path, name, "verilog", **options)
    with pytest.raises(NomulError, match="multiplies"):
        generate_network(0, ("int16",)).export(tmp_path, to="verilog")
    assert not list(tmp_path.iterdir())
