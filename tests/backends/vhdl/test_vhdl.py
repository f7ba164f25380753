import re
import subprocess

import numpy as np
import pytest
from filter_bank_networks import build_tone_classifier
from msgspec.structs import replace
from random_image_networks import generate_image_network, generate_images, generate_trained_image_shape
from random_networks import MULTIPLIER_FREE, generate_network
from random_signal_networks import generate_signal_network
from random_truth_table_networks import generate_truth_table_network
from vhdl_lint import assert_vhdl_is_silent

from nomul import Model, NomulError
from nomul.ir import ClassificationHead, ClippedLinearFeature, Encoding, IndicatorFeature, InputSpec
from nomul.ir.band_vectors import generate_band_streams
from nomul.ir.test_vectors import compute_expected_outputs, generate_boundary_inputs, generate_stream
from nomul.util.tools import require_executable, run_tool
from nomul.verification import ghdl
from nomul.verification.verify import verify_vhdl

CLASS_BENCH = """use work.net_pkg.all;
library ieee;
use ieee.std_logic_1164.all;
entity bench is end entity;
architecture simulation of bench is begin
    assert false report to_string(CLASS_TOO_HOT & CLASS_FINE & CLASS_MINUS_1) severity note;
end architecture;
"""


def choose_options(seed, arch="parallel"):
    size = {"stages": [None, 1, 3, 40][seed % 4]} if arch == "parallel" else {"adders": [None, 1, 3, 64][seed % 4]}
    return {"arch": arch, "axi": seed % 3 == 0, "input_bits": 32 if seed % 5 == 0 else None, **size}


def assert_equals_reference(network, directory, vectors, result_count, **options):
    """Lint, synthesize and simulate the export, and return the design's text. The testbench stalls and resets it."""
    design_path = network.export(directory, to="vhdl", vectors=vectors, **options)[0]
    assert_vhdl_is_silent(directory, "model_axis" if options.get("axi") else "model")
    result = ghdl.run_testbench(directory)
    assert (result.failures, len(result.outputs)) == ((), result_count)
    assert network.signal or np.array_equal(result.outputs, compute_expected_outputs(network, vectors))
    return design_path.read_text()


def build_named_network(input_names, labels):
    weights = np.ones((len(labels), len(input_names))) - 2 * np.eye(len(labels), len(input_names))
    network = Model.from_arrays([weights], [np.zeros(len(labels))], input_range=(3, 300))
    inputs = tuple(replace(spec, name=name) for spec, name in zip(network.encoding.inputs, input_names, strict=True))
    return replace(network, encoding=replace(network.encoding, inputs=inputs), output=ClassificationHead("y", labels))


def run_documented_command(directory, file_stem="model"):
    require_executable("ghdl", "ghdl")
    command = re.search(r"^--   (ghdl .*)", (directory / f"{file_stem}_tb.vhd").read_text(), re.MULTILINE)[1]
    return subprocess.run(command, shell=True, cwd=directory, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("arch", ["parallel", "folded"])
@pytest.mark.parametrize("seed", range(6))
def test_random_dense_network_equals_reference(seed, arch, tmp_path):
    network = generate_network(seed, MULTIPLIER_FREE, max_width=10, declared=seed % 2)
    rows = generate_boundary_inputs(network, 30, seed, bounds=network.encoding.input_range)
    assert_equals_reference(network, tmp_path, rows, 30, **choose_options(seed, arch))


@pytest.mark.parametrize("seed", range(6))
def test_random_truth_table_network_equals_reference(seed, tmp_path):
    network = generate_truth_table_network(seed, declared=seed % 2)
    rows = generate_boundary_inputs(network, 40, seed, bounds=network.encoding.input_range)
    assert_equals_reference(network, tmp_path, rows, 40, **choose_options(seed))


@pytest.mark.parametrize("seed", range(1, 6))
def test_random_signal_network_equals_reference(seed, tmp_path):
    network = generate_signal_network(seed, max_width=3)
    window, step = network.signal.window, network.signal.step
    streams = [generate_stream(network.encoding, length, seed) for length in (window + 6 * step, window - 1, window)]
    assert_equals_reference(network, tmp_path, streams, 8, **choose_options(seed))


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_random_filter_bank_network_equals_reference(seed, tmp_path):
    network = generate_signal_network(seed, max_width=3, has_frontend=True)
    window = network.signal.window
    streams = [*generate_band_streams(network, window), generate_stream(network.encoding, window)]
    assert "log2" in assert_equals_reference(network, tmp_path, streams, len(streams), **choose_options(seed))


@pytest.mark.parametrize("seed", range(4))
def test_random_image_network_equals_reference(seed, tmp_path):
    network = generate_image_network(seed, max_width=3)
    assert_equals_reference(network, tmp_path, generate_images(network.encoding, 4, seed), 4, **choose_options(seed))


def assert_synthesized_netlist_passes(network, directory, **options):
    design_path = network.export(directory, to="vhdl", **options)[0]
    command = [require_executable("ghdl", "ghdl"), "--synth", "--std=08", "model.vhd", "-e", "model"]
    package, netlist = design_path.read_bytes().split(b"end package;")[0], run_tool(command, directory).stdout
    design_path.write_bytes(package + b"end package;\n" + netlist)
    assert not ghdl.run_testbench(directory).failures


@pytest.mark.parametrize("seed", [4, 8])
def test_synthesized_truth_tables_equal_reference(seed, tmp_path):
    """These seeds have comparators that `is_zeroed_by_ghdl` detects."""
    assert_synthesized_netlist_passes(generate_truth_table_network(seed), tmp_path)


def test_synthesized_table_with_only_its_last_entries_set_equals_reference(tmp_path):
    network = Model.from_arrays([[[1]]], [[0]], input_range=(0, 63))
    network = replace(network, encoding=replace(network.encoding, features=(ClippedLinearFeature(0, 40, 41),)))
    assert_synthesized_netlist_passes(network, tmp_path, input_bits=6, vectors=np.arange(64)[:, None])


def test_line_memories_equal_reference(tmp_path):
    network = generate_trained_image_shape([((3, 1, 2), 2, 9, 15)], [(10, 20)], (4, 40))
    design = assert_equals_reference(network, tmp_path, generate_images(network.encoding, 4), 4, axi=True)
    assert "circular buffer" in design


@pytest.mark.parametrize("arch", ["parallel", "folded"])
@pytest.mark.parametrize(("input_dtype", "low"), [("int8", -3), ("int8", 2), ("uint8", 2)])
def test_saturation_preserves_the_sentinel_for_every_field_value(arch, input_dtype, low, tmp_path):
    limits = np.iinfo(input_dtype)
    features = ClippedLinearFeature(0, low, 7), IndicatorFeature(0, limits.min, 1)
    encoding = Encoding((InputSpec("number", low, 7, limits.min, 4),), input_dtype, features=features)
    network = replace(Model.from_arrays([np.eye(2)], [np.zeros(2)]), encoding=encoding)
    assert_equals_reference(network, tmp_path, np.arange(limits.min, limits.max + 1)[:, None], 256, arch=arch)


@pytest.mark.parametrize("arch", ["parallel", "folded"])
@pytest.mark.parametrize("weights", [[[1]], [[-1], [0]], [[0], [0], [0]]])
def test_one_bit_ports_and_constant_outputs_equal_reference(weights, arch, tmp_path):
    classes = range(len(weights)) if weights[1:] else None
    network = Model.from_arrays([weights], [np.zeros(len(weights))], input_range=(0, 1), classes=classes)
    assert_equals_reference(network, tmp_path, np.array([[0], [1], [1]]), 3, arch=arch, input_bits=1, axi=True)


@pytest.mark.parametrize(("word_index", "expected_error"), [(2, "class mismatch"), (4, "score mismatch")])
def test_testbench_fails_on_a_wrong_vector(word_index, expected_error, tmp_path):
    *_, vector_path = build_named_network("ab", (0, 1)).export(tmp_path, to="vhdl")
    process = run_documented_command(tmp_path)
    assert (process.returncode, process.stdout.splitlines()[0], process.stderr) == (0, "PASS: 100 samples", "")
    lines = [line.split() for line in vector_path.read_text().splitlines()]
    lines[51][word_index] = f"{int(lines[51][word_index], 16) ^ 1:08x}"
    vector_path.write_text("\n".join(map(" ".join, lines)))
    process = run_documented_command(tmp_path)
    assert process.returncode != 0
    assert "FAIL: 1 errors" in process.stdout
    assert ghdl.run_testbench(tmp_path).failures == (f"the testbench failed: sample 50: {expected_error}",)


@pytest.mark.parametrize(
    ("has_stream", "file_name", "original", "mutation"),
    [
        (False, "model.vhd", "out_ready or not out_valid", "'1'"),
        (False, "model.vhd", "valid <= (others => '0');", "null;"),
        (False, "model_axis.vhd", "else skid_last", "else core_last"),
        (True, "model.vhd", "advance and in_valid", "advance"),
        (True, "model.vhd", "if rst then", "if false then"),
        (True, "model_axis.vhd", "s_axis_tvalid and s_axis_tlast", "s_axis_tlast"),
    ],
)
def test_testbench_fails_on_a_mutated_design(has_stream, file_name, original, mutation, tmp_path):
    network = generate_signal_network(3, max_width=2) if has_stream else build_named_network("ab", (0, 1))
    network.export(tmp_path, to="vhdl", stages=3, axi=True)
    path = tmp_path / file_name
    path.write_text(path.read_text().replace(original, mutation))
    assert ghdl.run_testbench(tmp_path).failures


@pytest.mark.parametrize("arch", ["parallel", "folded"])
def test_package_gives_the_class_indices(arch, tmp_path):
    build_named_network("ab", ("fine", "-1", "too hot")).export(tmp_path, "net", "vhdl", arch=arch)
    (tmp_path / "bench.vhd").write_text(CLASS_BENCH)
    command = [require_executable("ghdl", "ghdl"), "-c", "--std=08", "net.vhd", "bench.vhd", "-r", "bench"]
    assert run_tool(command, tmp_path).stdout.split()[-1] == b"100001"


def test_similar_or_unsafe_column_names_and_labels_stay_text(tmp_path):
    names = "a", "A", "a__saturated", "a_", "_", "温度", "Åß€", "signal", "bits", "x\nend;", "/* psl", '"', "a\x85b\vc"
    network = build_named_network(names, names)
    design = assert_equals_reference(network, tmp_path, generate_boundary_inputs(network, 5), 5, stages=3)
    assert '"温度"' in design


@pytest.mark.parametrize(
    ("name", "expected_entity_name"),
    [
        ("Gate", "Gate"),
        ("stimulus", "stimulus"),
        ("my__gate_", "my_gate"),
        ("Signal", "Signal_core"),
        ("work", "work_core"),
        ("unsigned", "unsigned_core"),
        ("VALID", "VALID_core"),
    ],
)
def test_any_name_gives_a_legal_entity(name, expected_entity_name, tmp_path, caplog):
    build_named_network("ab", (0, 1)).export(tmp_path, name, "vhdl", axi=True, vectors=np.array([[3, 4]]))
    assert (f"the entity is named {expected_entity_name}," in caplog.text) == (name != expected_entity_name)
    assert_vhdl_is_silent(tmp_path, expected_entity_name)
    assert run_documented_command(tmp_path, name).stdout.startswith("PASS")


def test_export_keeps_the_verilog_and_rejects_invalid_options(tmp_path):
    network = build_named_network("ab", (0, 1))
    for options in ({"adders": 2}, {"input_bits": 3}, {"chip": "avr"}, {"kernel": "fused"}):
        with pytest.raises(NomulError):
            network.export(tmp_path, to="vhdl", **options)
    assert not list(tmp_path.iterdir())
    assert not set(network.export(tmp_path, to="verilog")) & set(network.export(tmp_path, to="vhdl"))
    with pytest.raises(NomulError, match="each input field changes from 16-bit"):
        network.export(tmp_path, to="vhdl", input_bits=12)


def test_verify_command_runs_ghdl(cli, tmp_path):
    build_named_network("ab", (0, 1)).save(tmp_path / "model.nomul")
    (tmp_path / "rows.csv").write_text("a,b\n3,4\n300,-7\n")
    arguments = "verify", tmp_path / "model.nomul", tmp_path / "rows.csv", "--on", "vhdl"
    result = cli(*arguments, "--stages", 4, "--axi", "--json").json
    assert (result["ok"], result["tool"][:4], result["notes"]) == (True, "GHDL", [])
    assert (result["rows"], result["boundary_rows"], result["latency"]) == (2, 64, 4)
    assert "--synth needs --on verilog" in cli(*arguments, "--synth", status=2).err
    assert "--simulator does not apply to --on vhdl" in cli(*arguments, "--simulator", "icarus", status=2).err


def limit_cycle_count(monkeypatch, cycle_count):
    monkeypatch.setattr(ghdl, "estimate_cycle_work", lambda design: ghdl.MAX_WORK // cycle_count)


def test_verification_subsamples_rows(monkeypatch):
    limit_cycle_count(monkeypatch, 30)
    result = verify_vhdl(build_named_network("ab", (0, 1)), np.arange(2000).reshape(-1, 2))
    assert (result.failures, result.rows, result.boundary_rows) == ([], 20, 10)
    assert result.notes == tuple(
        f"simulated {counts}, evenly spaced" for counts in ("20 of 1,000 rows", "10 of 64 boundary rows")
    )


def test_verification_subsamples_recordings_and_boundary_streams(monkeypatch):
    limit_cycle_count(monkeypatch, 1536)
    network = build_tone_classifier()
    result = verify_vhdl(network, [generate_stream(network.encoding, 256, seed) for seed in range(5)])
    assert (result.failures, result.rows, result.boundary_rows) == ([], 4, 2)
    assert result.notes == (
        "simulated 1,024 of 1,280 samples, from 4 of 5 recordings",
        "simulated 512 of 10,232 samples, from 2 of 8 boundary streams",
    )
