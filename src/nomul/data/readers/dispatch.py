"""The entry point for reading files: detects the format from the first bytes, and returns typed tables."""

import gzip
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal, cast

import numpy as np

from nomul.data.missing import MissingValueFilter
from nomul.data.options import MAX_TABLE_BYTES, SIZE_LIMIT_MESSAGE, ReadOptions
from nomul.data.readers import archives, audio, image
from nomul.data.readers.npz import read_npz, read_npz_samples
from nomul.data.readers.source import Source
from nomul.data.signal.directory import has_test_files, reject_partitioned_table
from nomul.data.table import Table, concatenate_tables
from nomul.errors import NomulError, require
from nomul.util.forks import require_unforked_process

SplitName = Literal["train", "test"]

_DEFAULT_OPTIONS = ReadOptions()


def read_table(path: Path, split_name: SplitName = "train", options: ReadOptions = _DEFAULT_OPTIONS) -> Table:
    """Read a file, or standard input if `path` is "-". `split_name` selects the arrays of an NPZ file.

    Raises:
        NomulError: The file is malformed, ambiguous, empty or too large.
    """
    return next(_read_tables(path, split_name, options, is_streaming=False))


def read_blocks(path: Path, options: ReadOptions = _DEFAULT_OPTIONS) -> Iterator[Table]:
    """Read a file as `read_table` does, but in blocks of bounded size, for inference."""
    return _read_tables(path, "test", options, is_streaming=True)


def read_sample_blocks(path: Path, split_name: SplitName, options: ReadOptions, is_streaming: bool) -> Iterator[Table]:
    """Read a file in blocks. A format that describes signals gives a `SampleTable`, whose rows are samples."""
    return _read_tables(path, split_name, options, is_streaming, as_signal=True)


def has_test_split(path: Path) -> bool:
    if path.is_dir():
        return has_test_files(path)
    if not path.is_file() or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return not {"x_test.npy", "X_test.npy"}.isdisjoint(archive.namelist())


def _read_tables(
    path: Path, split_name: SplitName, options: ReadOptions, is_streaming: bool, as_signal: bool = False
) -> Iterator[Table]:
    is_stdin, row_count = str(path) == "-", 0
    if not is_stdin and path.is_dir():
        reject_partitioned_table(path)
        raise NomulError(f"{path} is a directory without images, which only a signal model reads")
    require_unforked_process("Polars")
    with ExitStack() as stack:
        stream = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
        if is_stdin or not stream.seekable():
            copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            source = _open_source(stream, split_name, options, is_streaming, as_signal)
            blocks = source.blocks if is_streaming or as_signal else [concatenate_tables(list(source.blocks))]
            for table in _convert_blocks(blocks, source, options):
                row_count += len(table)
                require(row_count or is_streaming or as_signal, "it has no rows")
                yield table
            require(row_count, "it has no rows")
        except (NomulError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise NomulError(f"cannot read {'standard input' if is_stdin else path}: {error}") from None


def _open_source(
    stream: IO[bytes], split_name: SplitName, options: ReadOptions, is_streaming: bool, as_signal: bool
) -> Source:
    size = stream.seek(0, 2)
    require(is_streaming or size <= MAX_TABLE_BYTES, SIZE_LIMIT_MESSAGE)
    stream.seek(0)
    header = stream.read(audio.SIGNATURE_LENGTH)
    stream.seek(0)
    require(not audio.SIGNATURE.match(header), "it is audio, which only a signal model reads, and not from a pipe")
    require(not image.SIGNATURE.match(header), "it is an image, which only an image model reads, and not from a pipe")
    signature = header[:4]
    archive = archives.open_zip(stream, size) if signature == b"PK\3\4" else None
    if signature == b"\xd0\xcf\x11\xe0" or (archive and archives.is_workbook(archive)):
        from nomul.data.readers.sheets import read_sheet

        return read_sheet(stream, archive, options)
    require(options.sheet is None, "--sheet is for Excel files")
    if archive and archives.is_npz(archive):
        stream.seek(0)
        return Source([(read_npz_samples if as_signal else read_npz)(stream, split_name)], is_text=False)
    if signature == b"PAR1":
        from nomul.data.readers.parquet import read_parquet

        return Source(read_parquet(stream, is_streaming), is_text=False)
    if archive:
        stream = archives.open_only_member(archive)
    elif signature.startswith(b"\x1f\x8b"):
        stream = archives.open_gzip(stream, size, check_size=not is_streaming)
    return _open_text_source(stream, options, as_signal)


def _open_text_source(stream: IO[bytes], options: ReadOptions, as_signal: bool) -> Source:
    from nomul.data.readers import arff, delimited, edge_impulse, labview, sktime, text

    blocks = text.read_text_blocks(stream, options)
    first = next(blocks)
    if as_signal and sktime.SIGNATURE.match(first.text):
        return sktime.read_source(first, blocks, as_signal)
    for reader in (arff, sktime, labview, edge_impulse):
        if reader.SIGNATURE.match(first.text):
            return cast(Source, reader.read_source(first, blocks))
    return delimited.read_source(first, blocks, options)


def _convert_blocks(blocks: Iterable[Table], source: Source, options: ReadOptions) -> Iterator[Table]:
    """Normalize the numbers of a format that stores text, and apply `options.missing` to every format."""
    if not source.is_text and not options.missing:
        yield from blocks
        return
    from nomul.data.readers.numbers import NumberNormalizer
    from nomul.data.readers.totals import drop_untitled_total

    missing, blank_names, pending = MissingValueFilter(options), None, None
    normalizer = NumberNormalizer(source.separator, options.decimal or source.decimal, options.defaults.decimal)
    for table in blocks:
        if pending is not None:
            yield pending
        if source.is_text:
            table, blank_names = _drop_blank_columns(missing.replace_text(table), blank_names)
            table = drop_untitled_total(normalizer.normalize_table(table, source.numeric_cells))
        table = missing.replace_values(table, normalizer.decimal)
        # Only the last block can report unmatched sentinels, so a block is delayed while there are any.
        pending = table if missing.unmatched else None
        if pending is None:
            yield table
    if pending is not None:
        yield pending.add_messages(*(f"--missing {sentinel!r} matches no cell" for sentinel in missing.unmatched))


def _drop_blank_columns(table: Table, blank_names: set[str] | None) -> tuple[Table, set[str]]:
    """Drop the columns that trailing separators created. `blank_names` lists those of the first block."""
    unnamed = (column for column in table.columns if not column.has_header and np.isnan(column.parsed.values).all())
    empty_names = {column.name for column in unnamed if not column.strings.str.strip_chars().str.len_bytes().sum()}
    if blank_names is None:
        blank_names = empty_names if len(empty_names) < len(table.columns) else set()
        if table.names[-1] in blank_names:
            hint = "if that field is a column, add a header with a name for every column"
            table = table.add_messages(f"ignored the empty field at the end of each row; {hint}")
    if blank_names - empty_names and not table.has_column_names:
        raise NomulError(f"{min(blank_names - empty_names)} is empty only in the first rows; add a header to the file")
    return table.drop_columns(blank_names & empty_names), blank_names
