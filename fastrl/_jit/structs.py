"""State that Python and compiled code share: a block of 64-bit words that is passed as one pointer.

Against a named tuple or a `structref` this compiles faster, costs nothing to pass and counts no references.
"""

import functools
import hashlib
import math
import operator
import typing
from annotationlib import Format, get_annotations
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_cast, lower_getattr_generic, lower_setattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from .._core import slots
from .._core.runtime import address_of
from .annotations import FunctionAddress, numba_type

WORD = ir.IntType(64)
CACHE_LINE = 64


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Zeros on cache lines of their own: whole vectors never straddle two, and no other thread writes there."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % CACHE_LINE)


def aligned_copy(array: Any) -> Any:
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


class Struct(slots.Block):
    """A record whose annotated fields compiled code can use. It may set the numbers and write into the arrays.

    A field is a number, an array, another struct, a tuple of structs, a compiled function, a `Handle`, a `PythonCall`
    or a NumPy generator. Numbers start at 0 and arrays empty. Any other field must be given before compiled code reads
    it. A subclass adds fields after those of its base and can stand in for it.

    Assigning to an array field copies into the array, so its size cannot change by accident; `rebind` swaps it. An
    array belongs to one struct, because copies and pickles do not keep views: to share it, share that struct.
    """

    # Saving keeps floats, and arrays of floats or flags. These lists, which add up over base classes, amend that:
    # whole numbers, arrays of them and flags that are state and not options; working space; arrays that change size;
    # state that a file for acting leaves out.
    changing: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ()
    growing: ClassVar[tuple[str, ...]] = ()
    for_learning: ClassVar[tuple[str, ...]] = ()

    _fields: ClassVar[dict[str, _Field]] = {}
    _slots: ClassVar[dict[str, slots.Slot]] = {}
    _n_words: ClassVar[int] = 0
    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        # The name covers the layout, so that a class defined again in a notebook is a new type to Numba.
        own = get_annotations(cls, format=Format.FORWARDREF)  # the class itself has no name yet
        layout = repr((own, getattr(cls, "_numba_type_", None))).encode()
        cls._numba_type_ = StructType(f"{cls.__module__}.{cls.__qualname__}.{hashlib.sha1(layout).hexdigest()[:8]}")
        _CLASSES[cls._numba_type_.name] = cls
        cls._fields, cls._slots = dict(cls._fields), dict(cls._slots)
        hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True, format=Format.FORWARDREF)
        for name in own:
            if typing.get_origin(hints[name]) is not ClassVar:
                field = cls._fields[name] = _field_for(name, hints[name], cls._n_words)
                cls._n_words += field.n_words
                cls._slots[name] = field.make_slot()
                setattr(cls, name, cls._slots[name])
        if not is_ours(cls):
            cls.__init__ = _then_require_fields(cls, cls.__init__)  # type: ignore[method-assign]

    @classmethod
    def listed(cls, name: str) -> set[str]:
        """All that this class and its bases list in `changing`, `unsaved`, `growing` or `for_learning`."""
        return {field for base in cls.__mro__ for field in vars(base).get(name, ())}

    def check(self) -> None:
        """Raise ValueError if fields that were read from a file would lead compiled code out of bounds."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name, field in self._fields.items() if isinstance(field, _Number)}
        return numbers | vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if name in self._fields:
                self.rebind(**{name: aligned_copy(value) if isinstance(value, np.ndarray) else value})
            else:
                vars(self)[name] = value


def is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == __name__.partition(".")[0]


def _then_require_fields(cls: type[Struct], construct: Any) -> Any:
    """A user's constructor must leave no null address behind, since compiled code would follow it."""

    @functools.wraps(construct)
    def checked(struct: Struct, *positional: Any, **arguments: Any) -> None:
        construct(struct, *positional, **arguments)
        addresses = [name for name, field in cls._fields.items() if not isinstance(field, _Number | _Array)]
        if type(struct) is cls and (missing := [name for name in addresses if name not in vars(struct)]):
            raise TypeError(f"{cls.__name__} needs a value for {', '.join(missing)}")

    return checked


def _blank(cls: type[Struct]) -> Struct:
    return cls.__new__(cls)


_CLASSES: dict[str, type[Struct]] = {}


class _Field:
    """How one field is stored, from Python, and loaded, in compiled code. This base holds an object by address."""

    n_words = 1

    def __init__(self, name: str, kind: Any, position: int, role: str | None) -> None:
        self.name, self.kind, self.position, self.role = name, kind, position, role

    def make_slot(self) -> slots.Slot:
        if isinstance(self.kind, StructType):
            return slots.StructSlot(self.name, self.position, _CLASSES[self.kind.name])
        return slots.Slot(self.name, self.position, id if self.role == "python" else operator.attrgetter("handle"))

    def emit_pointer(self, builder: Any, struct: Any, kind: Any = WORD, offset: int = 0) -> Any:
        word = builder.gep(builder.bitcast(struct, WORD.as_pointer()), [WORD(self.position + offset)], inbounds=True)
        return builder.bitcast(word, kind.as_pointer())

    def emit_constant(self, builder: Any, struct: Any, kind: Any = WORD, offset: int = 0) -> Any:
        """Load a word that only Python sets, so that LLVM may hoist the load out of loops."""
        value = builder.load(self.emit_pointer(builder, struct, kind, offset))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    def emit_get(self, context: Any, builder: Any, struct: Any) -> Any:
        return self.emit_constant(builder, struct, context.get_value_type(self.kind))

    def emit_set(self, context: Any, builder: Any, struct: Any, value: Any) -> None:
        raise TypeError(f"compiled code can set only numbers, and {self.name} is not one")


class _Number(_Field):
    def make_slot(self) -> slots.Slot:
        slot = {types.float64: slots.FloatSlot, types.boolean: slots.FlagSlot, types.int64: slots.IntSlot}[self.kind]
        return slot(self.name, self.position)

    def emit_get(self, context: Any, builder: Any, struct: Any) -> Any:
        if self.kind is types.boolean:
            return cgutils.is_not_null(builder, builder.load(self.emit_pointer(builder, struct)))
        value = builder.load(self.emit_pointer(builder, struct, context.get_value_type(self.kind)))
        if self.role == "index":
            value.set_metadata("range", builder.module.add_metadata([WORD(0), WORD(2**63 - 1)]))
        return value

    def emit_set(self, context: Any, builder: Any, struct: Any, value: Any) -> None:
        if self.kind is types.boolean:
            value = builder.zext(value, WORD)
        builder.store(value, self.emit_pointer(builder, struct, value.type))


class _Array(_Field):
    """The address of the data, then the shape."""

    def __init__(self, name: str, kind: Any, position: int, role: str | None) -> None:
        super().__init__(name, kind, position, role)
        self.n_words = 1 + kind.ndim

    def make_slot(self) -> slots.Slot:
        if isinstance(self.kind.dtype, StructType):
            return slots.StructsSlot(self.name, self.position, _CLASSES[self.kind.dtype.name])
        return slots.ArraySlot(self.name, self.position, as_dtype(self.kind.dtype), self.kind.ndim)

    def emit_get(self, context: Any, builder: Any, struct: Any) -> Any:
        data = self.emit_constant(builder, struct, context.get_data_type(self.kind.dtype).as_pointer())
        shape = [self.emit_constant(builder, struct, offset=1 + axis) for axis in range(self.kind.ndim)]
        return emit_array(context, builder, self.kind, data, shape)


class _Function(_Field):
    """The address of a compiled function's slot, so that the function is compiled only if it is called."""

    def make_slot(self) -> slots.Slot:
        wanted = passed_types(self.kind.signature)

        def locate(function: Any) -> int:
            code = getattr(function, "machine_code", None)
            if code is None or code.passed_types != wanted:
                raise TypeError(f"{self.name} must be a compiled function of {self.kind.signature}, not {function!r}")
            return code.slot_address

        return slots.Slot(self.name, self.position, locate)


def passed_types(signature: Any) -> list[Any]:
    """All structs count as one type here, since a function may ask for a subclass of the one that a field declares."""
    return [StructType if isinstance(kind, StructType) else kind for kind in (signature.return_type, *signature.args)]


class _Generator(_Field):
    """A real `np.random.Generator`, held as the address of NumPy's `bitgen_t`."""

    def make_slot(self) -> slots.Slot:
        return slots.GeneratorSlot(self.name, self.position)

    def emit_get(self, context: Any, builder: Any, struct: Any) -> Any:
        bits = cgutils.create_struct_proxy(types.npy_bitgen)(context, builder)
        bits.bit_generator = self.emit_constant(builder, struct)
        members = builder.inttoptr(bits.bit_generator, WORD.as_pointer())
        for position, name in enumerate(["state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double"]):
            setattr(bits, name, builder.load(builder.gep(members, [WORD(position)])))
        bits.state_address = bits.state
        generator = cgutils.create_struct_proxy(self.kind)(context, builder)
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()


def _field_for(name: str, annotation: Any, position: int) -> _Field:
    kind = numba_type(annotation)
    extras = typing.get_args(annotation)[2:] if typing.get_origin(annotation) is typing.Annotated else ()
    role = extras[0] if extras else None
    field_class = _Field
    if isinstance(kind, types.Array):
        field_class = _Array
    elif isinstance(kind, FunctionAddress):
        field_class = _Function
    elif kind is types.npy_rng:
        field_class = _Generator
    elif isinstance(kind, types.Number | types.Boolean) and role in (None, "index"):
        field_class = _Number
    return field_class(name, kind, position, role)


def emit_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A contiguous array that does not own its data."""
    strides = [WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


class StructType(types.Type):
    """Numba's view of a struct. It holds only a name, which keeps classes out of the cache files."""

    @property
    def fields(self) -> dict[str, _Field]:
        return _CLASSES[self.name]._fields

    def can_convert_to(self, typing_context: Any, other: Any) -> Any:
        if isinstance(other, StructType) and issubclass(_CLASSES[self.name], _CLASSES[other.name]):
            return Conversion.safe
        return None


register_model(StructType)(models.OpaqueModel)
lower_cast(StructType, StructType)(lambda context, builder, source, target, value: value)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields[name].kind if name in struct.fields else None


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    return struct.fields[name].emit_get(context, builder, value)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    field = signature.args[0].fields[name]
    field.emit_set(context, builder, values[0], context.cast(builder, values[1], signature.args[1], field.kind))


@unbox(StructType)
def _unbox_struct(struct: StructType, instance: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(instance, "_address")
    pointer = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(pointer, is_error=unboxer.pyapi.c_api_error())
