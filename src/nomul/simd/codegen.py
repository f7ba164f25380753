"""The Numba type of a short vector, and the LLVM code that the intrinsics of this package share."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANE_INDEX = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.is_float, self.signed = isinstance(dtype, types.Float), getattr(dtype, "signed", False)
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def define_intrinsic(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def emit_shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(LANE_INDEX, len(order)), order))


def emit_broadcast(context: Any, builder: Any, vector: VectorType, value: Any, value_type: Any) -> Any:
    if isinstance(value_type, VectorType):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first_lane = builder.insert_element(
        undefined, context.cast(builder, value, value_type, vector.dtype), LANE_INDEX(0)
    )
    return emit_shuffle(builder, first_lane, undefined, [0] * vector.count)


def emit_pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: VectorType) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def call_intrinsic(
    builder: Any, name: str, vector: VectorType, result_type: Any, *operands: Any, **options: Any
) -> Any:
    name = f"llvm.{name}.v{vector.count}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands, **options)
