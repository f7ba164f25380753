"""Freestanding linking of exported C, and the contents of the resulting ELF file."""

import io
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nomul.targets import MCU_TARGETS
from nomul.util.optional import require_modules
from nomul.util.tools import ToolOutputError, get_tool_name, read_output_file
from nomul.verification.compilers import Compiler
from nomul.verification.disassembly import Instruction, count_multiplies, disassemble_avr, disassemble_code

FLASH_START, RAM_START = 0x1000, 0x2000_0000
DETECTOR_FUNCTIONS = "model_detector_init", "model_detect"

_LINKER_SECTIONS = f"""
SECTIONS {{
    . = {FLASH_START};
    .text : {{ *(.text*) }}
    .rodata : {{ *(.rodata* .srodata* .progmem*) }}
    . = {RAM_START};
    .data : {{ *(.data* .sdata* .bss* .sbss* COMMON) }}
    /DISCARD/ : {{ *(.eh_frame* .ARM.exidx* .ARM.extab* .note*) }}
}}
"""


class Image(NamedTuple):
    """A linked program.

    Attributes:
        content: The bytes of flash, from `FLASH_START`.
        static_data: The initial bytes of RAM, from `RAM_START`. Exported code has none.
        functions: The address range of each function.
    """

    content: bytes
    static_data: bytes
    functions: dict[str, range]
    instructions: list[Instruction]

    def compute_metrics(self, stack_depth: int) -> dict[str, float]:
        """Return the metrics multiplies, flash and ram, where `stack_depth` is in bytes."""
        ram_size = len(self.static_data) + stack_depth
        return {"multiplies": count_multiplies(self.instructions), "flash": len(self.content), "ram": ram_size}


def link_streaming_image(
    directory: Path, chip: str, compiler: Compiler, functions: Sequence[str] = (), sources: Sequence[str] = ()
) -> Image:
    """Link only what `model_stream_init`, `model_push` and `functions` need, from model.c and `sources`."""
    arguments = ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "model.c", *sources]
    return link_image(directory, arguments, ["model_push", "model_stream_init", *functions], chip, compiler)


def measure_detector(
    directory: Path, chip: str, compiler: Compiler, stream_image: Image, size: int
) -> dict[str, float]:
    """Return what a detector, whose struct has `size` bytes, adds to `stream_image`, and the multiplies of both."""
    image = link_streaming_image(directory, chip, compiler, DETECTOR_FUNCTIONS)
    flash = len(image.content) - len(stream_image.content)
    return {"multiplies": count_multiplies(image.instructions), "detector_flash": flash, "detector_ram": size}


def link_image(directory: Path, sources: list[str], entry_points: list[str], chip: str, compiler: Compiler) -> Image:
    """Link `sources` without any library, so that a call of one, a compiler runtime included, raises an error."""
    require_modules("verify", "elftools")
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    script = f"ENTRY({entry_points[0]})\nEXTERN({' '.join(entry_points)})\n{_LINKER_SECTIONS}"
    (directory / "image.ld").write_text(script)
    compiler.build(directory, "-g", "-ffreestanding", "-nostdlib", "-T", "image.ld", *sources, "-o", "image.elf")
    tool, target = get_tool_name(compiler.command), MCU_TARGETS[chip]
    try:
        elf = ELFFile(io.BytesIO(read_output_file(directory / "image.elf", tool)))
        sections = {section.name: section for section in elf.iter_sections()}
        code, text_index = sections[".text"].data(), elf.get_section_index(".text")
        symbols = list(sections[".symtab"].iter_symbols())  # type: ignore[attr-defined]
    except (ELFError, KeyError) as error:
        raise ToolOutputError(tool, f"image.elf is not an ELF file with code and symbols ({error})") from None
    content = b""
    for name in (".text", ".rodata"):
        if name in sections:
            content = content.ljust(sections[name]["sh_addr"] - FLASH_START, b"\0") + sections[name].data()
    functions = {
        symbol.name: range(symbol["st_value"] & ~1, (symbol["st_value"] & ~1) + symbol["st_size"])
        for symbol in symbols
        if symbol["st_info"]["type"] == "STT_FUNC"
    }
    if undefined := [entry for entry in entry_points if entry not in functions]:
        raise ToolOutputError(tool, f"image.elf does not define {undefined[0]}")
    if target.architecture == "avr":
        instructions = disassemble_avr(directory / "image.elf", len(code))
    else:
        # Arm's mapping symbols mark Thumb code ($t) and the literal pools and branch tables within it ($d).
        is_code = {0: True} | {
            symbol["st_value"] - FLASH_START: symbol.name.startswith("$t")
            for symbol in symbols
            if target.architecture == "arm" and symbol["st_shndx"] == text_index and symbol.name[:2] in ("$t", "$d")
        }
        instructions = [
            instruction
            for start, stop in pairwise([*sorted(is_code), len(code)])
            if is_code[start]
            for instruction in disassemble_code(code[start:stop], FLASH_START + start, target)
        ]
    static_data = sections[".data"].data() if ".data" in sections else b""
    return Image(content, static_data, functions, instructions)
