"""The thread pools of JAX and Polars do not survive `os.fork`, so a forked child would deadlock on them."""

import os

from nomul.errors import require

_first_process_ids: dict[str, int] = {}


def require_unforked_process(library_name: str) -> None:
    """Call before each use of the library. Raises `NomulError` if a parent process made the first call."""
    require(
        _first_process_ids.setdefault(library_name, os.getpid()) == os.getpid(),
        f"{library_name} cannot run in a process forked after its first use; use the 'spawn' start method",
    )
