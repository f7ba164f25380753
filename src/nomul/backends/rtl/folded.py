"""The folded design: the contents of its memories, the widths of its datapath, and its latency."""

from typing import ClassVar, NamedTuple

import numpy as np

from nomul.backends.rtl.lowering import build_layer_program
from nomul.backends.rtl.microcode import FIELD_NAMES, build_feature_words
from nomul.backends.rtl.netlist import Port, compute_score_width, get_training_range
from nomul.errors import require
from nomul.ir import IntArray, Network

_DEFAULT_ADDERS = 16
_MAX_ADDERS = 1024
_REQUANTIZE_STAGES = 4


class Rom(NamedTuple):
    width: int
    words: list[int]

    @property
    def address_bits(self) -> int:
        return (len(self.words) - 1).bit_length() or 1


class MicrocodeField(NamedTuple):
    """A field that starts at `bit_offset` in each word or, if that is None, equals `constant` and is not stored."""

    width: int
    signed: bool
    bit_offset: int | None
    constant: int


def _pack_rom(columns: IntArray, widths: list[int]) -> Rom:
    """Return a memory whose words concatenate `columns`, (fields, words), with the first field in the low bits."""
    bits = np.hstack([column[:, None] >> np.arange(width) & 1 for column, width in zip(columns, widths, strict=True)])
    rows = np.packbits(bits.astype(np.uint8), axis=1, bitorder="little")
    return Rom(sum(widths), [int.from_bytes(row.tobytes(), "little") for row in rows])


class FoldedDatapath:
    """`adder_count` accumulators and one requantization unit, which a microcode program shares among all layers.

    Attributes:
        saturated_port: The format of an input after saturation.
        sentinel: The missing-value sentinel, if saturation must map it, and no other value, to the minimum.
        weight_rom: Each word has one weight for each accumulator: a sign bit above `magnitude_bits` bits.
        value_format: The format of the memory for the `value_count` features and hidden outputs.
    """

    FIELD_DELAYS: ClassVar = {
        "right_shift": 1,
        "minimum": 2,
        "maximum": 2,
        "match_value": 2,
        "uses_table": 4,
        "table_offset": 3,
    }
    """The number of requantization stages that precede the use of a microcode field."""

    def __init__(self, network: Network, port: Port, adders: int | None) -> None:
        require(adders is None or 1 <= adders <= _MAX_ADDERS, f"adders must be from 1 to {_MAX_ADDERS}, got {adders}")
        self.adder_count = min(adders or _DEFAULT_ADDERS, max(network.shape[1:]))
        self.saturated_port = port.narrow_to_range(*get_training_range(network.encoding))
        sentinel = next((spec.missing_code for spec in network.encoding.inputs if spec.has_sentinel), 0)
        self.sentinel = sentinel if sentinel <= self.saturated_port.low else None
        feature_words, input_indices = build_feature_words(network.encoding, self.saturated_port.low)
        self.latency = len(feature_words) + _REQUANTIZE_STAGES + 2
        programs, table_entries = [], list[int]()
        for layer, types in zip(network.inference_layers, network.layer_types, strict=True):
            programs.append(build_layer_program(layer, types, input_indices, self.adder_count, len(table_entries)))
            weight_rows, words, _, new_entries = programs[-1]
            table_entries += new_entries
            self.latency += len(weight_rows) + int(words["is_group_end"].sum()) + len(words) + _REQUANTIZE_STAGES + 1
            input_indices = np.arange(len(words))
        self.period = self.latency + 1
        self._pack_weights(np.concatenate([program.weight_rows for program in programs]))
        words = np.concatenate([feature_words, *(program.words for program in programs)])
        self._pack_microcode({name: words[name] for name in FIELD_NAMES})
        self.table_format = Port.from_range(min(table_entries, default=0), max(table_entries, default=0))
        self.table_rom = _pack_rom(np.array([table_entries], np.int64), [self.table_format.width])

        self.value_count = len(words) - network.output.score_count
        self.value_address_bits = (self.value_count - 1).bit_length() or 1
        lows, highs = zip(*(types.input.value_range.bounds for types in network.layer_types), strict=True)
        self.value_format = Port.from_range(min(lows), max(highs))
        term_bits = self.value_format.width + self.magnitude_bits + 1
        self.sum_bits = max(term_bits, *(program.sum_bits for program in programs))
        widths = [self.fields[name].width for name in ("minimum", "maximum", "match_value", "table_offset")]
        widths += self.value_format.width, self.table_format.width, len(table_entries).bit_length()
        self.result_bits = 1 + max(compute_score_width(network), *widths)
        shifted_bits = max(self.sum_bits, self.saturated_port.width + 1) + int(words["left_shift"].max())
        self.operand_bits = 1 + max(shifted_bits, self.fields["offset"].width + 1, self.result_bits)

    def _pack_weights(self, rows: IntArray) -> None:
        self.magnitude_bits = max(1, int(np.abs(rows).max()).bit_length())
        codes = np.abs(rows) | (rows < 0) << self.magnitude_bits
        self.weight_rom = _pack_rom(codes.T, [self.magnitude_bits + 1] * self.adder_count)

    def _pack_microcode(self, columns: dict[str, IntArray]) -> None:
        self.fields, stored_columns, widths = {}, [], list[int]()
        for name, column in columns.items():
            low, high = int(column.min()), int(column.max())
            # The last field is always stored, so that no word is empty.
            is_stored = low < high or name == FIELD_NAMES[-1]
            self.fields[name] = MicrocodeField(*Port.from_range(low, high), sum(widths) if is_stored else None, low)
            if is_stored:
                stored_columns.append(column)
                widths.append(self.fields[name].width)
        self.microcode_rom = _pack_rom(np.array(stored_columns), widths)
