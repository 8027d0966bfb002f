"""Observations and masks on their way out to Python, written in a dtype that usually needs no conversion."""

from typing import Annotated, Any

import numba
import numpy as np

from .._jit import Flags, Index, Ints, Struct, Vector, Vector32, as_index, compiled, inlined
from .interface import Senses

Bytes = Annotated[Any, numba.uint8[::1]]

SINGLES, DOUBLES, INTEGERS, BYTES = range(4)
STORES = [("singles", np.float32), ("doubles", np.float64), ("integers", np.int64), ("octets", np.uint8)]
KINDS = {np.dtype(dtype): kind for kind, (_, dtype) in enumerate(STORES)}
HUGE_PAGE_BYTES = 2**22  # from this size NumPy asks the system for huge pages


def room(length: int, dtype: Any) -> Any:
    """`np.empty` on ordinary pages. A virtual machine can take five times as long to supply fresh huge ones."""
    if length < HUGE_PAGE_BYTES // 8:
        return np.empty(length, dtype)
    return _allocate(length * np.dtype(dtype).itemsize).view(dtype)


@compiled
def _allocate(size: int) -> Bytes:
    return np.empty(size, np.uint8)


class Sights(Struct):
    """Room for `length` observations, in the one of four flat arrays that `kind` names, and for their masks."""

    kind: int
    singles: Vector32
    doubles: Vector
    integers: Ints
    octets: Bytes
    size: Index
    n_flags: Index  # 0 if masks are not kept
    flags: Flags

    FORM = ("kind", "size", "n_flags")  # what a specialised loop may take as constants

    def __init__(self, senses: Senses, length: int, masked: bool) -> None:
        self.encoding, self.length = senses.encoding, length
        dtype, *others = self.encoding.dtypes
        kind = DOUBLES if others else KINDS.get(dtype, DOUBLES)
        (self._name, dtype), size, n_flags = STORES[kind], len(senses.obs), senses.n_actions * masked
        store = {self._name: room(length * size, dtype)}
        super().__init__(kind=kind, size=size, n_flags=n_flags, flags=room(length * n_flags, bool), **store)

    @property
    def rows(self) -> Any:
        return getattr(self, self._name).reshape(self.length, self.size)

    @property
    def masks(self) -> Any:
        return self.flags.reshape(self.length, self.n_flags)

    def copier(self, which: Any) -> Any:
        """A quick function that returns a new copy of `rows[which]`, in the space's own form."""
        rows, space = self.rows[which], self.encoding.space
        if space.dtype == rows.dtype and space.shape is not None:  # one array, in the right dtype
            view = rows.reshape(rows.shape[:-1] + space.shape)
            return view.item if view.ndim == 0 and self.encoding.n_states else view.copy
        return lambda: self.encoding.observations(rows.copy())


@inlined
def put(sights: Sights, row: int, senses: Senses) -> None:
    """Write what the senses show now."""
    obs, firsts, size = senses.obs, senses.encoding.firsts, sights.size
    start = as_index(row * size)
    if sights.kind == SINGLES:
        for i in range(size):
            sights.singles[start + i] = obs[i]
    elif sights.kind == DOUBLES:
        for i in range(size):
            sights.doubles[start + i] = obs[i] + firsts[i]
    elif sights.kind == INTEGERS:
        for i in range(size):
            sights.integers[start + i] = int(obs[i]) + firsts[i]
    else:
        for i in range(size):
            sights.octets[start + i] = int(obs[i]) + firsts[i]
    for action in range(sights.n_flags):
        sights.flags[as_index(row * sights.n_flags + action)] = senses.allowed[action]
