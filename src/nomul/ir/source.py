"""What a model records about its training. None of it affects the arithmetic."""

from typing import Literal

from nomul.ir.arrays import IrNode


class StoredReadOptions(IrNode, frozen=True):
    """The options that the training file was read with. None means detected from the file."""

    sheet: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()


class TrainingSource(IrNode, frozen=True):
    """The attributes from `recording_columns` to `is_audio` are set only for a signal.

    Attributes:
        row_sketch: Hashes of a sample of the training rows, which identify those rows when they are scored.
        recording_columns: The columns whose changes end a recording.
        time_column: The column of timestamps or the counter whose gaps end a recording.
        attribute_columns: In a file with one window per line, the columns that hold no sample.
        is_padded: Whether a recording that is shorter than the window is extended, by repeating its last sample.
        is_audio: Whether the samples came from audio files, as one int16 channel at full scale. A short
            recording is then centered between copies of its mean instead.
        synthesized_luts: What the budget counts in the default design, if training synthesized it.
    """

    read_options: StoredReadOptions = StoredReadOptions()
    group_column: str | None = None
    row_sketch: tuple[int, ...] = ()
    recording_columns: tuple[str, ...] = ()
    time_column: str | None = None
    attribute_columns: tuple[str, ...] = ()
    is_padded: bool = False
    is_audio: bool = False
    synthesized_luts: int | None = None


UNKNOWN_SOURCE = TrainingSource()
