"""Lookup and execution of external tools, each with a timeout."""

import math
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess, Popen, TimeoutExpired

import msgspec

from nomul.errors import CheckFailedError, MissingToolError, NomulError, require

_BASE_TIMEOUT = 45
# poll() takes a 32-bit count of milliseconds.
_MAX_TIMEOUT = 2_000_000


class ToolTimeoutError(CheckFailedError):
    def __init__(self, tool: str, timeout: float) -> None:
        super().__init__(f"{tool} timed out after {timeout:g} s; set NOMUL_TIMEOUT to allow more seconds")


class ToolOutputError(CheckFailedError):
    def __init__(self, tool: str, reason: object) -> None:
        super().__init__(f"cannot parse the output of {tool}: {reason}")


def get_timeout(extra_seconds: float = 0) -> float:
    """Return NOMUL_TIMEOUT if it is set, else the base timeout plus `extra_seconds` for the size of the job."""
    setting = os.environ.get("NOMUL_TIMEOUT") or str(_BASE_TIMEOUT + math.ceil(extra_seconds))
    message = f"NOMUL_TIMEOUT must be a positive number of seconds, not {setting!r}"
    try:
        timeout = float(setting)
    except ValueError:
        raise NomulError(message) from None
    require(timeout > 0, message)
    return min(timeout, _MAX_TIMEOUT)


def require_executable(name: str, package: str) -> str:
    """Return `name`, or raise `MissingToolError` with the Debian `package` to install if it is not on PATH."""
    if not shutil.which(name):
        raise MissingToolError(f"{name} is not installed; on Debian or Ubuntu: apt install {package}")
    return name


def get_tool_name(command: Sequence[str]) -> str:
    """Return the program's name, or the module's for `python -m MODULE`."""
    return command[2] if Path(command[0]).name.startswith("python") and command[1] == "-m" else Path(command[0]).name


def run_tool(command: Sequence[str], directory: Path, extra_seconds: float = 0) -> CompletedProcess[bytes]:
    """Run `command` in `directory`, so that it needs no user-supplied path. Raise `CheckFailedError` if it fails."""
    tool, timeout = get_tool_name(command), get_timeout(extra_seconds)
    try:
        process = Popen(command, cwd=directory, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    except OSError as error:
        raise CheckFailedError(f"cannot start {tool}: {error.strerror}") from None
    with process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except TimeoutExpired:
            raise ToolTimeoutError(tool, timeout) from None
        finally:
            if process.returncode is None:
                _kill_process_tree(process.pid)
    if process.returncode:
        lines = (stderr or stdout).decode(errors="replace").strip().splitlines() or ["no message"]
        cause = next((line for line in lines if "error" in line.lower() or "undefined" in line), lines[-1])
        raise CheckFailedError(f"{tool} failed with status {process.returncode}: {cause.strip()}")
    return CompletedProcess(command, 0, stdout, stderr)


def _kill_process_tree(pid: int) -> None:
    """Tools stay in nomul's process group, so that Ctrl-C reaches them; a timeout must find their descendants."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        process.suspend()
        for child in process.children():
            _kill_process_tree(child.pid)
        process.kill()


def read_version(command: Sequence[str]) -> str:
    """Return the first line that `command` prints."""
    lines = run_tool(command, Path.cwd()).stdout.decode(errors="replace").strip().splitlines()
    if not lines:
        raise ToolOutputError(get_tool_name(command), f"{command[-1]} printed nothing")
    return lines[0]


def read_output_file(path: Path, tool: str, expected_size: int | None = None) -> bytes:
    """Return the content of a file that `tool` must have written."""
    if not path.is_file():
        raise ToolOutputError(tool, f"{path.name} was not written")
    content = path.read_bytes()
    if expected_size not in (None, len(content)):
        raise ToolOutputError(tool, f"{path.name} has {len(content)} bytes, expected {expected_size}")
    return content


def read_json_file[Record](path: Path, tool: str, record_type: type[Record]) -> Record:
    """Like `read_output_file`, decoded and validated as `record_type`."""
    try:
        return msgspec.json.decode(read_output_file(path, tool), type=record_type)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ToolOutputError(tool, error) from None


def count_source_bytes(directory: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in directory.glob(pattern))


def write_files(directory: Path, contents: dict[str, bytes]) -> None:
    for name, content in contents.items():
        (directory / name).write_bytes(content)
