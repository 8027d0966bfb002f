"""Float32 vectors of the host processor's width, as LLVM instructions with Python's operators."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from .._jit.intrinsics import INT32
from .._jit.simd import emit_intrinsic, emit_splat
from .._jit.structs import WORD

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
_features = _features.split(",")
LANES = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4
IS_X86 = _triple.startswith("x86")
REGISTERS = 16 if IS_X86 and LANES < 16 else 32

FLOAT_BYTES = 4
FLOAT = ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)


class Emitter:
    """Emits vector code into one function. Addresses and counts are 64-bit integers, and offsets count floats."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def integer(self, value: Any) -> Integer:
        return value if isinstance(value, Integer) else Integer(self, WORD(value) if isinstance(value, int) else value)

    def constant(self, value: float) -> Any:
        return VECTOR([FLOAT(value)] * LANES)

    def _pointer(self, address: Integer, offset: Any, kind: Any) -> Any:
        floats = self.builder.inttoptr(address.value, FLOAT.as_pointer())
        return self.builder.bitcast(self.builder.gep(floats, [self.integer(offset).value]), kind.as_pointer())

    def first_lanes(self, count: Any) -> Any:
        """A mask. `count` may be negative or above the number of lanes."""
        limit = emit_splat(self.builder, self.builder.trunc(self.integer(count).value, INT32), LANES)
        return self.builder.icmp_signed("<", limit.type(list(range(LANES))), limit)

    def broadcast(self, address: Integer, offset: Any) -> Any:
        return emit_splat(self.builder, self.builder.load(self._pointer(address, offset, FLOAT)), LANES)

    def whole_number(self, address: Integer, offset: Any) -> Integer:
        """Read a float that holds one."""
        return self.integer(self.builder.fptosi(self.builder.load(self._pointer(address, offset, FLOAT)), WORD))

    def nonzero_lanes(self, vectors: list[Any]) -> Integer:
        """A bit for each lane in which any of the vectors is not +0."""
        builder, integers = self.builder, ir.VectorType(INT32, LANES)
        merged = functools.reduce(builder.or_, [builder.bitcast(vector, integers) for vector in vectors])
        flags = builder.icmp_unsigned("!=", merged, integers(None))
        return self.integer(builder.zext(builder.bitcast(flags, ir.IntType(LANES)), WORD))

    def load(self, address: Integer, offset: Any, mask: Any = None) -> Any:
        """Lanes outside the mask are 0, and their memory is not touched."""
        pointer = self._pointer(address, offset, VECTOR)
        if mask is None:
            return self.builder.load(pointer, align=4)
        return emit_intrinsic(
            self.builder, f"masked.load.v{LANES}f32.p0", VECTOR, pointer, INT32(4), mask, self.constant(0)
        )

    def store(self, vector: Any, address: Integer, offset: Any, mask: Any = None) -> None:
        pointer = self._pointer(address, offset, VECTOR)
        if mask is None:
            self.builder.store(vector, pointer, align=4)
        else:
            emit_intrinsic(self.builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, INT32(4), mask)

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        chosen = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(chosen))(chosen))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return emit_intrinsic(self.builder, f"fmuladd.v{LANES}f32", VECTOR, a, b, c)

    def where(self, a: Any, comparison: str, b: float, if_true: Any, if_false: Any) -> Any:
        """A NaN in `a` compares false."""
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, self.constant(b)), if_true, if_false)

    def variable(self, value: Any) -> Any:
        """A mutable cell, for the builder's `load` and `store`. LLVM keeps it in a register."""
        return cgutils.alloca_once_value(self.builder, value)

    def finish_first(self, vectors: list[Any]) -> None:
        """Keep later loads from being scheduled before these are computed. It emits no instruction.

        For AMD processors, LLVM would otherwise start all of a tile's loads at once, and spill its sums to make room.
        """
        if IS_X86:
            kind = ir.FunctionType(ir.VoidType(), [VECTOR] * len(vectors))
            self.builder.asm(kind, "", ",".join("v" * len(vectors)), vectors, side_effect=True)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Integer]:
        """`for i in range(start, stop, step)`, never unrolled: the bodies here already fill the processor."""
        builder = self.builder
        body, end = builder.append_basic_block(), builder.append_basic_block()
        start, stop, entry = self.integer(start), self.integer(stop), builder.block
        builder.cbranch(start < stop, body, end)
        builder.position_at_end(body)
        counter = builder.phi(WORD)
        yield self.integer(counter)
        following = self.integer(counter) + step
        counter.add_incoming(start.value, entry)
        counter.add_incoming(following.value, builder.block)
        builder.cbranch(following < stop, body, end).set_metadata("llvm.loop", _no_unrolling(builder.module))
        builder.position_at_end(end)

    @contextmanager
    def set_bits(self, bits: Integer) -> Iterator[Integer]:
        """A loop over the positions of the bits that are set, lowest first."""
        builder = self.builder
        body, end, entry = builder.append_basic_block(), builder.append_basic_block(), builder.block
        builder.cbranch(bits.is_nonzero(), body, end)
        builder.position_at_end(body)
        left = self.integer(builder.phi(WORD))
        yield self.integer(builder.cttz(left.value, cgutils.true_bit))
        following = left & (left - 1)
        left.value.add_incoming(bits.value, entry)
        left.value.add_incoming(following.value, builder.block)
        builder.cbranch(following.is_nonzero(), body, end).set_metadata("llvm.loop", _no_unrolling(builder.module))
        builder.position_at_end(end)

    def cases(self, value: Integer, options: Iterable[int]) -> Iterator[int]:
        """A switch: what the caller emits for each option runs when `value` equals it."""
        end = self.builder.append_basic_block()
        switch = self.builder.switch(value.value, end)
        for option in options:
            block = self.builder.append_basic_block()
            switch.add_case(WORD(option), block)
            self.builder.position_at_end(block)
            yield option
            self.builder.branch(end)
        self.builder.position_at_end(end)


def _no_unrolling(module: Any) -> Any:
    # Loop metadata must name itself first, which llvmlite's add_metadata cannot express.
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, hint)
    return node


class Integer:
    """A 64-bit integer in emitted code."""

    def __init__(self, emitter: Emitter, value: Any) -> None:
        self.emitter, self.value = emitter, value

    def _apply(self, operation: str, other: Any) -> Integer:
        emitter = self.emitter
        return Integer(emitter, getattr(emitter.builder, operation)(self.value, emitter.integer(other).value))

    def __add__(self, other: Any) -> Integer:
        return self._apply("add", other)

    def __sub__(self, other: Any) -> Integer:
        return self._apply("sub", other)

    def __mul__(self, other: Any) -> Integer:
        return self._apply("mul", other)

    def __floordiv__(self, other: Any) -> Integer:
        """For values that are not negative."""
        return self._apply("udiv", other)

    def __and__(self, other: Any) -> Integer:
        return self._apply("and_", other)

    def __or__(self, other: Any) -> Integer:
        return self._apply("or_", other)

    def __lshift__(self, other: Any) -> Integer:
        return self._apply("shl", other)

    def __rshift__(self, other: Any) -> Integer:
        """Zeros come in at the top."""
        return self._apply("lshr", other)

    def at_most(self, other: Any) -> Integer:
        emitter = self.emitter
        return Integer(emitter, emitter.builder.select(self < other, self.value, emitter.integer(other).value))

    def choose(self, if_nonzero: Any, if_zero: Any) -> Integer:
        emitter = self.emitter
        options = (emitter.integer(option).value for option in (if_nonzero, if_zero))
        return Integer(emitter, emitter.builder.select(self.is_nonzero(), *options))

    def is_nonzero(self) -> Any:
        return self.emitter.builder.icmp_signed("!=", self.value, WORD(0))

    def __lt__(self, other: Any) -> Any:
        return self.emitter.builder.icmp_signed("<", self.value, self.emitter.integer(other).value)
