"""Each check of `verify` fails on code that violates it."""

import numpy as np
import pytest

from nomul import Model, NomulError
from nomul.errors import CheckFailedError
from nomul.verification.compilers import Compiler, find_compiler
from nomul.verification.disassembly import count_multiplies
from nomul.verification.emulator import Emulator
from nomul.verification.image import RAM_START, link_image
from nomul.verification.results import RunResult
from nomul.verification.verify import compare_with_reference


def link_source(directory, source, chip, *flags):
    (directory / "code.c").write_text(source)
    return link_image(
        directory, ["code.c"], ["f"], chip, Compiler((*find_compiler(chip, "gcc").command, *flags), "-O2")
    )


@pytest.mark.parametrize(("chip", "flags"), [("cortex-m0", ()), ("rv32ec", ("-march=rv32emc",)), ("avr", ())])
def test_multiply_instruction_is_counted(chip, flags, tmp_path):
    image = link_source(tmp_path, "char f(char a, char b) { return a * b; }", chip, *flags)
    assert count_multiplies(image.instructions) == 1


def test_literal_with_the_encoding_of_a_multiply_is_not_counted(tmp_path):
    image = link_source(tmp_path, "int f(int a) { return a ^ 0x43484348; }", "cortex-m0")
    assert count_multiplies(image.instructions) == 0


def test_link_rejects_compiler_runtime_call(tmp_path):
    with pytest.raises(NomulError, match="__mulsi3"):
        link_source(tmp_path, "int f(int a, int b) { return a * b; }", "rv32ec")


@pytest.mark.parametrize("chip", ["rv32ec", "cortex-m0"])
def test_instructions_and_flash_are_counted(chip, tmp_path):
    image = link_source(tmp_path, "int f(int a, int b) { return a - b; }", chip)
    assert len(image.content) == 4
    assert Emulator(image, chip).call("f", [3, 5]) == (-2, 2)


def test_comparison_fails_on_one_mismatch_or_one_multiply():
    network, rows = Model.from_arrays([[[1]]], [[0]]), np.array([[1], [2]])
    assert not compare_with_reference(network, rows, "host", RunResult("", np.array([[0, 1], [0, 2]]))).failures
    assert (
        "row 2" in compare_with_reference(network, rows, "host", RunResult("", np.array([[0, 1], [0, 3]]))).failures[0]
    )
    assert compare_with_reference(
        network, rows, "host", RunResult("", np.array([[0, 1], [0, 2]]), {"multiplies": 1})
    ).failures


def link_assembly(directory, instructions, chip):
    """Link a function `f` that consists of `instructions`."""
    source = f'__attribute__((naked)) void f(void) {{ __asm__("{instructions}"); }}'
    flags = ["-march=rv32imafc_zicsr", "-mabi=ilp32"] if chip == "rv32ec" else []
    return link_source(directory, source, chip, *flags)


@pytest.mark.parametrize(
    ("chip", "instructions", "expected_count"),
    [
        ("rv32ec", "mulhu a0, a0, a1; divu a0, a0, a1; rem a0, a0, a1; lui a0, 0x2b50; ret", 3),
        ("avr", "fmulsu r16, r17\\n muls r16, r17\\n lds r16, 0x9c00\\n ret", 2),
    ],
)
def test_multiply_variants_are_counted(chip, instructions, expected_count, tmp_path):
    assert count_multiplies(link_assembly(tmp_path, instructions, chip).instructions) == expected_count


@pytest.mark.parametrize(
    ("instruction", "expected_message"),
    [
        ("addi x16, x0, 7", "uses a register that rv32ec lacks"),
        ("c.mv a0, x31", "uses a register that rv32ec lacks"),
        ("lw a0, 0(x27)", "uses a register that rv32ec lacks"),
        ("mul a0, a0, a1", "is an instruction that rv32ec lacks"),
        (".word 0x02b50533", "is an instruction that rv32ec lacks"),
        ("amoadd.w a0, a1, (a0)", "is an instruction that rv32ec lacks"),
        ("flw fa0, 0(a0)", "is an instruction that rv32ec lacks"),
        ("csrr a0, mcycle", "is an instruction that rv32ec lacks"),
        (".word 0x20b54533", "not a valid rv32ec instruction"),
        ("lw a0, 1(x0)", "misaligned access to 0x1,"),
        ("lhu a0, 1(a0)", "misaligned access to 0x20000001"),
        ("sw a1, 2(a0)", "misaligned access to 0x20000002"),
        ("addi a0, a0, 2; c.lw a1, 16(a0)", "misaligned access to 0x20000012"),
        ("addi sp, a0, 1; c.swsp a1, 4(sp)", "misaligned access to 0x20000005"),
        ("addi a0, a0, 64; sh a1, -17(a0)", "misaligned access to 0x2000002f"),
    ],
)
def test_rv32ec_rejects_unsupported_instruction_register_or_alignment(instruction, expected_message, tmp_path):
    with pytest.raises(CheckFailedError, match=expected_message):
        Emulator(link_assembly(tmp_path, f"{instruction}; ret", "rv32ec"), "rv32ec").call("f", [RAM_START])


@pytest.mark.parametrize("instruction", ["ldr r1, [r0]", "ldrh r1, [r0]", "str r1, [r0]", "stmia r0!, {r1}"])
def test_cortex_m0_rejects_misaligned_access(instruction, tmp_path):
    emulator = Emulator(link_assembly(tmp_path, f"{instruction}; bx lr", "cortex-m0"), "cortex-m0")
    assert emulator.call("f", [RAM_START])[1] == 2
    with pytest.raises(CheckFailedError, match="crashed"):
        emulator.call("f", [RAM_START + 1])


@pytest.mark.parametrize(
    ("chip", "loop"),
    [("rv32ec", "1: addi a0, a0, -2; bnez a0, 1b; ret"), ("cortex-m0", "1: sub r0, #2; bne 1b; bx lr")],
)
def test_long_loop_is_counted_exactly_and_infinite_loop_times_out(chip, loop, tmp_path, monkeypatch):
    image = link_assembly(tmp_path, loop, chip)
    assert Emulator(image, chip).call("f", [9_000_000]) == (0, 9_000_001)
    monkeypatch.setenv("NOMUL_TIMEOUT", "0.2")
    with pytest.raises(CheckFailedError, match=r"Unicorn emulator timed out after 0\.2 s"):
        Emulator(image, chip).call("f", [1])


def test_thumb2_multiplies_and_divides_are_counted(tmp_path):
    three_operands = ["mul", "sdiv", "udiv", "smulbb", "smulwt", "smmul", "smuad", "smusdx"]
    four_operands = [
        "mla",
        "mls",
        "smull",
        "umull",
        "smlal",
        "umlal",
        "umaal",
        "smlabb",
        "smlawb",
        "smlad",
        "smlsd",
        "smlald",
        "smmla",
        "smmls",
    ]
    multiplies = [f"{name} r0, r1, r2" for name in three_operands] + [
        f"{name} r0, r1, r2, r3" for name in four_operands
    ]
    others = "ldr.w r0, =0xf002fb01; itt ls; ldmls r0, {r1, r2}; stmls r0, {r1, r2}; bx lr; .ltorg"
    image = link_assembly(tmp_path, "; ".join([*multiplies, others]), "cortex-m4")
    assert count_multiplies(image.instructions) == len(multiplies)


def test_emulator_uses_the_cpu_model_of_the_target(tmp_path):
    image = link_assembly(tmp_path, "smlabb r0, r0, r1, r2; bx lr", "cortex-m4")
    assert Emulator(image, "cortex-m4").call("f", [3, -5, 1]) == (-14, 2)
    with pytest.raises(CheckFailedError, match="crashed"):
        Emulator(image, "cortex-m0").call("f", [3, -5, 1])


@pytest.mark.parametrize("slice_length", [1, 2, 3, 5, 1000])
def test_it_block_is_counted_in_full_across_emulation_slices(slice_length, tmp_path, monkeypatch):
    monkeypatch.setattr("nomul.verification.emulator._SLICE_INSTRUCTIONS", slice_length)
    body = "tst r1, #1; itte eq; addeq r0, #1; addeq r0, #2; addne r0, #100"
    image = link_assembly(tmp_path, f"1: {body}; subs r1, #1; bne 1b; bx lr", "cortex-m4")
    assert Emulator(image, "cortex-m4").call("f", [0, 10]) == (515, 71)
