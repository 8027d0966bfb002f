"""The two kinds of compiled function, and calls by address.

Numba optimises a callee again inside each caller, and compiles it whether or not it ever runs. So a `compiled`
function is reached through a slot that holds its address, and the first call that finds the slot empty fills it.
"""

import contextlib
import functools
import gc
import itertools
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from .._core import runtime
from .._progress import uncounted
from .annotations import signature_of
from .cache import enable_cache, is_cacheable
from .structs import WORD, passed_types

for _name, _address in runtime.SYMBOLS.items():
    llvmlite.binding.add_symbol(_name, _address)

_serial_numbers = itertools.count()


def compiled(function: Any = None, **options: Any) -> Any:
    """Compile a function for its annotated types, once, when it is first called from Python or from compiled code.

    Arguments are positional. It releases the GIL, and `options` go to `numba.njit`. The result has the attributes
    `py_func` and `machine_code`.
    """
    if function is None:
        return functools.partial(compiled, **options)
    code = MachineCode(function, options)

    @functools.wraps(function)
    def entry(*arguments: Any) -> Any:
        return (code.dispatcher or code.link())(*arguments)

    template = type(function.__name__, (ConcreteTemplate,), {"key": entry, "cases": [code.signature]})
    infer_global(entry, types.Function(template))
    lower_builtin(entry, *code.signature.args)(code.emit_call)
    vars(entry).update(py_func=function, machine_code=code)
    return entry


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes so many objects that searching them for garbage would take a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class MachineCode:
    """The machine code of one `compiled` function, and the slot through which other machine code finds it."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self.function, self.options, self.signature = function, options, signature_of(function)
        self.passed_types = passed_types(self.signature)
        self.dispatcher: Any = None
        self._link = self.link  # one bound method that lives as long as the slot does
        self._slot = np.array([0, id(self._link)], np.intp)
        self.slot_address = runtime.address_of(self._slot)
        # A cached caller finds the slot by name in a later process. Other names need only be unique.
        self._symbol = f"slot.{function.__module__}.{function.__qualname__}"
        if not is_cacheable(function):
            self._symbol = f"slot.{next(_serial_numbers)}"
        llvmlite.binding.add_symbol(self._symbol, self.slot_address)

    def link(self) -> Any:
        """Load or compile the function, and fill the slot."""
        with global_compiler_lock, _collector_paused(), uncounted():
            if self.dispatcher is None:
                options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **self.options}
                dispatcher = numba.njit(**options)(self.function)
                if is_cacheable(self.function):
                    enable_cache(dispatcher)
                dispatcher.compile(self.signature)
                dispatcher.disable_compile()
                result = dispatcher.overloads[self.signature.args]
                self._result = result  # owns the memory that the slot points into
                self._slot[0] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
                self.dispatcher = dispatcher
        return self.dispatcher

    def emit_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = builder.module.globals.get(self._symbol)
        if slot is None:
            slot = ir.GlobalVariable(builder.module, ir.ArrayType(WORD, 2), self._symbol)
        return _emit_call(context, builder, self.signature, slot, arguments)


def _emit_call(context: Any, builder: Any, signature: Any, slot: Any, arguments: Any) -> Any:
    """Call through a slot, in Numba's own convention, which unlike C's carries exceptions."""
    convention = context.call_conv
    pointer = convention.get_function_type(signature.return_type, signature.args).as_pointer()
    address = builder.bitcast(slot, pointer.as_pointer())
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(address))):
        link = builder.gep(builder.bitcast(slot, WORD.as_pointer()), [WORD(1)])
        _emit_python_call(context, builder, builder.load(link))
    function = builder.load(address)
    status, result = convention.call_function(builder, function, signature.return_type, signature.args, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def _emit_python_call(context: Any, builder: Any, function: Any) -> None:
    trampoline = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(ir.IntType(32), [WORD]), "fastrl.call_python"
    )
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.call(trampoline, [function]))):
        context.call_conv.return_exc(builder)


@intrinsic
def call(typing_context: Any, function: Any, *arguments: Any) -> Any:
    """Call the compiled function that a struct's `Callable` field holds."""
    callee = function.signature

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot, packed = values[0], cgutils.unpack_tuple(builder, values[1])
        converted = [context.cast(builder, *item) for item in zip(packed, arguments, callee.args, strict=True)]
        return _emit_call(context, builder, callee, slot, converted)

    return callee.return_type(function, types.StarArgTuple.from_types(arguments)), emit


@intrinsic
def call_python(typing_context: Any, function: Any) -> Any:
    """Call the Python function that a struct's `PythonCall` field holds. Its exception reaches the first caller."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _emit_python_call(context, builder, values[0])
        return context.get_dummy_value()

    return types.none(types.intp), emit
