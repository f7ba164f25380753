"""Atomic file writes: a reader sees either the old content or all of the new content."""

import os
import secrets
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nomul.errors import require

StrPath = str | os.PathLike[str]


def check_writable(path: Path, inputs: Sequence[Path | None] = ()) -> None:
    """Raise `NomulError` if `path` cannot be written or is one of `inputs`. Call it before computing the content."""
    for source in inputs:
        is_input = source and path.is_file() and _is_same_file(path, source)
        require(not is_input, f"{path} is also an input; specify another output file")
    require(not path.is_dir(), f"{path} is a directory; specify an output file")
    require(path.parent.is_dir(), f"cannot write {path}: there is no directory {path.parent}")
    is_writable = os.access(path.parent, os.W_OK) or path.is_char_device()
    require(is_writable, f"cannot write {path}: its directory is read-only")


def _is_same_file(path: Path, source: Path) -> bool:
    """Compare inodes. The `source` "-" is standard input, which may be redirected from `path`."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat())
    return False


def write_atomically(contents: Mapping[Path, bytes | Iterable[bytes]]) -> None:
    """Write all `contents` to temporary files, and replace the destinations only after every one is synced."""
    temporary_paths: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            check_writable(path)
            chunks = [content] if isinstance(content, bytes) else content
            if path.exists() and not path.is_file():
                # A device or a pipe, such as /dev/null, is written to and never replaced.
                with path.open("wb") as device:
                    device.writelines(chunks)
                continue
            target = path.resolve()
            temporary_paths[target] = temporary_path = target.with_name(f".nomul-{secrets.token_hex(6)}.tmp")
            with temporary_path.open("xb") as file:
                if target.exists():
                    temporary_path.chmod(target.stat().st_mode)
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
        for target, temporary_path in temporary_paths.items():
            temporary_path.replace(target)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)
