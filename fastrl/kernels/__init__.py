"""fastrl's kernels for use inside `@njit` functions, `cache=True` and `nogil=True` included. See docs/kernels.md."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from fastrl.kernels._calls import call

Array = np.ndarray
kernel = njit(nogil=True, forceinline=True)


def _output(out: Any, rewards: Any, values: Any, next_values: Any) -> Any:
    """`out`, or else a new array shaped like `rewards`, of the dtype that the Python functions would choose."""


@overload(_output)
def _compile_output(out, rewards, values, next_values):  # type: ignore[no-untyped-def]
    if not isinstance(out, types.NoneType | types.Omitted):
        return lambda out, rewards, values, next_values: out
    dtypes = {kind.dtype for kind in (rewards, values, next_values) if getattr(kind, "ndim", 0)}
    dtype = np.float32 if types.float32 in dtypes and types.float64 not in dtypes else np.float64
    return lambda out, rewards, values, next_values: np.empty(rewards.shape, dtype)


@kernel
def discounted_returns(
    rewards: Array,
    gamma: float,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    out: Any = None,
) -> Array:
    """As `fastrl.discounted_returns`."""
    result = _output(out, rewards, None, next_values)
    call("discounted_returns", (rewards, gamma, terminated, truncated, next_values, result), ())
    return result


@kernel
def gae(
    rewards: Array,
    values: Array,
    next_values: Any,
    gamma: float,
    lam: float,
    terminated: Any = None,
    truncated: Any = None,
    out: Any = None,
) -> Array:
    """As `fastrl.gae`."""
    result = _output(out, rewards, values, next_values)
    call("gae", (rewards, values, next_values, gamma, lam, terminated, truncated, result), ())
    return result


@kernel
def add(
    handle: int, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any, extras: Any = ()
) -> None:
    """Store one step in the buffer with this handle. A Dict or Tuple value is a tuple of its parts."""
    call("add", (handle,), (obs, action, reward, next_obs, terminated, truncated, extras))


@kernel
def sample(
    handle: int,
    obs: Any,
    action: Any,
    reward: Array,
    next_obs: Any,
    terminated: Array,
    discount: Array,
    ids: Array,
    beta: float = 0.4,
    weight: Any = None,
    extras: Any = (),
) -> None:
    """Fill the given arrays with `len(ids)` transitions. They have the dtypes and sizes that `buffer.sample` gives."""
    call("sample", (handle, ids, beta, weight), (obs, action, reward, next_obs, terminated, discount, extras))


@kernel
def update_priorities(handle: int, ids: Any, td_errors: Any) -> None:
    """As `buffer.update_priorities`."""
    call("update_priorities", (handle, ids, td_errors), ())


@kernel
def truncate(handle: int) -> None:
    """As `buffer.truncate`."""
    call("truncate", (handle,), ())


@kernel
def length(handle: int) -> int:
    """As `len(buffer)`."""
    return call("length", (handle,), ())
