"""Transposition and deinterleaving of arrays with vector shuffles. They check no bounds."""

from typing import Any

from numba import types

from nomul.simd.codegen import VectorType, define_intrinsic, emit_pointer, emit_shuffle
from nomul.simd.jit import Array, inline_kernel
from nomul.simd.vectors import get_item_size

SQUARE_BYTES = 16
"""`transpose` reads this many bytes of a row at a time."""


@define_intrinsic
def _transpose_squares(_: Any, target: Any, index: Any, target_pitch: Any, source: Any, start: Any, pitch: Any) -> Any:
    """Transpose two squares, one below the other, whose rows have `SQUARE_BYTES`."""
    size = SQUARE_BYTES * 8 // source.dtype.bitwidth
    row_type, column_type, half = VectorType(source.dtype, size), VectorType(source.dtype, 2 * size), size // 2
    # Each square takes half of every vector, as the fast shuffles of AVX2 do not cross the halves.
    low_order = [n // size * size + n % size // 2 + n % 2 * 2 * size for n in range(2 * size)]
    orders = low_order, [lane + half for lane in low_order]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(first_argument: int, row: int, pointee: VectorType) -> Any:
            array, offset, step = arguments[first_argument : first_argument + 3]
            offset = builder.add(offset, builder.mul(step, step.type(row)))
            return emit_pointer(
                context, builder, types.void(signature.args[first_argument], types.intp), (array, offset), pointee
            )

        rows = [builder.load(get_pointer(3, row, row_type), align=1) for row in range(2 * size)]
        rows = [emit_shuffle(builder, rows[n], rows[n + size], list(range(2 * size))) for n in range(size)]
        for _ in range(half.bit_length()):
            rows = [emit_shuffle(builder, rows[n], rows[n + half], order) for n in range(half) for order in orders]
        for row, values in enumerate(rows):
            builder.store(values, get_pointer(0, row, column_type), align=1)

    signature = types.void(target, types.intp, types.intp, source, types.intp, types.intp)
    return (signature, codegen) if target.dtype == source.dtype else None


@inline_kernel
def transpose(target: Array, source: Array, start: int, pitch: int, row_count: int, column_count: int) -> None:
    """Fill `target` with the columns of the rows that are `pitch` apart from `start` in `source`.

    `row_count` must be a multiple of 32. `column_count` is rounded up to a multiple of `SQUARE_BYTES`.
    """
    size = SQUARE_BYTES // get_item_size(source)
    for row in range(0, row_count, 2 * size):
        for column in range(0, column_count, size):
            _transpose_squares(target, column * row_count + row, row_count, source, start + row * pitch + column, pitch)


@define_intrinsic
def deinterleave(_: Any, array: Any, target: Any, pitch: Any, source: Any, stride: Any, count: Any) -> Any:
    """Set `array[target + phase * pitch + n]` to `array[source + n * stride + phase]`, for each `n` below `count`."""
    phase_count, vector = stride.literal_value, VectorType(array.dtype, count.literal_value)
    block = VectorType(array.dtype, vector.count * phase_count)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_pointer(offset: Any, pointee: VectorType) -> Any:
            return emit_pointer(context, builder, types.void(array, types.intp), (arguments[0], offset), pointee)

        offset, step, start = (context.cast(builder, arguments[n], signature.args[n], types.intp) for n in (1, 2, 3))
        elements = builder.load(get_pointer(start, block), align=1)
        for phase in range(phase_count):
            lanes = emit_shuffle(builder, elements, elements, list(range(phase, block.count, phase_count)))
            builder.store(lanes, get_pointer(offset, vector), align=1)
            offset = builder.add(offset, step)

    return types.void(array, target, pitch, source, stride, count), codegen
