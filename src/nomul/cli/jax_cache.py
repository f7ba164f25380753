"""JAX's persistent compilation cache. It is a setting of the whole process, so only the command line turns it on."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_READ_ERROR = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


@contextmanager
def use_jax_cache() -> Iterator[None]:
    """Enable the cache. JAX recompiles a corrupt entry but never replaces it, so delete it instead of warning."""
    with suppress(OSError):
        cache_directory = user_cache_path("nomul", ensure_exists=True)
        if os.access(cache_directory, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory / "jax"))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if read_error := _READ_ERROR.match(str(message)):
            _delete_entries(read_error[1])
        else:
            show_warning(message, *args, **kwargs)

    warnings.showwarning = handle_warning
    try:
        yield
    finally:
        warnings.showwarning = show_warning


def _delete_entries(module_name: str) -> None:
    """JAX's warning names the compiled module, not the entry's key, so delete all entries of that module."""
    with suppress(OSError, KeyError):
        for path in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{module_name}-*-cache"):
            path.unlink(missing_ok=True)
