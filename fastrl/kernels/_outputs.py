"""The arrays that kernels fill, chosen at compile time. Numba wants each overload and its body alike, so untyped."""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import overload


def for_returns(out: Any, rewards: Any, values: Any, next_values: Any) -> Any:
    """`out`, or else a new array shaped like `rewards`, of the dtype that the Python functions would choose."""


@overload(for_returns)
def _compile_output(out, rewards, values, next_values):  # type: ignore[no-untyped-def]
    if not isinstance(out, types.NoneType | types.Omitted):
        return lambda out, rewards, values, next_values: out
    dtypes = {kind.dtype for kind in (rewards, values, next_values) if getattr(kind, "ndim", 0)}
    dtype = np.float32 if types.float32 in dtypes and types.float64 not in dtypes else np.float64
    return lambda out, rewards, values, next_values: np.empty(rewards.shape, dtype)


def for_td_errors(out: Any, table: Any, obs: Any, spare: Any) -> Any:
    """`out`, or else a new array shaped like `obs`. A single step uses the number that `spare` points to."""


@overload(for_td_errors)
def _compile_td_errors(out, table, obs, spare):  # type: ignore[no-untyped-def]
    if not isinstance(out, types.NoneType | types.Omitted):
        return lambda out, table, obs, spare: out
    if getattr(obs, "ndim", 0):
        return lambda out, table, obs, spare: np.empty(obs.shape, table.dtype)
    return lambda out, table, obs, spare: carray(spare, (), table.dtype)


def for_backup(out: Any, values: Any) -> Any:
    """`out`, or else new arrays for values and a policy."""


@overload(for_backup)
def _compile_backup_arrays(out, values):  # type: ignore[no-untyped-def]
    if not isinstance(out, types.NoneType | types.Omitted):
        return lambda out, values: out
    return lambda out, values: (np.empty(values.size), np.empty(values.size, np.int64))


def unwrapped(errors: Any) -> Any:
    """The array, or its number if it has no axes."""


@overload(unwrapped)
def _compile_unwrapped(errors):  # type: ignore[no-untyped-def]
    return (lambda errors: errors) if errors.ndim else (lambda errors: errors.item())
