"""Chooses the entity's name. VHDL ignores case, and forbids consecutive and trailing underscores."""

import re

# The reserved words of VHDL-2008 and VHDL-2019, and the libraries that every design unit sees.
_WORDS = """
abs access after alias all and architecture array assert assume assume_guarantee attribute begin block body buffer bus
case component configuration constant context cover default disconnect downto else elsif end entity exit fairness file
for force function generate generic group guarded if impure in inertial inherit inout is label library linkage literal
loop map mod nand new next nor not null of on open or others out package parameter port postponed private procedure
process property protected pure range record register reject release rem report restrict restrict_guarantee return rol
ror select sequence severity shared signal sla sll sra srl strong subtype then to transport type unaffected units until
use variable view vmode vpkg vprop vunit wait when while with xnor xor
std work
"""
_RESERVED_WORDS = frozenset(_WORDS.split())


def choose_entity_name(name: str, design: str) -> str:
    """Return `name`, or a legal variant of it that hides no identifier in the source text `design`."""
    code = re.sub(r'--.*|\w*"[^"\n]*"', "", design).lower()
    used_names = _RESERVED_WORDS.union(re.findall(r"\b[a-z]\w*", code))
    entity_name = re.sub("_+", "_", name).rstrip("_")
    while entity_name.lower() in used_names:
        entity_name += "_core"
    return entity_name
