"""Python annotations as Numba types, so that one signature serves the reader, mypy and the compiler."""

import collections.abc
import typing
from typing import Annotated, Any

import numpy as np
from numba import types
from numba.extending import models, register_model
from numpy.typing import NDArray


class FunctionAddress(types.Type):
    """A compiled function that is chosen at run time. Only `call` can use it."""

    def __init__(self, signature: Any) -> None:
        self.signature = signature
        super().__init__(f"address of {signature}")


register_model(FunctionAddress)(models.OpaqueModel)

# Arrays are C-contiguous.
Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Vector32 = Annotated[NDArray[np.float32], types.float32[::1]]
Matrix32 = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
FlagTable = Annotated[NDArray[np.bool_], types.boolean[:, ::1]]

# A struct field that is never negative, which spares each use of it Numba's handling of negative indices.
Index = Annotated[int, types.int64, "index"]
# A struct field that holds an object of the Cython core. Compiled code sees its `handle`.
Handle = Annotated[Any, types.intp, "handle"]
# A struct field that holds a Python function of no arguments, for `call_python`.
PythonCall = Annotated[Any, types.intp, "python"]

_PLAIN = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    None: types.none,
    type(None): types.none,
    np.random.Generator: types.npy_rng,
}


def numba_type(annotation: Any) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return arguments[1]
    if origin is tuple and arguments[-1] is Ellipsis:  # structs of one kind, as an array of their addresses
        return types.Array(numba_type(arguments[0]), 1, "C", readonly=True)
    if origin is tuple:
        return types.Tuple([numba_type(item) for item in arguments])
    if origin is collections.abc.Callable:
        return FunctionAddress(numba_type(arguments[1])(*map(numba_type, arguments[0])))
    if hasattr(annotation, "_numba_type_"):
        return annotation._numba_type_
    if annotation not in _PLAIN:
        raise TypeError(f"compiled code has no type for the annotation {annotation!r}")
    return _PLAIN[annotation]


def signature_of(function: Any) -> Any:
    hints = typing.get_type_hints(function, include_extras=True)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    if missing := [name for name in (*names, "return") if name not in hints]:
        raise TypeError(f"{function.__qualname__} needs annotations to be compiled; missing: {', '.join(missing)}")
    return numba_type(hints["return"])(*(numba_type(hints[name]) for name in names))
