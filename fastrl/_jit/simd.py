"""Vector registers as values in compiled code: what blocks of float64 and lanes of float32 share."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from .intrinsics import INT32


class RegisterType(types.Type):
    """Each subclass is a Numba type whose values add, subtract and multiply, with each other or with plain numbers."""

    number: ClassVar[Any]  # the Numba type of one lane
    vector: ClassVar[Any]  # the LLVM type of them all

    def __init_subclass__(cls) -> None:
        register_model(cls)(lambda manager, kind: models.PrimitiveModel(manager, kind, cls.vector))
        for name in ("add", "sub", "mul"):
            cls._define(getattr(operator, name), f"f{name}")
            cls._define(getattr(operator, f"i{name}"), f"f{name}")

    @classmethod
    def emit_operands(cls, context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
        """The values as vectors, with each plain number in every lane."""
        return [
            value
            if isinstance(kind, cls)
            else emit_splat(builder, context.cast(builder, value, kind, cls.number), cls.vector.count)
            for kind, value in zip(kinds, values, strict=True)
        ]

    @classmethod
    def _define(cls, function: Any, instruction: str) -> None:
        class Typing(AbstractTemplate):
            key = function

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return next((kind(*arguments) for kind in arguments if isinstance(kind, cls)), None)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = cls.emit_operands(context, builder, signature.args, values)
            return getattr(builder, instruction)(*operands, flags=["contract"])

        infer_global(function)(Typing)
        for pair in [(cls, cls), (cls, types.Number), (types.Number, cls)]:
            lower_builtin(function, *pair)(emit)


def emit_splat(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(INT32, width)(None))


def emit_reduce(builder: Any, combine: Callable[[Any, Any], Any], vector: Any) -> Any:
    """Combine all lanes, and leave the result in each."""
    width = vector.type.count
    for level in reversed(range(width.bit_length() - 1)):
        partners = ir.VectorType(INT32, width)([lane ^ (1 << level) for lane in range(width)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
    return vector


def emit_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)
