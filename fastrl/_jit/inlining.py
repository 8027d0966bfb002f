"""Helpers that exist only inside their callers.

Numba would optimise each in full and make machine code that nothing runs: a third of the time that an agent compiles.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite.binding import parse_assembly
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable


class _LibraryForLinking(JITCodeLibrary):
    """LLVM IR that callers link in. Its functions never reach the execution engine, and so have no address."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        # Code that makes Python objects, as `print` does, reads a variable that Numba sets next.
        names = [variable.name for variable in self._final_module.global_variables if "NumbaEnv" in variable.name]
        variables = "\n".join(f'@"{name}" = common global ptr null' for name in names)
        self.codegen._add_module(parse_assembly(variables))
        self.codegen._engine.finalize_object()
        self._finalized = True


class _CompilerForLinking(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LibraryForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


INLINED = {"forceinline": True, "error_model": "numpy", "pipeline_class": _CompilerForLinking}


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A small helper that is compiled into each of its callers. From Python it runs as plain Python."""
    return cast(Function, register_jitable(**INLINED)(function))
