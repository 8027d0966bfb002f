"""An agent's arguments and spaces as JSON. Anything but a string, a number, a flag or None is [tag, contents]."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .. import features, nn, schedules
from .._archive import Arrays
from ..schedules import Schedule

_SPACE_ARGUMENTS: dict[type, tuple[str, ...]] = {
    spaces.Box: ("low", "high", "dtype"),
    spaces.Discrete: ("n", "start", "dtype"),
    spaces.MultiDiscrete: ("nvec", "start", "dtype"),
    spaces.MultiBinary: ("n",),
    spaces.Tuple: ("spaces",),
    spaces.Dict: ("spaces",),
}
# The only classes that a file can name, each with the attributes that are its constructor's arguments.
_ARGUMENTS: dict[type, tuple[str, ...]] = {
    **_SPACE_ARGUMENTS,
    Schedule: ("start", "end", "steps", "geometric"),
    **{
        item: tuple(field.name for field in dataclasses.fields(item) if field.init)
        for module in (features, nn, schedules)
        for name in module.__all__
        if isinstance(item := getattr(module, name), type) and dataclasses.is_dataclass(item)
    },
}
_CLASSES = {cls.__name__: cls for cls in _ARGUMENTS}


def pack(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON, with its arrays put in `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, list | tuple | range):
        return ["list" if isinstance(value, list) else "tuple", [pack(item, arrays) for item in value]]
    for cls, names in _ARGUMENTS.items():
        if type(value) is cls or (cls in _SPACE_ARGUMENTS and isinstance(value, cls)):
            return [cls.__name__, {name: pack(getattr(value, name), arrays) for name in names}]
    if isinstance(value, Mapping):
        return ["dict", [[pack(key, arrays), pack(item, arrays)] for key, item in value.items()]]
    if hasattr(value, "tocoo"):
        entries = value.tocoo()
        return ["sparse", [pack(part, arrays) for part in (entries.shape, entries.data, entries.row, entries.col)]]
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
        name = f"value.{len(arrays)}"
        arrays[name] = array
        return ["array", name]
    raise TypeError(f"{value!r} cannot be saved: a file holds numbers, strings, arrays and fastrl's own options")


def unpack(packed: Any, arrays: Arrays) -> Any:
    if not isinstance(packed, list):
        return packed
    tag, contents = packed
    if tag == "array":
        return arrays[contents]
    if tag == "dict":
        return {unpack(key, arrays): unpack(item, arrays) for key, item in contents}
    if tag == "sparse":
        from scipy import sparse

        shape, data, row, column = (unpack(part, arrays) for part in contents)
        return sparse.coo_array((data, (row, column)), shape)
    if tag in ("list", "tuple"):
        items = [unpack(item, arrays) for item in contents]
        return items if tag == "list" else tuple(items)
    if tag not in _CLASSES:
        raise ValueError(f"it names an unknown kind of value, {tag!r}")
    cls = _CLASSES[tag]
    arguments = {name: unpack(contents[name], arrays) for name in _ARGUMENTS[cls]}
    if cls is spaces.Dict:  # which would sort the keys of a plain dict
        return spaces.Dict(list(arguments["spaces"].items()))
    return cls(**arguments)
