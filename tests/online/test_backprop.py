import re

import numba
import numpy as np
import pytest

from nomul.online.backprop import BackpropNetwork
from nomul.online.backprop_kernel import run_updates
from nomul.training.integer import IntegerConfig


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("is_float", [False, True])
def test_update_matches_numerical_gradient(activation, is_float):
    formats = IntegerConfig(activation, rate=0.25, rounding="nearest", table_bits=16).build_formats("int16")
    model = BackpropNetwork.from_seed(formats, "int16", True, (50, 19, 5, 3), 1, 0.4, is_float)
    reference = BackpropNetwork.from_seed(formats, "int16", True, (50, 19, 5, 3), 1, 0.4, is_float=True)
    features = np.random.default_rng(0).integers(-2000, 2000, (1, 50)) * (np.arange(50) % 3 > 0)
    model.apply_updates(features, np.array([1]), np.array([0]))

    def compute_loss():
        logits = reference.compute_float_logits(features)[0].astype(float)
        return np.logaddexp(0, logits).sum() - logits[1]

    weight_scale = 2**formats.weight_fraction_bits
    for initial, updated in zip(reference.matrices, model.matrices, strict=True):
        for index in list(np.ndindex(initial.shape))[::7]:
            initial_loss = compute_loss()
            initial[index] += 8
            gradient = (compute_loss() - initial_loss) / 8 * weight_scale
            initial[index] -= 8
            assert (initial[index] - updated[index]) / weight_scale == pytest.approx(0.25 * gradient, abs=2e-3)


def test_integer_kernel_has_no_floating_point_instruction():
    model = BackpropNetwork.from_seed(IntegerConfig().build_formats("int16"), "int16", True, (2, 2, 2), 0)
    model.apply_updates(np.zeros((1, 2), int), np.array([0]), np.array([0]))
    signature = next(types for types in run_updates.signatures if types[0].dtype == numba.int16)
    llvm_ir = numba.njit(signature)(run_updates.py_func).inspect_llvm(signature)
    assert " mul " in llvm_ir
    assert not re.search(r"= (fadd|fsub|fmul|fdiv|fcmp|sitofp|uitofp|fptosi) ", llvm_ir)


def test_update_saturates_weights_and_counts_them():
    formats = IntegerConfig(rate=1, rounding="nearest").build_formats("int8")
    model = BackpropNetwork(formats, "int8", True, [np.full((2, 2), 120)])
    model.apply_updates(np.array([[-4096]]), np.array([0]), np.array([0]))
    assert model.matrices[0].tolist() == [[127, 89], [88, 127]]
    assert model.saturation_count == 2
