"""Numba's pipeline for users' functions: a failed check names its line, and endless recursion is an error."""

import ctypes
import functools
import linecache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, compiler, cpu, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

from .structs import WORD

MOST_STACK_BYTES = 2**20


def place(file: str, line: int) -> str:
    """A line of code as a traceback shows it."""
    return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


@functools.cache
def _stack_key() -> int:
    """The key under which each thread keeps the shallowest stack address at which it has entered a recursion."""
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    if not key or ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key)):
        raise MemoryError
    return key


class _Convention(callconv.CPUCallConv):
    def return_user_exc(self, builder: Any, error: Any, exc_args: Any = None, *rest: Any, **options: Any) -> None:
        """Compiled code has no tracebacks, so the messages of Numba's own checks get the place added."""
        if getattr(builder, "place", "") and exc_args and len(exc_args) == 1:
            exc_args = (f"{exc_args[0]}{builder.place}",)
        super().return_user_exc(builder, error, exc_args, *rest, **options)


class _Context(cpu.CPUContext):
    call_conv = property(_Convention)


class _Lower(lowering.Lower):
    def init(self) -> None:
        super().init()
        self.context.__class__ = _Context  # it is this function's own copy
        self.context.error_model = type(self.context.error_model)(self.call_conv)

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        recursive = any(isinstance(kind, types.RecursiveCall) for kind in self.fndesc.typemap.values())
        if recursive and block is self.blocks[self.firstblk]:
            self._check_stack()

    def _check_stack(self) -> None:
        builder, key, pointer = self.builder, WORD(_stack_key()), cgutils.voidptr_t
        get = cgutils.get_or_insert_function(builder.module, ir.FunctionType(pointer, [WORD]), "PyThread_tss_get")
        put_type = ir.FunctionType(ir.IntType(32), [WORD, WORD])
        put = cgutils.get_or_insert_function(builder.module, put_type, "PyThread_tss_set")
        here = builder.ptrtoint(cgutils.alloca_once(builder, WORD), WORD)
        top = builder.ptrtoint(builder.call(get, [key]), WORD)
        with builder.if_then(builder.icmp_unsigned(">", here, top)):  # stacks grow down
            builder.call(put, [key, here])
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", builder.sub(top, here), WORD(MOST_STACK_BYTES))):
            message = f"{self.func_ir.func_id.func_name} calls itself too deeply"
            self.call_conv.return_user_exc(builder, RecursionError, (message,))

    def lower_inst(self, inst: Any) -> None:
        is_own = "Raise" in type(inst).__name__  # the user's own message stays as it is
        self.builder.place = "" if is_own else place(inst.loc.filename, inst.loc.line)
        super().lower_inst(inst)

    def lower_getitem(self, result: Any, expression: Any, target: Any, index: Any, signature: Any) -> Any:
        self._check_flat(target, index)
        return super().lower_getitem(result, expression, target, index, signature)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        self._check_flat(target, index)
        return super().lower_setitem(target, index, value, signature)

    def _check_flat(self, target: Any, index: Any) -> None:
        """Numba's checks of bounds leave out `array.flat[index]`."""
        kind, context, builder = self.typeof(target.name), self.context, self.builder
        if isinstance(kind, types.NumpyFlatType) and context.enable_boundscheck:
            size = context.get_function(len, types.intp(kind))(builder, [self.loadvar(target.name)])
            position = context.cast(builder, self.loadvar(index.name), self.typeof(index.name), types.intp)
            cgutils.do_boundscheck(context, builder, position, size)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "fastrl_guarded_lowering"
    lowering_class = _Lower


class GuardedCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, label) for step, label in pipeline.passes
        ]
        return [pipeline]
