"""Disassembly of machine code, to count multiplies and to find instructions that a core lacks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nomul.errors import CheckFailedError
from nomul.targets import McuTarget
from nomul.util.optional import require_modules
from nomul.util.tools import ToolOutputError, require_executable, run_tool

# In Arm's ldmls and stmls, "ls" is a condition code.
_MULTIPLY_OR_DIVIDE = re.compile(r"mul|mla|(?<![dt])mls|maal|mu[as]d|fn?m[as]|div|rem")
_RISCV_ACCESS = re.compile(r"(?:c\.)?[ls]([hw])(?:u|sp)?")
_OBJDUMP_LINE = re.compile(r"^ *([0-9a-f]+):\t((?:[0-9a-f]{2} )+) *\t([a-z]+)\s(.*)$", re.MULTILINE)


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str


def disassemble_code(code: bytes, address: int, target: McuTarget) -> list[Instruction]:
    """Decode all of `code`, which starts at `address`, with Capstone."""
    require_modules("verify", "capstone")
    import capstone

    if target.architecture == "riscv":
        decoder = capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC)
    else:
        decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    instructions = list(map(Instruction._make, decoder.disasm_lite(code, address)))
    if (offset := sum(instruction.size for instruction in instructions)) < len(code):
        encoding = code[offset : offset + 4].hex(" ")
        raise CheckFailedError(f"{encoding} at {address + offset:#x} is not a valid {target.name} instruction")
    return instructions


def disassemble_avr(elf_path: Path, text_size: int) -> list[Instruction]:
    """Decode the `text_size` bytes of an ELF file's .text section with avr-objdump."""
    tool = require_executable("avr-objdump", "binutils-avr")
    command = [tool, "--disassemble", "--disassemble-zeroes", "--section=.text", elf_path.name]
    listing = run_tool(command, elf_path.parent).stdout.decode(errors="replace").replace("\n", " \n")
    instructions = [
        Instruction(int(address, 16), len(encoding.split()), mnemonic, operands.strip())
        for address, encoding, mnemonic, operands in _OBJDUMP_LINE.findall(listing)
    ]
    if (decoded_size := sum(instruction.size for instruction in instructions)) != text_size:
        raise ToolOutputError(tool, f"it lists {decoded_size} bytes of instructions, expected {text_size}")
    return instructions


def count_multiplies(instructions: Iterable[Instruction]) -> int:
    """Count multiply, divide and remainder instructions."""
    return sum(bool(_MULTIPLY_OR_DIVIDE.search(instruction.mnemonic)) for instruction in instructions)


def check_instruction_set(instructions: Iterable[Instruction], target: McuTarget) -> None:
    """Raise `CheckFailedError` for an instruction or register that the emulator accepts and `target` lacks."""
    for address, _, mnemonic, operands in instructions:
        if not re.fullmatch(target.mnemonic_pattern, mnemonic):
            reason = "is an instruction"
        elif target.missing_register_pattern and re.search(target.missing_register_pattern, operands):
            reason = "uses a register"
        else:
            continue
        assembly = f"{mnemonic} {operands}".strip()
        raise CheckFailedError(f"'{assembly}' at {address:#x} {reason} that {target.name} lacks")


def find_it_block_increments(instructions: Sequence[Instruction]) -> Iterator[tuple[int, int]]:
    """Yield an address and an instruction count such that each Thumb-2 IT block is counted in full at its start.

    An instruction whose condition fails takes a cycle on the core, but Unicorn calls no hook for it.
    """
    for index, (address, _, mnemonic, _) in enumerate(instructions):
        if re.fullmatch("it[te]*", mnemonic):
            yield address, len(mnemonic)
            yield from ((conditional.address, 0) for conditional in instructions[index + 1 : index + len(mnemonic)])


def find_riscv_accesses(instructions: Iterable[Instruction]) -> Iterator[tuple[int, int, str, int]]:
    """Yield the address, size in bytes, base register and offset of each halfword or word load and store."""
    for address, _, mnemonic, operands in instructions:
        if access := _RISCV_ACCESS.fullmatch(mnemonic):
            if not (operand := re.search(r"(-?\w+)\((\w+)\)", operands)):
                raise ToolOutputError("Capstone", f"'{mnemonic} {operands}' has no memory operand")
            yield address, 4 if access[1] == "w" else 2, operand[2], int(operand[1], 0)
