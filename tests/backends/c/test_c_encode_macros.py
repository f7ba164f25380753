"""The header's conversion macros, compiled and compared with `Model.encode`."""

import numpy as np
import pandas as pd
import pytest
from c_flags import SANITIZERS, STRICT
from msgspec.structs import replace

from nomul import Model
from nomul.ir import ClippedLinearFeature, Dense, Encoding, InputSpec, RegressionHead, RegressionTarget, Requantize
from nomul.ir.source import StoredReadOptions, TrainingSource
from nomul.util.tools import require_executable, run_tool
from nomul.verification.compilers import find_compiler

INT32_MIN = -(2**31)
INPUTS = (
    InputSpec("volts", 1000, 16_000, 8000, 8000, decimals=4),
    InputSpec("count", -100, 3000, INT32_MIN, 5),
    InputSpec("time", 0, 100_000, 7, 7, origin=1_700_000_000.0),
    InputSpec("pressure", -500, 500, INT32_MIN, 0, decimals=1, origin=1013.25),
    InputSpec("mass", INT32_MIN + 1, -5, INT32_MIN, -5, decimals=-2),
    InputSpec("motor", -1, 1, -1, -1, categories=("ac", "dc")),
)


def build_model(inputs=INPUTS, input_dtype="int32"):
    encoding = Encoding(inputs, input_dtype, features=(ClippedLinearFeature(0, inputs[0].low, inputs[0].low + 1),))
    layer = Dense(np.ones((1, 1)), np.zeros(1), Requantize(np.zeros(1)), "ternary")
    return Model(encoding, (layer,), RegressionHead((RegressionTarget("flow rate", -0.125, 1e-7),)))


def evaluate_expressions(directory, expressions, compiler=("gcc", "-std=c99", *SANITIZERS)):
    statements = "".join(f'    printf("%.17g\\n", (double)({expression}));\n' for expression in expressions)
    (directory / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\n#include "model.h"\n'
        f"int main(void)\n{{\n    int calls = 0;\n{statements}    (void)calls;\n    return 0;\n}}\n"
    )
    run_tool([require_executable(compiler[0], compiler[0]), *compiler[1:], *STRICT, "main.c", "-o", "main"], directory)
    return list(map(float, run_tool([str(directory / "main")], directory).stdout.split()))


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", *SANITIZERS), ("clang", "-x", "c++", "-O1")])
def test_encode_macros_equal_model_encode(compiler, tmp_path):
    rng, model = np.random.default_rng(0), build_model(INPUTS[:-1])
    columns = {}
    for spec in model.encoding.inputs:
        # Half-integers are ties after scaling.
        scaled = np.r_[rng.integers(spec.low, spec.high, 30) + 0.5, rng.uniform(spec.low, spec.high, 10)]
        scaled = np.r_[scaled, spec.low - 0.5, spec.low + 0.5, spec.high - 0.5, spec.high + 0.5, -0.5, INT32_MIN]
        columns[spec.name] = np.r_[scaled / 10.0**spec.decimals + spec.origin, -1e300, 1e300, np.nan]
    model.export(tmp_path)
    expressions = [
        f"model_ENCODE_{name.upper()}({'NAN' if np.isnan(value) else value})"
        for name, values in columns.items()
        for value in values
    ]
    assert (
        evaluate_expressions(tmp_path, expressions, compiler) == model.encode(pd.DataFrame(columns)).T.ravel().tolist()
    )


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", *SANITIZERS), ("g++",), ("clang", "-std=c99")])
def test_encode_macros_accept_every_arithmetic_type(compiler, tmp_path):
    build_model().export(tmp_path)
    expected = {
        "model_ENCODE_VOLTS(3.3)": 16_000,
        "model_ENCODE_VOLTS(1)": 10_000,
        "model_ENCODE_VOLTS(-INFINITY)": 1000,
        "model_ENCODE_COUNT((int8_t)-7)": -7,
        "model_ENCODE_COUNT((uint16_t)65535)": 3000,
        "model_ENCODE_COUNT(UINT32_MAX)": 3000,
        "model_ENCODE_COUNT(UINT64_MAX)": 3000,
        "model_ENCODE_COUNT(12u)": 12,
        "model_ENCODE_COUNT(INT32_MIN)": -100,
        "model_ENCODE_COUNT(INT64_MIN)": -100,
        "model_ENCODE_COUNT(((int64_t)1 << 32) + 5)": 3000,
        "model_ENCODE_COUNT(2.5f)": 2,
        "model_ENCODE_COUNT(3.5L)": 4,
        "model_ENCODE_TIME(1700000123UL)": 123,
        "model_ENCODE_TIME(0)": 0,
        "model_ENCODE_MOTOR(model_CODE5_DC)": 1,
        "model_ENCODE_MOTOR(1.0)": 1,
        "model_ENCODE_MOTOR(2)": -1,
        "model_ENCODE_MOTOR(-9)": -1,
        "model_ENCODE_MOTOR(NAN)": -1,
        "model_ENCODE_COUNT(++calls)": 1,
        "model_ENCODE_COUNT(++calls * 1.0)": 2,
        "model_ENCODE_VOLTS(++calls * 0.1)": 3000,
        "model_ENCODE_MOTOR(++calls - 4)": 0,
        "calls": 4,
        "8 * model_SCALE_FLOW_RATE": -1,
        "model_OFFSET_FLOW_RATE": 1e-7,
    }
    assert dict(zip(expected, evaluate_expressions(tmp_path, expected, compiler), strict=True)) == expected


def test_encode_macros_map_stored_missing_values(tmp_path):
    source = TrainingSource(StoredReadOptions(missing=("-9999", "99.9", "1", "none")))
    replace(build_model(), source=source).export(tmp_path)
    calls = "COUNT(-9999)", "COUNT(-9999.0)", "PRESSURE(99.9)", "PRESSURE(99.9f)", "COUNT(-9998)", "MOTOR(1)"
    assert evaluate_expressions(tmp_path, [f"model_ENCODE_{call}" for call in calls]) == [INT32_MIN] * 4 + [-100, 1]


@pytest.mark.parametrize("input_dtype", ["int8", "uint8", "int16", "uint16"])
def test_encode_macros_saturate_above_the_sentinel(input_dtype, tmp_path):
    limits = np.iinfo(input_dtype)
    build_model((InputSpec("x", limits.min + 1, limits.max, limits.min, 1),), input_dtype).export(tmp_path)
    arguments = limits.min, -1e9, 100_000, 1e9, "NAN"
    expected = [limits.min + 1, limits.min + 1, limits.max, limits.max, limits.min]
    assert evaluate_expressions(tmp_path, [f"model_ENCODE_X({argument})" for argument in arguments]) == expected


def test_encode_macros_are_exact_on_avr(tmp_path):
    build_model().export(tmp_path)
    checks = {
        "VOLTS(one * 3.3)": 16_000,
        "VOLTS(one * 1.2345)": 12_345,
        "COUNT(one * 2.5)": 2,
        "COUNT(one * -3.5)": -4,
        "COUNT(one * 65535u)": 3000,
        "COUNT(one * NAN)": INT32_MIN,
        "TIME(one * 1700070001L)": 70_001,
        "MASS(one * -1e30)": INT32_MIN + 1,
        "MOTOR(one * 256)": -1,
    }
    (tmp_path / "main.c").write_text(
        '#include <avr/interrupt.h>\n#include <avr/sleep.h>\n#include <math.h>\n#include "model.h"\n'
        "static void write_character(char character) { __builtin_avr_delay_cycles(200); UDR0 = character; }\n"
        "int main(void) { volatile int one = 1; UCSR0B = 1 << TXEN0; write_character('=');\n"
        + "".join(f"write_character('0' + (model_ENCODE_{call} == {expected}));\n" for call, expected in checks.items())
        + "write_character('\\n'); cli(); sleep_mode(); }\n"
    )
    find_compiler("avr", "gcc", "-Os").build(tmp_path, "main.c", "-o", "main.elf")
    result = run_tool(
        [require_executable("simavr", "simavr"), "-m", "atmega1284p", "-f", "16000000", "main.elf"], tmp_path
    )
    assert b"=" + b"1" * len(checks) in result.stdout + result.stderr


@pytest.mark.parametrize("chip", ["avr", "cortex-m0", "rv32ec"])
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_integer_arguments_need_no_floating_point(chip, level, tmp_path):
    build_model().export(tmp_path)
    (tmp_path / "main.c").write_text(
        '#include "model.h"\nint32_t convert(int16_t a, uint32_t b)\n'
        "{ return model_ENCODE_COUNT(a) + model_ENCODE_TIME(b) + model_ENCODE_MOTOR(a); }\n"
    )
    find_compiler(chip, "gcc", level).build(tmp_path, *STRICT, "-ffreestanding", "-S", "main.c")
    assembly = (tmp_path / "main.s").read_text()
    assert "convert" in assembly
    assert not [helper for helper in ("sf2", "sf3", "df2", "df3", "__aeabi_d", "_real") if helper in assembly]
