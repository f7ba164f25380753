"""Array aliases, and the immutable base classes of the IR."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nomul.errors import NomulError, require

IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.floating[Any]]

INT32_MAX = 2**31 - 1


class IrNode(msgspec.Struct, frozen=True, dict=True):
    """An immutable node that validates itself in `__post_init__`."""


class ArrayNode(IrNode, frozen=True, eq=False):
    """A node with array fields, which compare by value."""

    def _get_key(self) -> tuple[Any, ...]:
        return tuple((v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v for v in msgspec.structs.astuple(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())


def freeze_int_array(values: ArrayLike, name: str, *allowed_ranks: int) -> IntArray:
    """Return a read-only int64 copy of `values`.

    Raises:
        NomulError: `values` is ragged, has none of `allowed_ranks`, or holds anything but 32-bit integers.
    """
    try:
        array = np.asarray(values)
    except ValueError:
        raise NomulError(f"the rows of {name} must have equal lengths") from None
    require(array.ndim in allowed_ranks, f"{name} must have {allowed_ranks[0]} dimension(s), got {array.ndim}")
    is_valid = array.dtype.kind in "iuf" and np.all((array == np.round(array)) & (np.abs(array * 1.0) <= INT32_MAX))
    require(is_valid, f"{name} must be integers of at most 32 bits")
    # An array backed by bytes cannot be made writable again.
    return np.frombuffer(array.astype(np.int64).tobytes(), np.int64).reshape(array.shape)
