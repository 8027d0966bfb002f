"""Compiling functions that users wrote: with bounds checks, with their helpers, and with errors that they can read."""

import contextlib
import dis
import itertools
import random
import re
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import is_jitted, overload

from .cache import is_cacheable
from .functions import MachineCode
from .guards import GuardedCompiler, place
from .inlining import INLINED
from .intrinsics import _view

_NOT_THE_USERS = r"\bnumba[/\\]|\b_jit[/\\]|^<string>|^unknown"
# Common mistakes, by Numba's words for them.
_PLAINER = {
    "Unsupported array index type float": "an index must be an int, and the state holds floats: write int(...)",
    r"no setitem\(readonly|Cannot modify readonly": (
        "parameters and outer arrays are read-only; keep what changes in state"
    ),
    r"no getitem\(params\(": "a parameter is read as params.name",
}


def plain_function(name: str, function: Any, arguments: tuple[str, ...]) -> Any:
    """The Python function behind an argument, which must be able to take `arguments`."""
    function = function.py_func if is_jitted(function) else function
    expected = f"{name} must be a plain function {name}({', '.join(arguments)})"
    if not isinstance(function, FunctionType):
        raise TypeError(f"{expected}, not {function!r}")
    taken = function.__code__.co_varnames[: function.__code__.co_argcount]
    if not len(taken) - len(function.__defaults__ or ()) <= len(arguments) <= len(taken):
        raise TypeError(f"{expected}, but it takes ({', '.join(taken)})")
    return function


def freeze(function: Any, copies: dict[Any, Any] | None = None) -> Any:
    """A copy of a function, and of its helpers, that keeps the present values of the outer variables that they read.

    Numba takes those as constants. So a copy means the same whenever, and in whichever process, it is compiled.
    """
    return function if is_cacheable(function) else _copy(function, {} if copies is None else copies, _same, _snapshot)


def jit(function: Any, check_bounds: bool) -> Any:
    """A Numba dispatcher for a function. Its helpers, whether plain or `@njit`, are compiled in the same way."""

    def wrap(copy: Any, original: Any) -> Any:
        options: dict[str, Any] = {"boundscheck": check_bounds, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        options["pipeline_class"] = GuardedCompiler
        if original is function:
            return numba.njit(copy, forceinline=True, **options)
        own = {key: value for key, value in getattr(original, "targetoptions", {}).items() if key != "nopython"}
        return numba.njit(copy, locals=getattr(original, "locals", {}), **own | options)

    if not is_jitted(function) and is_cacheable(function):  # our own: its helpers are `inlined`
        return numba.njit(function, forceinline=True, boundscheck=check_bounds, error_model="numpy")
    return _copy(function, {}, wrap, lambda value: value)


def _same(copy: Any, original: Any) -> Any:
    return original if is_jitted(original) else copy


def _snapshot(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _copy(original: Any, copies: dict[Any, Any], wrap: Any, keep: Any) -> Any:
    """Copy a function with outer variables of its own: `wrap` of a copy for each helper, and `keep` of the rest."""
    if original in copies:
        return copies[original]
    function = original.py_func if is_jitted(original) else original
    code, outer = function.__code__, function.__globals__
    namespace, cells = {"__name__": function.__module__}, tuple(CellType() for _ in code.co_freevars)
    copy = FunctionType(code, namespace, function.__name__, function.__defaults__, cells)
    copies[original] = wrap(copy, original)

    def convert(value: Any) -> Any:
        if _is_helper(value, function):
            return _copy(value, copies, wrap, keep)
        # To compile `module.helper(...)` in the same way, the module gets a stand-in. It would not pickle.
        if isinstance(value, ModuleType) and wrap is not _same and value not in modules:
            modules.add(value)
            members = {name: vars(value)[name] for name in attributes & vars(value).keys()}
            converted = {name: convert(member) for name, member in members.items()}
            modules.remove(value)
            if any(converted[name] is not member for name, member in members.items()):
                stand_in = ModuleType(value.__name__)
                vars(stand_in).update(vars(value) | converted)
                return stand_in
        return keep(value)

    modules: set[ModuleType] = set()  # those being converted, since modules can hold one another
    attributes = {step.argval for step in _instructions(code) if step.opname == "LOAD_ATTR"}
    names = {step.argval for step in _instructions(code) if step.opname == "LOAD_GLOBAL"}
    namespace.update({name: convert(outer[name]) for name in names if name in outer})
    for cell, source in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet, which compiling reports
            cell.cell_contents = convert(source.cell_contents)
    return copies[original]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_helper(value: Any, caller: Any) -> bool:
    """Whether a value is a function of the user's own, as opposed to a library's or one with a Numba overload."""
    if is_jitted(value):
        return value._can_compile  # one with fixed signatures is called as it is
    if not isinstance(value, FunctionType):
        return False
    same_package = str(value.__module__).partition(".")[0] == str(caller.__module__).partition(".")[0]
    if not same_package and value.__code__.co_filename.startswith((sys.prefix, sys.base_prefix)):
        return False
    with global_compiler_lock:
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context._lookup_global(value) is None


def refuse_global_generators(function: Any) -> None:
    """Compiled, `np.random.rand()` and its like would draw from a hidden generator that no seed reaches."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    outer = function.__globals__ | {name: cell.cell_contents for name, cell in cells if cell != CellType()}
    value = None
    for step in _instructions(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            value = outer.get(step.argval)
        else:
            is_attribute = step.opname == "LOAD_ATTR" and isinstance(value, ModuleType)
            value = getattr(value, step.argval, None) if is_attribute else None
        if isinstance(getattr(value, "__self__", None), np.random.RandomState | random.Random):
            raise _mistake(function, step, "uses a global generator, which no seed reaches: draw from rng")


def refuse_rebinding(function: Any, position: int) -> None:
    """`state = ...` looks like a way to write the argument at `position`, and silently is not."""
    code = function.__code__
    name = code.co_varnames[position]
    if "reshape" in code.co_names:  # `state = state.reshape(...)` still reaches it
        return
    for last, step in itertools.pairwise(dis.get_instructions(code)):
        in_place = last.opname == "BINARY_OP" and last.argrepr.endswith("=")
        stored = _stored_names(step)
        if name in (stored[1:] if in_place else stored):
            raise _mistake(function, step, f"assigns to the name {name}, which changes nothing: write {name}[:] = ...")


def _stored_names(step: dis.Instruction) -> tuple[str, ...]:
    """Python fuses a store with a store or load that follows on the same line."""
    match step.opname:
        case "STORE_FAST" | "STORE_DEREF":
            return (step.argval,)
        case "STORE_FAST_LOAD_FAST":
            return step.argval[:1]
        case "STORE_FAST_STORE_FAST":
            return step.argval
    return ()


def _mistake(function: Any, step: dis.Instruction, problem: str) -> TypeError:
    line = getattr(step.positions, "lineno", 0)
    return TypeError(f"{function.__name__} {problem}{place(function.__code__.co_filename, line)}")


def result_type(dispatcher: Any, arguments: tuple[Any, ...], advice: str = "") -> Any:
    """Compile a user's function for these types, and return the type of its result."""
    code = dispatcher.py_func.__code__
    arguments += tuple(
        numba.types.Omitted(value)
        for value in (dispatcher.py_func.__defaults__ or ())[::-1][: code.co_argcount - len(arguments)][::-1]
    )
    try:
        dispatcher.compile(arguments)
    except Exception as error:  # Numba raises many kinds, some of them built-in
        raise TypeError(f"{code.co_name} cannot be compiled: {_explain(error, code)}{advice}") from None
    return dispatcher.overloads[arguments].signature.return_type


def _explain(error: Exception, code: CodeType) -> str:
    """The cause and the user's line, from a report that can run to pages."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("Failed in nopython")] or [type(error).__name__]
    cause = lines[0]
    # A function that has no version for its arguments, or a method that has none.
    if cause.startswith(("No implementation of function", "- Resolution failure")):
        call = re.search(r">>> (.+)", text)
        reasons = re.findall(r"raised a specific error:\s+\w+: (?!Failed in)(.+)", text)
        if cause.startswith("No implementation") and call:
            cause = ": ".join([f"Numba has no {call[1]}", *reasons[:1]])
        else:
            cause = reasons[0] if reasons else "a method does not take these arguments"
    cause = next((advice for sign, advice in _PLAINER.items() if re.search(sign, cause)), cause)
    # The innermost place comes first. It may be inside Numba's own version of a function.
    places = [(file, int(line)) for file, line in re.findall(r'File "(.+?)", line (\d+)', text)]
    places = [(file, line) for file, line in places if not re.search(_NOT_THE_USERS, file)]
    return cause[:300] + place(*(places[0] if places else (code.co_filename, code.co_firstlineno)))


class EntryPoint:
    """An annotated closure as a value for a struct's `Callable` field.

    With a `name`, its machine code is kept on disk. The name must then fix all that the closure holds.
    """

    def __init__(self, function: Any, name: str | None = None, *, from_python: bool = False) -> None:
        self.name = name and f"{name}.{function.__name__}"
        function.__qualname__ = self.name or function.__qualname__
        self.machine_code = MachineCode(function, {"no_cpython_wrapper": not from_python, "forceinline": True})
        self.machine_code.link()


def unchecked_entry(function: Any) -> Any:
    """A compiled function without Numba's search for the version that fits, which takes longer than a simple step.

    The caller must pass structs of the right class.
    """
    code = function.machine_code
    return code.link().get_overload(code.signature)


def shaped(flat: Any, start: int, shape: tuple[int, ...]) -> Any:
    """A view of part of a contiguous array. Where the shape is a constant, most checks of bounds compile to nothing."""
    return np.ndarray(shape, flat.dtype, flat, start * flat.itemsize)


overload(shaped, jit_options=INLINED, strict=False)(
    lambda flat, start, shape: lambda flat, start, shape: _view(flat, start, shape)
)
