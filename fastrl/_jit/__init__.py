"""How fastrl uses Numba: compiled functions with annotated signatures, and the structs that they work on."""

from .annotations import Flags, FlagTable, Handle, Index, Ints, Matrix, Matrix32, PythonCall, Vector, Vector32
from .functions import call, call_python, compiled
from .inlining import inlined
from .intrinsics import as_index, clock, matrix_at, prefetch, select, vector_at
from .random import Random, below, draw_seeds, uniform
from .structs import Struct, aligned_copy, aligned_zeros

__all__ = [
    "FlagTable",
    "Flags",
    "Handle",
    "Index",
    "Ints",
    "Matrix",
    "Matrix32",
    "PythonCall",
    "Random",
    "Struct",
    "Vector",
    "Vector32",
    "aligned_copy",
    "aligned_zeros",
    "as_index",
    "below",
    "call",
    "call_python",
    "clock",
    "compiled",
    "draw_seeds",
    "inlined",
    "matrix_at",
    "prefetch",
    "select",
    "uniform",
    "vector_at",
]  # fmt: skip
