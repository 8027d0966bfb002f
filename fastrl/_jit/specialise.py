"""Compiling a loop again with some fields of its struct taken as constants.

A loop that serves every environment calls it by address and reads its sizes at run time. That costs about 10 ns a
step, which matters only where a step is nothing but the environment. The same source, specialised, costs nothing.
"""

import copy
import functools
import hashlib
import operator
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import cgutils

from .structs import _CLASSES, WORD, Struct, emit_array
from .user_code import EntryPoint


def specialised(loop: Any, struct: Any, paths: tuple[str, ...]) -> Any:
    """`loop`, a `compiled` function of one struct, for structs that agree with this one in the fields at `paths`.

    A path such as "env.move" may lead to a number, to a flat array, whose length is then fixed, or to an `EntryPoint`,
    which is then inlined.
    """
    values = [len(value) if type(value) is np.ndarray else value for value in _getter(*paths)(struct)]
    return _compile(loop, struct.__class__, paths, *values)


_getter = functools.cache(operator.attrgetter)


@functools.cache  # it keeps functions alive, but so does Numba
def _compile(loop: Any, cls: Any, paths: tuple[str, ...], *values: Any) -> EntryPoint:
    known = tuple(zip(paths, values, strict=True))
    source, kind = loop.py_func, _subclass(cls, known)
    function = FunctionType(source.__code__, source.__globals__)
    function.__annotations__ = source.__annotations__ | {source.__code__.co_varnames[0]: kind}
    function.__qualname__ = "<locals>"  # not to be taken for the original, on disk or by its callers
    on_disk = all(value.name for _, value in known if isinstance(value, EntryPoint))
    return EntryPoint(function, kind.__name__ if on_disk else None, from_python=True)


@functools.cache
def _subclass(cls: Any, known: tuple[tuple[str, Any], ...]) -> type[Struct]:
    """A class of the same layout, whose known fields compile to constants."""
    identity = [(path, value.name or id(value) if isinstance(value, EntryPoint) else value) for path, value in known]
    name = f"{cls.__name__}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
    subclass: Any = type(name, (cls,), {"__module__": cls.__module__})
    inner: dict[str, list[tuple[str, Any]]] = {}
    for path, value in known:
        head, _, rest = path.partition(".")
        field = subclass._fields[head] = copy.copy(subclass._fields[head])
        if rest:
            inner.setdefault(head, []).append((rest, value))
        else:
            field.emit_get = functools.partial(_emit_known, field, value)
    for head, parts in inner.items():
        field = subclass._fields[head]
        general: Any = _CLASSES[field.kind.name]
        field.kind = _subclass(general, tuple(parts))._numba_type_
    return subclass


def _emit_known(field: Any, value: Any, context: Any, builder: Any, struct: Any) -> Any:
    if isinstance(value, EntryPoint):
        (result,) = value.machine_code.dispatcher.overloads.values()
        context.add_linking_libs([result.library])
        function = context.declare_function(builder.module, result.fndesc)
        # LLVM sees through a constant slot, and can then inline the function.
        slot = cgutils.global_constant(builder, "known_slot", function)
        return builder.bitcast(slot, context.get_value_type(field.kind))
    if hasattr(field.kind, "ndim"):
        data = field.emit_constant(builder, struct, context.get_data_type(field.kind.dtype).as_pointer())
        return emit_array(context, builder, field.kind, data, [WORD(value)])
    return context.get_constant(field.kind, value)
