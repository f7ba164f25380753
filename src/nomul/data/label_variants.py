"""Merging the rare spelling variants of a label or a category."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from nomul.data.table import Column, normalize_label
from nomul.ir import IntArray

# A case variant is merged if its count is at most this fraction of the most frequent variant's.
# Distinct single-letter labels often differ only in case.
_MAX_VARIANT_RATIO, _MAX_SINGLE_LETTER_RATIO = 0.25, 0.1


def merge_label_variants(column: Column, row_counts: IntArray | None = None) -> tuple[Column, list[str]]:
    """Return `column` with its variants merged, and a note for each variant that is merged or too frequent to merge.

    `row_counts` is the number of rows that each cell stands for, if `column` is run-length encoded.
    """
    if isinstance(column.cells, np.ndarray):
        return column, []
    import polars as pl

    labels, codes = column.factorize()
    counts = np.bincount(codes + 1, row_counts, minlength=len(labels) + 1)[1:].astype(np.int64)
    codes_by_key, notes = defaultdict(list), []
    for code in np.argsort(-counts, kind="stable").tolist():
        codes_by_key[normalize_label(labels[code])].append(code)
    replacements: list[str | None] = [*labels, None]
    for key, (canonical, *variants) in codes_by_key.items():
        max_ratio = _MAX_VARIANT_RATIO if len(labels[canonical]) > 1 else _MAX_SINGLE_LETTER_RATIO
        for variant in variants:
            prefix = f"in {column.name!r}, {labels[variant]!r} ({counts[variant]:,} rows)"
            if not isinstance(key, str) or counts[variant] <= max_ratio * counts[canonical]:
                replacements[variant] = labels[canonical]
                notes.append(f"{prefix} is read as {labels[canonical]!r}")
            elif len(key) > 1:
                notes.append(f"{prefix} is too frequent to be merged with its case variant {labels[canonical]!r}")
    if replacements[:-1] == labels:
        return column, notes
    return replace(column, cells=pl.Series(replacements).gather(codes % len(replacements))), notes
