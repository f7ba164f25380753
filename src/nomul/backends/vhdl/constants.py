"""Detects the constants that the synthesis of GHDL 2.0 silently replaces by zero, so that the design avoids them."""

from collections.abc import Sequence


def is_zeroed_by_ghdl(words: Sequence[int], width: int) -> bool:
    """Return whether `words`, the rightmost first, fill a multiple of 32 bits above 32, and set only the top 32."""
    bit_count = len(words) * width
    if bit_count % 32 or bit_count == 32 or not any(words):
        return False
    index, word = next((index, word) for index, word in enumerate(words) if word)
    return index * width + (word & -word).bit_length() > bit_count - 32
