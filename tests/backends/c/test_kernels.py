"""Every registered kernel, compiled and compared with the reference."""

import dataclasses
import sys
from itertools import product

import numpy as np
import pytest
from c_flags import SANITIZERS, STRICT
from msgspec.structs import replace
from random_networks import MULTIPLIER_FREE, generate_network

from nomul import Model
from nomul.backends.c.kernels import GatherKernel
from nomul.backends.c.registry import KERNELS, SELECTABLE_KERNEL_NAMES
from nomul.backends.c.selection import select_program
from nomul.ir import Requantize
from nomul.ir.test_vectors import compute_expected_outputs, generate_boundary_inputs
from nomul.util.tools import require_executable, run_tool
from nomul.verification.compilers import Compiler, find_compiler
from nomul.verification.firmware import run_on_host
from nomul.verification.results import InputVectors
from nomul.verification.verify import verify_c

DENSE_KERNELS = [name for name in KERNELS if name != "truth-tables"]
WEIGHT_DTYPES = {"packed": ("ternary",), "multiply": ("int8", "int16")}
FUNCTION_NAMES = {
    "fused": "run_layer_fused",
    "fused-unrolled": "run_layer_fused_unrolled",
    "gather": "accumulate_gather",
    "gather-unrolled": "accumulate_gather_unrolled",
    "scatter": "accumulate_scatter",
    "scatter-unrolled": "accumulate_scatter_unrolled",
    "packed": "accumulate_packed",
    "straight": "SET",
    "multiply": "accumulate_products",
}


def build_supported_network(kernel, seed, max_width=40):
    """Return a random network in which `kernel` supports every layer, or a mixed one if `kernel` is None."""
    if kernel is None:
        return generate_network(seed, max_width=max_width)
    if not KERNELS[kernel].is_fused:
        max_width = min(max_width, 40) if kernel == "straight" else max_width
        return generate_network(seed, WEIGHT_DTYPES.get(kernel, MULTIPLIER_FREE), max_width)
    # The fused function has separate code for a minimum of 0.
    network, (minimum, maximum) = generate_network(seed, MULTIPLIER_FREE), (-100, 100) if seed % 2 else (0, 255)
    *hidden, last = network.layers
    hidden = [replace(layer, requantize=Requantize(layer.requantize.shift, minimum, maximum)) for layer in hidden]
    return replace(network, layers=(*hidden, replace(last, requantize=Requantize(np.zeros(last.out_features)))))


def export_with_kernel(network, kernel, output_directory, chip=None):
    """Export `network`, and assert that every layer uses `kernel` unless it is None."""
    network.export(output_directory, kernel=kernel, chip=chip)
    if kernel:
        assert set(select_program(network, chip, kernel=kernel).kernels) == {kernel}
        assert f"model_{FUNCTION_NAMES[kernel]}(" in (output_directory / "model.c").read_text()


@pytest.mark.parametrize("kernel", [*DENSE_KERNELS, None])
@pytest.mark.parametrize(("case_index", "max_width"), list(enumerate([600, 40, 40, 40, 40])))
def test_kernel_is_exact_under_sanitizers(kernel, case_index, max_width, tmp_path):
    seed = 5 * [*DENSE_KERNELS, None].index(kernel) + case_index
    network = build_supported_network(kernel, seed, max_width)
    export_with_kernel(network, kernel, tmp_path)
    inputs = generate_boundary_inputs(network, 200, seed)
    compiler = Compiler((*find_compiler("host", "gcc").command, *STRICT, *SANITIZERS), "-O1")
    result = run_on_host(tmp_path, InputVectors(inputs, network.output.score_count, 0), compiler)
    assert np.array_equal(result.outputs, compute_expected_outputs(network, inputs))


@pytest.mark.parametrize(("seed", "kernel"), list(enumerate([*DENSE_KERNELS, None] * 4, 100)))
def test_kernel_compiles_without_warnings_as_c_and_cpp(seed, kernel, tmp_path):
    export_with_kernel(build_supported_network(kernel, seed), kernel, tmp_path)
    commands = [find_compiler(*pair).command for pair in (("host", "clang"), ("cortex-m0", "gcc"), ("avr", "gcc"))]
    commands = [(*command, "-std=c99") for command in commands]
    commands += [(require_executable(name, name), "-x", "c++") for name in ("g++", "clang")]
    for command in commands:
        assert not run_tool([*command, *STRICT, "-ffreestanding", "-fsyntax-only", "model.c"], tmp_path).stderr


@pytest.mark.parametrize(("seed", "kernel"), list(enumerate(SELECTABLE_KERNEL_NAMES * 2, 200)))
@pytest.mark.parametrize(
    ("chip", "family"), [("rv32ec", "gcc"), *product(("cortex-m0", "cortex-m4"), ("gcc", "clang")), ("avr", "gcc")]
)
@pytest.mark.parametrize("level", ["2", "s"])
def test_kernel_is_exact_on_chip_without_library_or_multiply(seed, kernel, chip, family, level, tmp_path):
    network = build_supported_network(kernel, seed)
    export_with_kernel(network, kernel, tmp_path, chip)
    result = verify_c(network, generate_boundary_inputs(network, 20, seed), chip, family, level, kernel=kernel)
    assert (result.failures, result.metrics["multiplies"]) == ([], 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("chip", ["rv32ec", "cortex-m0", "cortex-m4"])
def test_multiply_kernel_uses_hardware_multiplier_only_if_present(seed, chip):
    network = generate_network(seed, ("int8", "int16"))
    result = verify_c(network, generate_boundary_inputs(network, 20), chip, "gcc")
    assert not result.failures
    assert (result.metrics["multiplies"] > 0) == (chip != "rv32ec")


def test_unsupported_kernel_is_reported_for_each_layer(tmp_path):
    Model.from_arrays([[[100, 1]], [[1], [-1]]], [[0], [0, 0]]).save(tmp_path / "m.nomul")
    result = run_tool([sys.executable, "-m", "nomul", "export", "m.nomul", "--kernel", "packed", "-o", "c"], tmp_path)
    assert result.stderr.decode().endswith("layer 1 uses multiply, layer 2 uses packed\n")


def test_registered_kernel_is_selectable_before_calibration(monkeypatch):
    class RenamedKernel(GatherKernel):
        def lower_layer(self, operands):
            calls = super().lower_layer(operands)
            return [dataclasses.replace(call, function=call.function._replace(name="uncalibrated")) for call in calls]

    monkeypatch.setitem(KERNELS, "renamed", RenamedKernel())
    assert set(select_program(generate_network(0, MULTIPLIER_FREE), kernel="renamed").kernels) == {"renamed"}
