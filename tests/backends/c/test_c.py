"""C export: options, names and file replacement."""

import sys

import numpy as np
import pytest
from c_flags import STRICT
from msgspec.structs import replace
from random_networks import MULTIPLIER_FREE, generate_network

from nomul import Model, NomulError
from nomul.ir import ClassificationHead
from nomul.ir.test_vectors import generate_boundary_inputs
from nomul.util.tools import run_tool
from nomul.verification.compilers import find_compiler
from nomul.verification.verify import verify_c

SPECIAL_NAMES = ('a "b"', "*/ x /*", "line\nbreak", "what??/", "int", "größe", "温度", "back\\", "A B", "a_b", "=1+1")


@pytest.mark.parametrize("target", ["rv32ec", "cortex-m0", "host"])
def test_verify_c_passes_with_zig_from_pip(target):
    network = generate_network(3, MULTIPLIER_FREE)
    result = verify_c(network, generate_boundary_inputs(network, 20), target, "zig")
    assert result.tool.startswith("zig")
    assert not result.failures


@pytest.mark.parametrize("seed", range(300, 305))
@pytest.mark.parametrize("chip", ["rv32ec", "cortex-m0", "cortex-m4", "avr"])
def test_constant_time_latency_is_independent_of_input(seed, chip):
    network, unit = generate_network(seed, MULTIPLIER_FREE), "cycles" if chip == "avr" else "instructions"
    result = verify_c(network, generate_boundary_inputs(network, 20), chip, "gcc", constant_time=True)
    assert (result.failures, result.metrics[f"mean_{unit}"]) == ([], result.metrics[f"worst_{unit}"])


def test_network_with_only_zero_weights_is_exact():
    network = Model.from_arrays([np.zeros((2, 3))], [[1, 2]], classes=[0, 1])
    assert not verify_c(network, np.zeros((1, 3), int), "host").failures


def test_special_characters_in_names_are_escaped(tmp_path):
    count = len(SPECIAL_NAMES)
    network = Model.from_arrays([np.eye(count)], [np.zeros(count)])
    inputs = tuple(replace(spec, name=name) for spec, name in zip(network.encoding.inputs, SPECIAL_NAMES, strict=True))
    network = replace(
        network, encoding=replace(network.encoding, inputs=inputs), output=ClassificationHead("*/", SPECIAL_NAMES)
    )
    network.export(tmp_path)
    (tmp_path / "names.c").write_text(
        '#include <stdio.h>\n#include "model.h"\nstatic const char *const names[] = model_CLASS_NAMES;\n'
        'int main(void) { for (int n = 0; n < model_SCORES; n++) printf("%s|", names[n]); return 0; }\n'
    )
    find_compiler("host", "gcc").build(tmp_path, *STRICT, "model.c", "names.c", "-o", "names")
    assert run_tool([str(tmp_path / "names")], tmp_path).stdout.decode().split("|")[:-1] == list(SPECIAL_NAMES)


@pytest.mark.parametrize("name", ["2fast", "my-model", "", "_hidden", "int", "../up", "stdint"])
def test_export_rejects_invalid_name(name, tmp_path):
    with pytest.raises(NomulError, match="the name"):
        generate_network(0).export(tmp_path / "out", name)
    assert not list(tmp_path.iterdir())


def test_export_replaces_only_generated_files(tmp_path):
    generate_network(0).export(tmp_path)
    header = generate_network(1).export(tmp_path, force=True)[0].read_text()
    (tmp_path / "model.c").write_text("int user_code;")
    with pytest.raises(NomulError, match="not written by nomul"):
        generate_network(2).export(tmp_path, force=True)
    assert ((tmp_path / "model.c").read_text(), (tmp_path / "model.h").read_text()) == ("int user_code;", header)


def test_import_of_cost_and_export_loads_no_heavy_module(tmp_path):
    script = "import sys, nomul.cost.statistics, nomul.backends.arduino; print({'jinja2', 'polars'} & set(sys.modules))"
    assert run_tool([sys.executable, "-c", script], tmp_path).stdout.strip() == b"set()"
