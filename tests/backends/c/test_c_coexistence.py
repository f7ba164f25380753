"""Generated C together with other models, users' macros, system headers and other data in flash."""

import re
from pathlib import Path

import numpy as np
import pytest
from c_flags import STRICT
from random_networks import MULTIPLIER_FREE, generate_network

import nomul
from nomul import Model, NomulError
from nomul.backends.text import make_identifiers
from nomul.util.tools import require_executable, run_tool
from nomul.verification.compilers import find_compiler

ARDUINO_DIRECTORY = Path("/usr/share/arduino/hardware/arduino/avr")
USER_MACROS = ("B1", "B2", "WIDTH", "CLASSES", "TERM", "INLINE", "ROUTINE", "BARRIER", "IN_FLASH", "table", "multiply")


def build_classifier(labels=("a", "b")):
    return Model.from_arrays([np.eye(2), [[1, -1], [-1, 1]]], [[0, 0], [0, 0]], classes=labels)


@pytest.fixture(scope="module")
def exported_models(tmp_path_factory):
    """Return a directory of models that together use every template, and the lines that include them."""
    directory, rows = tmp_path_factory.mktemp("models"), np.random.default_rng(0).integers(0, 200, (60, 3))
    estimator = nomul.Classifier(
        (4,), method="integer", options={"activation": "sigmoid", "table_bits": 7}, effort=0.02
    )
    backprop_network = estimator.fit(rows, rows.argmax(axis=1)).network_
    for copy in "ab":
        backprop_network.export(directory, f"backprop_{copy}", trainable=True)
        build_classifier().export(directory, f"counters_{copy}", trainable=True)
        build_classifier().export(directory, f"fused_{copy}", kernel="fused")
        generate_network(1, MULTIPLIER_FREE).export(directory, f"branchless_{copy}", constant_time=True)
        for kernel in ("scatter", "packed"):
            generate_network(2, ("ternary",)).export(directory, f"{kernel}_{copy}", kernel=kernel)
    return directory, "".join(f'#include "{path.name}"\n' for path in sorted(directory.glob("*.c")))


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("clang", "-x", "c++")])
def test_models_and_user_macros_share_a_translation_unit(compiler, exported_models, tmp_path):
    directory, includes = exported_models
    definitions = "".join(f"#define {name} 7\n" for name in USER_MACROS)
    checks = "".join(f"#if {name} != 7\n#error {name} changed\n#endif\n" for name in USER_MACROS)
    (tmp_path / "all.c").write_text(definitions + includes + checks)
    command = [require_executable(compiler[0], compiler[0]), *compiler[1:], *STRICT, "-I", directory, "-fsyntax-only"]
    assert not run_tool([*command, "all.c"], tmp_path).stderr


@pytest.mark.parametrize("layout", ["#include <Arduino.h>\n{}", "{}#include <Arduino.h>\n"])
def test_models_compile_before_and_after_arduino_header(layout, exported_models, tmp_path):
    require_executable("arduino-builder", "arduino-builder arduino-core-avr")
    directory, includes = exported_models
    (tmp_path / "all.cpp").write_text(layout.format(includes) + "int mask = B1;\n")
    paths = [f"-I{path}" for path in (directory, *(ARDUINO_DIRECTORY / p for p in ("cores/arduino", "variants/mega")))]
    flags = "-mmcu=atmega2560", "-DF_CPU=16000000L", "-std=gnu++11", "-Os", "-Wall", "-Werror"
    assert not run_tool(["avr-g++", *flags, *paths, "-c", "all.cpp"], tmp_path).stderr


def test_export_rejects_toolchain_header_names(tmp_path):
    require_executable("arduino-builder", "arduino-builder arduino-core-avr")
    headers = [*ARDUINO_DIRECTORY.glob("cores/*/*.h"), *ARDUINO_DIRECTORY.glob("libraries/*/src/*.h")]
    names = {path.stem for path in (*headers, *Path("/usr/lib/avr/include").glob("*.h"))}
    for name in sorted(names | {"features", "Time", "stream"}):
        for output_format in ("c", "arduino"):
            with pytest.raises(NomulError, match=f"the name '{name}'"):
                build_classifier().export(tmp_path, name, output_format)
    assert not list(tmp_path.iterdir())


def link_for_atmega2560(directory, *flags):
    """Link 70,000 bytes of PROGMEM before the model, with a program that prints the scores of one row."""
    build_classifier().export(directory, kernel="gather")  # Straight-line code has no table.
    (directory / "main.c").write_text(
        '#include <avr/interrupt.h>\n#include <avr/pgmspace.h>\n#include <avr/sleep.h>\n#include "model.h"\n'
        + "".join(f"const char filler{index}[17500] PROGMEM = {{1}};\n" for index in range(4))
        + """static void write_character(char character) { __builtin_avr_delay_cycles(200); UDR0 = character; }
        int main(void) {
            model_input_t input[] = {9, 4};
            int32_t scores[2];
            UCSR0B = 1 << TXEN0;
            model_predict(input, scores);
            write_character('='); write_character('5' + scores[1]);
            write_character('0' + scores[0]); write_character('\\n');
            cli();
            sleep_mode();
        }"""
    )
    run_tool(
        [find_compiler("avr").command[0], "-mmcu=atmega2560", "-Os", *flags, "main.c", "model.c", "-o", "a.elf"],
        directory,
    )


@pytest.mark.parametrize("flags", [(), ("-flto", "-mrelax", "-Wl,--gc-sections")])
def test_avr_scores_are_exact_after_70_kb_of_progmem(flags, tmp_path):
    link_for_atmega2560(tmp_path, *flags)
    result = run_tool([require_executable("simavr", "simavr"), "-m", "atmega2560", "-f", "16000000", "a.elf"], tmp_path)
    assert b"=05" in result.stdout + result.stderr


def test_avr_table_above_64_kb_is_a_link_error(tmp_path):
    find_compiler("avr")
    with pytest.raises(NomulError, match=r"ld returned 1|nomul_table_above_64KB"):
        link_for_atmega2560(tmp_path, "-Wl,-Ttext=0x10000")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((-1, 0), "MINUS_1 0"),
        ((-1, 1, 1.5, -1.5, 15), "MINUS_1 1 1_5 MINUS_1_5 15"),
        ((".5", "5", "-.5", "\N{MINUS SIGN}5"), "POINT_5 5 MINUS_POINT_5 MINUS_5"),
        (("1.5", "1-5", "1 5"), "1_POINT_5 1_MINUS_5 1_5"),
        (("A+", "A", "A-", "B"), "A_PLUS A A_MINUS B"),
        (("+", "-"), "PLUS MINUS"),
        (("x-axis", "PM2.5", "sensor-1", "10%-20%", "65+", "at -5"), "X_AXIS PM2_5 SENSOR_1 10_20 65 AT_MINUS_5"),
        (("a b", "a_b", "温度"), "0_A_B 1_A_B 2"),
    ],
)
def test_identifiers_keep_signs_and_points_distinct(names, expected):
    assert make_identifiers(names) == expected.split()


def test_class_named_names_does_not_collide_with_the_names_macro(tmp_path):
    header = build_classifier(("dates", "names")).export(tmp_path)[0].read_text()
    assert re.findall(r"(model_CLASS_\w+) = \d", header) == ["model_CLASS_DATES", "model_CLASS_NAMES_"]
