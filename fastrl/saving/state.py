"""The state of a struct and of all that it reaches, as arrays and numbers named by their paths.

Options and sizes are left out. They come from the arguments of a new agent, into which the state is then read.
"""

from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .._jit import Struct, aligned_copy
from .._jit.structs import is_ours

State = dict[str, Any]
Keep = Callable[[Struct, str], bool]  # whether to visit a field


def _fields(struct: Struct, path: str, keep: Keep, seen: dict[int, Struct]) -> Iterator[tuple[str, Struct, str]]:
    """The path, the owner and the name of each field that holds state. `seen` collects the structs, by id."""
    if id(struct) in seen:
        return
    seen[id(struct)] = struct
    changing, unsaved = struct.listed("changing"), struct.listed("unsaved")
    for base in type(struct).__mro__:
        if not is_ours(base):  # a user's own struct need not list its counters
            changing |= get_annotations(base, format=Format.FORWARDREF).keys()
    for name in struct._fields:
        value = getattr(struct, name)
        if name in unsaved or not keep(struct, name):
            continue
        if isinstance(value, Struct):
            yield from _fields(value, f"{path}.{name}", keep, seen)
        elif isinstance(value, tuple):
            for number, item in enumerate(value):
                yield from _fields(item, f"{path}.{name}.{number}", keep, seen)
        elif _is_state(value) or (isinstance(value, int | np.ndarray) and name in changing):
            yield f"{path}.{name}", struct, name


def _is_state(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "fb" and value.flags.writeable
    return isinstance(value, float | np.random.Generator) or hasattr(value, "restore")


def _all_fields(roots: Mapping[str, Struct], keep: Keep, seen: dict[int, Struct]) -> list[tuple[str, Struct, str]]:
    return [field for path, struct in roots.items() for field in _fields(struct, path, keep, seen)]


def read_state(roots: Mapping[str, Struct], keep: Keep) -> State:
    """The state within `roots`. Arrays are live, not copies."""
    state: State = {}
    for path, struct, name in _all_fields(roots, keep, {}):
        value = getattr(struct, name)
        if isinstance(value, np.random.Generator):
            state[path] = _words_of(value)
        elif hasattr(value, "restore"):
            state |= {f"{path}.{key}": np.asarray(part) for key, part in value.state(copy=False).items()}
        else:
            state[path] = value
    return state


def write_state(roots: Mapping[str, Struct], keep: Keep, state: Mapping[str, Any], *, exactly: bool) -> list[Struct]:
    """The reverse of `read_state`, for a state that cannot be trusted. With `exactly`, nothing may be left over.

    Returns the structs, parts before wholes. Each must pass its `check` before compiled code sees it.
    """
    left, seen = dict(state), dict[int, Struct]()
    for path, struct, name in _all_fields(roots, keep, seen):
        old = getattr(struct, name)
        if hasattr(old, "restore"):
            keys = [key for key in left if key.startswith(f"{path}.")]
            old.restore({key.removeprefix(f"{path}."): left.pop(key) for key in keys})
            continue
        if path not in left:
            raise ValueError(f"{path} is missing")
        new = left.pop(path)
        if isinstance(old, np.random.Generator):
            _check_like(path, new, _words_of(old), False)
            _set_words(old, new)
        elif isinstance(old, np.ndarray) and name in struct.listed("growing"):
            _check_like(path, new, old, True)
            struct.rebind(**{name: aligned_copy(new)})
        else:
            _check_like(path, new, old, False)
            setattr(struct, name, new)
    if left and exactly:
        raise ValueError(f"{next(iter(left))} does not belong to an agent with these settings")
    return list(reversed(seen.values()))


def _check_like(path: str, new: Any, old: Any, growing: bool) -> None:
    if type(new) is not type(old):
        raise ValueError(f"{path} must be of type {type(old).__name__}, not {type(new).__name__}")
    if isinstance(old, np.ndarray) and (
        new.dtype != old.dtype or new.ndim != old.ndim or (new.shape != old.shape and not growing)
    ):
        raise ValueError(f"{path} is {new.dtype} of shape {new.shape}, where {old.dtype} of {old.shape} is needed")


def _words_of(generator: np.random.Generator) -> np.ndarray:
    """A PCG64 generator's state as six 64-bit words."""
    state: Any = generator.bit_generator.state
    if state["bit_generator"] != "PCG64":
        raise TypeError(f"only NumPy's default generator, PCG64, can be saved, not {state['bit_generator']}")
    halves = [half for name in ("state", "inc") for half in divmod(state["state"][name], 2**64)]
    return np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64)


def _set_words(generator: np.random.Generator, words: np.ndarray) -> None:
    high, low, step_high, step_low, has_spare, spare = words.tolist()
    if step_low % 2 == 0:  # such a generator can give one number for ever, and hang a rejection sampler
        raise ValueError("a random generator's state is impossible")
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": step_high << 64 | step_low},
        "has_uint32": has_spare,
        "uinteger": spare,
    }
