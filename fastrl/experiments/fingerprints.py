"""A hash of settings and environments that is the same in every process, and changes when their code or data does.

Pickle writes a function or a class as its name, which says nothing of an edit. Here the user's own are hashed by their
code and by all that they refer to, and those of an installed library by their name and the library's version.
"""

import functools
import hashlib
import random
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from .. import _core
from .._jit.cache import source_fingerprint
from ..envs.simulated import Program
from ..mdp import MDP, to_plain

_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")] + [Path(__file__).parents[1]]
_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(Ellipsis), range)


def fingerprint(*values: Any, with_generators: bool = True) -> str:
    """Without generators, a NumPy generator counts by its type and not by its state."""
    return _Hasher(with_generators).digest((_own_code(), values)).hex()[:32]


@functools.cache
def _own_code() -> tuple[str, ...]:
    built = sorted(Path(_core.__file__).parent.glob("*.so"))
    return source_fingerprint(), *(hashlib.sha256(path.read_bytes()).hexdigest() for path in built)


def _is_library(module_name: Any) -> bool:
    module = sys.modules.get(module_name)
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or "site-packages" in Path(file).parts or any(map(Path(file).is_relative_to, _LIBRARIES))


def _library_name(module_name: str, name: str) -> tuple[str, ...]:
    return module_name, name, str(getattr(sys.modules.get(module_name.partition(".")[0]), "__version__", ""))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


class _Hasher:
    def __init__(self, with_generators: bool) -> None:
        self._with_generators = with_generators
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holding each value keeps its id from being used again

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a reference to what is being hashed"
            total = hashlib.sha256(type(value).__name__.encode())
            if isinstance(value, np.ndarray) and not value.dtype.hasobject:
                total.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
            elif isinstance(value, Set):
                total.update(b"".join(sorted(map(self.digest, value))))
            else:
                total.update(b"".join(map(self.digest, self._parts(value))))
            self._seen[id(value)] = value, total.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return value
        if type(value) in (dict, types.MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random) and not self._with_generators:
            return ()
        if isinstance(value, MDP):
            return to_plain(value, drop_other_labels=True)
        if isinstance(value, Program):  # which pickles under a random token
            return value.form, value.functions
        if isinstance(value, gymnasium.Space):  # its generator is seeded at random
            return type(value), {name: part for name, part in vars(value).items() if name != "_np_random"}
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, types.ModuleType):
            if _is_library(value.__name__):
                return _library_name(value.__name__, "")
            return ({name: part for name, part in vars(value).items() if not name.startswith("__")},)
        if isinstance(value, type):
            if _is_library(value.__module__):
                return _library_name(value.__module__, value.__qualname__)
            return value.__qualname__, value.__bases__, _members(value)
        if isinstance(value, types.FunctionType) or hasattr(value, "py_func"):
            return _function_parts(getattr(value, "py_func", value))
        if isinstance(value, functools.cached_property):
            return (value.func,)
        if isinstance(value, property):
            return value.fget, value.fset
        if hasattr(value, "__wrapped__"):  # a static, class or cached function
            return (value.__wrapped__,)
        return _pickled_parts(value)


def _members(cls: type) -> Mapping[str, Any]:
    skipped = (
        "__dict__",
        "__weakref__",
        "__module__",
        "__annotations__",
        "__annotate_func__",
        "__annotations_cache__",
        "__slotnames__",
        "__firstlineno__",
        "_abc_impl",
    )
    return {name: member for name, member in vars(cls).items() if name not in skipped}


def _function_parts(function: types.FunctionType) -> Any:
    closure = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if _is_library(function.__module__):
        return *_library_name(function.__module__, function.__qualname__), closure
    used = {name: function.__globals__[name] for name in _names_in(function.__code__) if name in function.__globals__}
    return function.__code__, function.__defaults__, function.__kwdefaults__, closure, used, vars(function)


def _pickled_parts(value: Any) -> Any:
    """What pickle would write. What it refuses, such as a lock or a window, counts by its type."""
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError, RuntimeError:
        return (type(value),)
    if isinstance(reduced, str):
        return type(value), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
