"""Short vectors as values in Numba code.

They are LLVM's portable vector types, which it maps to the CPU's instructions. Arithmetic wraps as the element type
does, and a scalar operand is broadcast. Loads and stores take a flat index and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from nomul.simd.codegen import (
    LANE_INDEX,
    VectorType,
    call_intrinsic,
    define_intrinsic,
    emit_broadcast,
    emit_pointer,
)

_MASK = VectorType(types.boolean, 64)


@define_intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` is a constant, or a vector whose lane count the result shares."""
    vector = VectorType(array.dtype, count.count if isinstance(count, VectorType) else count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(emit_pointer(context, builder, signature, arguments, vector), align=1)

    return vector(array, index, count), codegen


@define_intrinsic
def holds_floats(_: Any, array: Any) -> Any:
    """Return whether `array` has a floating-point dtype, as a compile-time constant."""
    return types.boolean(array), lambda *_: ir.IntType(1)(isinstance(array.dtype, types.Float))


@define_intrinsic
def get_item_size(_: Any, array: Any) -> Any:
    """Return `array.itemsize` as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, array.dtype.bitwidth // 8)


@define_intrinsic
def gather(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """Return the elements of `array` at `offset` plus each of the int32 vector `indices`."""
    vector = VectorType(array.dtype, indices.count)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result_type = context.get_value_type(vector)
        base = builder.bitcast(
            emit_pointer(context, builder, signature, arguments, vector), result_type.element.as_pointer()
        )
        # llvmlite accepts only scalar indices, so the vector is substituted afterwards.
        pointers = builder.gep(base, [LANE_INDEX(0)])
        pointers.indices, pointers.type = [arguments[2]], ir.VectorType(base.type, vector.count)
        mask = ir.Constant(ir.VectorType(ir.IntType(1), vector.count), 1)
        operands = pointers, LANE_INDEX(1), mask, ir.Constant(result_type, ir.Undefined)
        return call_intrinsic(builder, "masked.gather", vector, result_type, *operands)

    return vector(array, offset, indices), codegen


@define_intrinsic
def get_lane_indices(_: Any, count: Any) -> Any:
    """Return the int32 vector 0, 1, ..., `count` - 1."""
    vector = VectorType(types.int32, count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(range(vector.count)))

    return vector(count), codegen


@define_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], emit_pointer(context, builder, signature, arguments, vector), align=1)

    return (types.void(array, index, vector), codegen) if array.dtype == vector.dtype else None


@define_intrinsic
def splat(_: Any, value: Any, dtype: Any, count: Any) -> Any:
    vector = VectorType(dtype.instance_type, count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(context, builder, vector, arguments[0], value)

    return vector(value, dtype, count), codegen


@define_intrinsic
def convert(_: Any, source: Any, dtype: Any) -> Any:
    """Convert to the element type `dtype`. Narrowing an integer keeps its low bits."""
    target = VectorType(dtype.instance_type, source.count)
    is_widening = target.dtype.bitwidth > source.dtype.bitwidth
    if source.is_float:
        instruction = ("fpext" if is_widening else "fptrunc") if target.is_float else "fptosi"
    elif target.is_float:
        instruction = "sitofp" if source.signed else "uitofp"
    else:
        instruction = ("sext" if source.signed else "zext") if is_widening else "trunc"

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(target))

    return target(source, dtype), codegen


@define_intrinsic
def reinterpret(_: Any, source: Any, dtype: Any) -> Any:
    """Return the same bits as elements of `dtype`, which has the same size."""
    target = VectorType(dtype.instance_type, source.count)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(source, dtype), codegen


def _define_binary(emit: Callable[[Any, VectorType, Any, Any], Any], result: Any = None) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, VectorType) else right
        if isinstance(right, VectorType) and right != vector:
            return None

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return emit(builder, vector, *(emit_broadcast(context, builder, vector, *operand) for operand in operands))

        return VectorType(result or vector.dtype, vector.count)(left, right), codegen

    return intrinsic(typer)


def _define_arithmetic(signed: str, unsigned: str = "", floating: str = "") -> Any:
    def emit(builder: Any, vector: VectorType, left: Any, right: Any) -> Any:
        name = floating if vector.is_float else signed if vector.signed else unsigned or signed
        return getattr(builder, name)(left, right)

    return _define_binary(emit)


def _compare(builder: Any, vector: VectorType, relation: str, left: Any, right: Any) -> Any:
    compare = (
        builder.fcmp_ordered if vector.is_float else builder.icmp_signed if vector.signed else builder.icmp_unsigned
    )
    return compare(relation, left, right)


def _define_comparison(relation: str) -> Any:
    return _define_binary(lambda builder, vector, a, b: _compare(builder, vector, relation, a, b), types.boolean)


def _define_extremum(relation: str) -> Any:
    return _define_binary(lambda builder, vector, a, b: builder.select(_compare(builder, vector, relation, a, b), a, b))


minimum, maximum = _define_extremum("<"), _define_extremum(">")


def saturate(vector: Any, dtype: Any) -> Any:
    """Like `convert` to the signed integer `dtype`, but clamp to its range. Only kernels can call it."""


def _select_saturation(vector, dtype):  # type: ignore[no-untyped-def]  # Numba requires the lambda's signature.
    low, high = dtype.instance_type.minval, dtype.instance_type.maxval
    if vector.dtype.bitwidth < dtype.instance_type.bitwidth or vector.dtype == dtype.instance_type:
        return lambda vector, dtype: convert(vector, dtype)
    low = low if vector.signed or vector.is_float else 0
    return lambda vector, dtype: convert(minimum(maximum(vector, low), high), dtype)


overload(saturate, jit_options={"forceinline": True})(_select_saturation)


def _overload_operator(function: Any, implementation: Any) -> None:
    def select_overload(left, right):  # type: ignore[no-untyped-def]  # Numba requires the lambda's signature.
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: implementation(left, right)
        return None

    overload(function, jit_options={"forceinline": True})(select_overload)


for _function, _implementation in {
    operator.add: _define_arithmetic("add", floating="fadd"),
    operator.sub: _define_arithmetic("sub", floating="fsub"),
    operator.mul: _define_arithmetic("mul", floating="fmul"),
    operator.truediv: _define_arithmetic("sdiv", floating="fdiv"),
    operator.lshift: _define_arithmetic("shl"),
    operator.rshift: _define_arithmetic("ashr", "lshr"),
    operator.and_: _define_arithmetic("and_"),
    operator.or_: _define_arithmetic("or_"),
    operator.xor: _define_arithmetic("xor"),
    operator.eq: _define_comparison("=="),
    operator.gt: _define_comparison(">"),
    operator.ge: _define_comparison(">="),
}.items():
    _overload_operator(_function, _implementation)


@define_intrinsic
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    vector = if_true if isinstance(if_true, VectorType) else if_false

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        branches = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(emit_broadcast(context, builder, vector, *branch) for branch in branches))

    return vector(condition, if_true, if_false), codegen


@define_intrinsic
def pack_mask(_: Any, condition: Any) -> Any:
    """Return the int64 that has one bit for each of the 64 lanes of the Boolean vector `condition`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return (types.int64(condition), codegen) if condition == _MASK else None


@define_intrinsic
def all_true(_: Any, condition: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(condition.count))
        return builder.icmp_signed("==", bits, bits.type(-1))

    return types.boolean(condition), codegen


@define_intrinsic
def unpack_mask(_: Any, word: Any) -> Any:
    """The inverse of `pack_mask`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(_MASK))

    return _MASK(types.int64), codegen


@define_intrinsic
def rint(_: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_intrinsic(builder, "rint", vector, arguments[0].type, arguments[0])

    return vector(vector), codegen


@define_intrinsic
def reduce_add(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's elements, added in an unspecified order."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = arguments[0].type.element
        if not vector.is_float:
            return call_intrinsic(builder, "vector.reduce.add", vector, scalar, *arguments)
        return call_intrinsic(
            builder, "vector.reduce.fadd", vector, scalar, scalar(0), *arguments, fastmath=("reassoc",)
        )

    return vector.dtype(vector), codegen


def _define_reduction(name: str) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return call_intrinsic(builder, f"vector.reduce.{name}", vector, arguments[0].type.element, *arguments)

        return vector.dtype(vector), codegen

    return define_intrinsic(typer)


reduce_min, reduce_max = _define_reduction("smin"), _define_reduction("smax")
"""They take a vector of signed integers."""
