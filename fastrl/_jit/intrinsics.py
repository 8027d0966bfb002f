"""Single operations that Numba lacks, or compiles to more than they need."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from .inlining import INLINED
from .structs import emit_array

INT32 = ir.IntType(32)


@intrinsic
def clock(typing_context: Any) -> Any:
    """`time.monotonic()`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.DoubleType(), []), "fastrl.clock")
        return builder.call(function, [])

    return types.float64(), emit


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start to load the cache line at an address. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_close, data = INT32(0), INT32(3), INT32(1)
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), read, keep_close, data])
        return context.get_dummy_value()

    return types.none(types.intp), emit


@intrinsic
def as_index(typing_context: Any, value: Any) -> Any:
    """Promise that an integer is not negative, which spares each use of it Numba's handling of negative indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.assume(builder.icmp_signed(">=", values[0], values[0].type(0)))
        return values[0]

    return types.int64(types.int64), emit


@intrinsic
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` without a branch, for a condition that the processor cannot predict."""
    kind = typing_context.unify_types(types.unliteral(if_true), types.unliteral(if_false))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return kind(types.boolean, kind, kind), emit


def vector_at(flat: Any, start: int, length: int) -> Any:
    """A view of part of a contiguous array, which must outlive it. Compiled, it checks nothing and costs nothing."""
    return flat.reshape(-1)[start : start + length]


def matrix_at(flat: Any, start: int, rows: int, columns: int) -> Any:
    """`vector_at`, shaped as a matrix."""
    return vector_at(flat, start, rows * columns).reshape(rows, columns)


@intrinsic
def _view(typing_context: Any, flat: Any, start: Any, shape: Any) -> Any:
    view = types.Array(flat.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.gep(context.make_array(flat)(context, builder, values[0]).data, [values[1]])
        return emit_array(context, builder, view, data, cgutils.unpack_tuple(builder, values[2]))

    return view(flat, types.intp, types.UniTuple(types.intp, len(shape))), emit


_OPTIONS = {"jit_options": INLINED, "strict": False}
overload(vector_at, **_OPTIONS)(lambda flat, start, length: lambda flat, start, length: _view(flat, start, (length,)))
overload(matrix_at, **_OPTIONS)(
    lambda flat, start, rows, columns: lambda flat, start, rows, columns: _view(flat, start, (rows, columns))
)
