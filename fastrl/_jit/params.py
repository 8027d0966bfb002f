"""A simulator's named parameters. Their values are run-time data, and only their names and types are compiled in."""

import collections
import functools
import keyword
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model

from .._core.runtime import address_of
from .structs import WORD, emit_array


class Params:
    """Checked copies of the values, and the words at `handle` that compiled code reads.

    A number takes one word. An array takes one for its address and one for each axis.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {name: _checked(name, value) for name, value in values.items()}
        words = []
        for value in self.values.values():
            if isinstance(value, np.ndarray):
                words += [address_of(value), *value.shape]
            else:
                words.append(np.float64(value).view(np.int64) if isinstance(value, float) else value)
        self._words = np.array(words, np.int64)
        self.handle = address_of(self._words)
        self.kind = ParamsType(tuple((name, numba.typeof(value)) for name, value in self.values.items()))

    @functools.cached_property
    def named(self) -> Any:
        """The parameters as plain Python code sees them."""
        return collections.namedtuple("params", self.values)(**self.values)

    def updated(self, changes: Mapping[str, Any]) -> Params:
        """A copy with some values changed. Each keeps its type if that loses nothing, so that the code still fits."""
        values = dict(self.values)
        for name, value in changes.items():
            if name not in values:
                raise TypeError(f"there is no parameter {name!r}; the parameters are: {', '.join(values) or 'none'}")
            old, new = np.asarray(values[name]), np.asarray(_checked(name, value))
            if new.ndim != old.ndim:
                raise ValueError(f"the parameter {name} has {old.ndim} axes, and cannot take shape {new.shape}")
            with np.errstate(all="ignore"):
                converted = new.astype(old.dtype)
            values[name] = converted if np.array_equal(converted, new, equal_nan=True) else new
        return Params(values)

    def __reduce__(self) -> Any:
        return Params, (self.values,)


def _checked(name: Any, value: Any) -> Any:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise ValueError(f"a parameter's name must be a Python name that does not start with _, not {name!r}")
    try:
        array = np.array(value, order="C")
    except ValueError as error:
        raise ValueError(f"the parameter {name} is not a rectangular array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the parameter {name} must be a number or an array of numbers, not {value!r}")
    if array.ndim == 0:
        if array.dtype.kind == "u" and array >= 2**63:
            raise ValueError(f"the parameter {name} is too large for a 64-bit integer: {value}")
        return float(array) if array.dtype.kind == "f" else array.item()
    # Numba has neither half nor extended precision, and only the machine's byte order.
    dtype = np.dtype(float) if array.dtype.char in "eg" else array.dtype.newbyteorder("=")
    array = array.astype(dtype, copy=False)
    array.flags.writeable = False  # every run of a simulator shares it
    return array


class ParamsType(types.Type):
    def __init__(self, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = dict(fields)
        super().__init__(f"params({', '.join(f'{name}: {kind}' for name, kind in fields)})")

    def position(self, name: str) -> int:
        before = list(self.fields.values())[: list(self.fields).index(name)]
        return sum(1 + getattr(kind, "ndim", 0) for kind in before)


register_model(ParamsType)(models.OpaqueModel)


@infer_getattr
class _ParamTypes(AttributeTemplate):
    key = ParamsType

    def generic_resolve(self, params: ParamsType, name: str) -> Any:
        return params.fields.get(name)


@lower_getattr_generic(ParamsType)
def _get_param(context: Any, builder: Any, params: ParamsType, value: Any, name: str) -> Any:
    def load(kind: Any, offset: int = 0) -> Any:
        word = builder.gep(builder.bitcast(value, WORD.as_pointer()), [WORD(params.position(name) + offset)])
        loaded = builder.load(builder.bitcast(word, kind.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    kind = params.fields[name]
    if isinstance(kind, types.Array):
        data = load(context.get_data_type(kind.dtype).as_pointer())
        return emit_array(context, builder, kind, data, [load(WORD, 1 + axis) for axis in range(kind.ndim)])
    if kind is types.boolean:
        return context.cast(builder, load(WORD), types.int64, kind)
    return load(context.get_value_type(kind))


@intrinsic
def params_at(typing_context: Any, handle: Any, kind: Any) -> Any:
    """The `Params` that a struct's `Handle` field holds, given their `kind`."""
    params = kind.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(params))

    return params(types.intp, kind), emit
