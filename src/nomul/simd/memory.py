"""Buffers that are aligned to a cache line, and prefetching."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import DTypeLike

from nomul.simd.codegen import VectorType, define_intrinsic, emit_pointer
from nomul.simd.jit import Array

CACHE_LINE_BYTES = 64


def allocate_aligned(count: int, dtype: DTypeLike) -> Array:
    """Return `count` zeros aligned to a cache line, so that no vector load crosses a line boundary."""
    size = count * np.dtype(dtype).itemsize
    buffer = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype)


@define_intrinsic
def allocate_on_stack(_: Any, byte_count: Any, dtype: Any) -> Any:
    """Return an uninitialized, aligned array of a constant size, which is valid until the calling kernel returns."""
    array_type, item_size = types.Array(dtype.dtype, 1, "C"), dtype.dtype.bitwidth // 8
    count = byte_count.literal_value // item_size

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, array = (
            cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), count),
            context.make_array(array_type)(context, builder),
        )
        data.align = CACHE_LINE_BYTES
        length, stride = (context.get_constant(types.intp, size) for size in (count, item_size))
        context.populate_array(array, data=data, shape=[length], strides=[stride], itemsize=stride, meminfo=None)
        return array._getvalue()

    return array_type(byte_count, dtype), codegen


@define_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Request the cache line of `array[index]`, which may be out of bounds."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_pointer(context, builder, signature, arguments, VectorType(types.uint8, 1))
        # The operands select a read, of data, into the second-level cache.
        operands = pointer, *map(ir.IntType(32), (0, 2, 1))
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), operands)

    return types.void(array, index), codegen
