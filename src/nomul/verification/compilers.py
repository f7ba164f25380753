"""Selection and invocation of a C compiler for the host or for a chip."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from nomul.errors import require
from nomul.targets import MCU_TARGETS, CompilerFamily
from nomul.util.optional import require_modules
from nomul.util.tools import count_source_bytes, read_version, require_executable, run_tool

_HOST_COMPILERS: dict[CompilerFamily, str] = {"gcc": "gcc", "clang": "", "zig": ""}
# The executable of gcc depends on the target, so a target's flags for gcc include it.
_DRIVERS = {"gcc": (), "clang": ("clang",), "zig": (sys.executable, "-m", "ziglang", "cc", "-fno-sanitize=undefined")}
_SOURCE_BYTES_PER_SECOND = 2000
# zig builds its C runtime on first use.
_ZIG_FIRST_RUN_SECONDS = 300


class Compiler(NamedTuple):
    command: tuple[str, ...]
    optimization_flag: str
    family: CompilerFamily = "gcc"

    def build(self, directory: Path, *arguments: str) -> None:
        """Run the compiler in `directory`, with a timeout that grows with the size of the sources there."""
        extra_seconds = count_source_bytes(directory, "*.[ch]") / _SOURCE_BYTES_PER_SECOND
        extra_seconds += _ZIG_FIRST_RUN_SECONDS * ("ziglang" in self.command)
        run_tool([*self.command, self.optimization_flag, "-std=c99", *arguments], directory, extra_seconds)

    def format_version(self) -> str:
        version = read_version([*self.command, "--version"])
        return f"{'zig cc, ' if 'ziglang' in self.command else ''}{version} at {self.optimization_flag}"


def find_compiler(chip: str, family: CompilerFamily | None = None, optimization_flag: str = "-O2") -> Compiler:
    """Return the compiler of `family`, by default the first that is installed, for `chip`, which may be "host".

    Raises:
        NomulError: `family` does not support `chip`, or is not installed.
    """
    target = None if chip == "host" else MCU_TARGETS[chip]
    family_flags = target.compilers if target else _HOST_COMPILERS
    commands = {name: (*_DRIVERS[name], *flags.split()) for name, flags in family_flags.items()}
    family = family or next((name for name, command in commands.items() if shutil.which(command[0])), "gcc")
    require(family in commands, f"the compiler for {chip} must be one of {', '.join(commands)}, got {family}")
    if family == "zig":
        require_modules("verify", "ziglang")
    else:
        gcc_packages = target.gcc_packages if target else "gcc"
        require_executable(commands[family][0], gcc_packages if family == "gcc" else "clang lld")
    return Compiler(commands[family], optimization_flag, family)
