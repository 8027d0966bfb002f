"""Call the Cython kernels from Numba code, by versioned symbol, so that callers can be cached on disk."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from fastrl._core import symbols
from fastrl._core.views import DTYPES

INT64 = ir.IntType(64)
# The struct of _core/views.pxd, with its three small fields in the last word. It is stored whole, as a vector, because
# C copies it in wide pieces, which would stall on narrower stores.
VIEW = ir.VectorType(INT64, 4)
ENTRY = ir.FunctionType(INT64, [VIEW.as_pointer(), INT64])
ABSENT = -1


def _symbol(name: str) -> str:
    return f"fastrl_{name}_v{symbols.VERSION}"


for _name, _address in symbols.ADDRESSES.items():
    binding.add_symbol(_symbol(_name), _address)


class HeldError(Exception):
    """What compiled code raises when a kernel fails. If it reaches Python, the kernel's own error takes its place."""

    def __init__(self) -> None:
        raise vars(symbols.held).pop("error", None) or RuntimeError("a kernel of fastrl failed on another thread")


def _leaves(builder: Any, kind: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(kind, types.BaseTuple):
        for item_kind, item in zip(kind, cgutils.unpack_tuple(builder, value), strict=True):
            yield from _leaves(builder, item_kind, item)
    else:
        yield kind, value


def _dtype_code(kind: Any) -> int:
    if not isinstance(kind, types.Boolean | types.Integer | types.Float):
        raise errors.TypingError(f"fastrl.kernels takes real numbers and arrays of them, not {kind}")
    return DTYPES.index(as_dtype(types.unliteral(kind)))


def _contiguous(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array)


def _small_fields(ndim: int, dtype: int, writable: bool) -> int:
    return int(np.array([ndim, dtype, writable, 0], np.int16).view(np.int64)[0])


def _view(context: Any, builder: Any, kind: Any, value: Any, copies: list[tuple[Any, Any]]) -> Any:
    """The View of None, a number or an array. A strided array is copied, and then does not count as writable."""
    if isinstance(kind, types.Optional):
        optional = context.make_helper(builder, kind, value=value)
        present = _view(context, builder, kind.type, optional.data, copies)
        missing = _view(context, builder, types.none, None, copies)
        return builder.select(cgutils.as_bool_bit(builder, optional.valid), present, missing)
    if isinstance(kind, types.NoneType | types.Omitted):
        return VIEW([0, 0, 0, _small_fields(0, ABSENT, False)])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        read_only, rest = (INT64(_small_fields(kind.ndim, _dtype_code(kind.dtype), w)) for w in (False, kind.mutable))
        if kind.layout != "C":
            original, packed = array.data, kind.copy(layout="C")
            value = context.compile_internal(builder, _contiguous, packed(kind), [value])
            copies.append((packed, value))
            array = context.make_array(packed)(context, builder, value)
            rest = builder.select(builder.icmp_unsigned("==", array.data, original), rest, read_only)
        data, size = array.data, array.nitems
        length = builder.extract_value(array.shape, 0) if kind.ndim else INT64(1)
    else:
        length, size, rest = INT64(1), INT64(1), INT64(_small_fields(0, _dtype_code(kind), False))
        data = cgutils.alloca_once_value(builder, context.get_value_as_data(builder, kind, value))
    view = VIEW(None)
    for i, word in enumerate([builder.ptrtoint(data, INT64), length, size, rest]):
        view = builder.insert_element(view, word, INT64(i))
    return view


@intrinsic(prefer_literal=True)
def call(typing_context: Any, name: Any, arguments: Any, columns: Any) -> Any:
    """Call the entry point `name` of _core.symbols with `arguments`, then with the leaves of the nested `columns`."""
    if not isinstance(name, types.StringLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        copies: list[tuple[Any, Any]] = []
        leaves = [*zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)]
        leaves += _leaves(builder, columns, values[2])
        views = cgutils.alloca_once(builder, VIEW, size=len(leaves))
        for i, (kind, value) in enumerate(leaves):
            builder.store(_view(context, builder, kind, value, copies), builder.gep(views, [INT64(i)]))
        entry = cgutils.get_or_insert_function(builder.module, ENTRY, _symbol(name.literal_value))
        result = builder.call(entry, [views, INT64(len(leaves))])
        for kind, value in copies:
            context.nrt.decref(builder, kind, value)
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", result, INT64(0))):
            hold_error = cgutils.get_or_insert_function(builder.module, ENTRY, _symbol("hold_error"))
            builder.call(hold_error, [views, INT64(0)])
            context.call_conv.return_user_exc(builder, HeldError)
        return result

    return types.int64(name, arguments, columns), emit


@intrinsic
def stack_number(typing_context: Any) -> Any:
    """A pointer to room for one number on the caller's stack."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once(builder, INT64), cgutils.voidptr_t)

    return types.voidptr(), emit
