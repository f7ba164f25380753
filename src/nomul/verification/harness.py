"""Generation of the programs and modules that wrap an export to run it."""

from pathlib import Path

from nomul.backends.text import load_templates

POISON_BYTE = 0xA5
"""Fills the memory that an export must write before it reads it."""


def write_harness(path: Path, **context: object) -> None:
    """Write to `path` the template of the same name, rendered with `context`."""
    path.write_text(load_templates("nomul.verification").get_template(f"{path.name}.j2").render(context))
