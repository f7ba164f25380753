"""Formats a design of `nomul.backends.rtl` as VHDL-2008, with a self-checking testbench."""

import logging
from typing import Any

from nomul.backends.rtl.backend import HdlBackend
from nomul.backends.vhdl.constants import is_zeroed_by_ghdl
from nomul.backends.vhdl.expressions import VhdlFormatter
from nomul.backends.vhdl.identifiers import choose_entity_name

_logger = logging.getLogger(__name__)

# It stands for the entity's name until the design's other identifiers are known. `escape_comment` never outputs it.
_NAME_PLACEHOLDER = "\0"


class _VhdlBackend(HdlBackend):
    LANGUAGE, SOURCE_SUFFIX, VECTOR_SUFFIX = "VHDL", ".vhd", ".txt"

    def _format_sources(self, templates: dict[str, str], context: dict[str, Any]) -> dict[str, str]:
        name = context["name"]
        if context["arch"] == "parallel":
            context["formatter"] = VhdlFormatter(context["datapath"], context["port"])
        context |= {"name": _NAME_PLACEHOLDER, "file_stem": name, "is_zeroed_by_ghdl": is_zeroed_by_ghdl}
        files = self._render_templates(templates, context)
        entity_name = choose_entity_name(name, files[name + self.SOURCE_SUFFIX])
        if entity_name != name:
            _logger.warning(
                "the entity is named %s, as %r is not a legal and unused VHDL identifier", entity_name, name
            )
        return {file: text.replace(_NAME_PLACEHOLDER, entity_name) for file, text in files.items()}


emit = _VhdlBackend().emit
