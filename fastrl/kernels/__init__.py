"""fastrl's kernels for use inside `@njit` functions, `cache=True` and `nogil=True` included. See docs/kernels.md."""

from typing import Any

import numpy as np
from numba import njit

from fastrl.kernels import _outputs
from fastrl.kernels._calls import call, stack_number

__all__ = [
    "add",
    "bellman_backup",
    "discounted_returns",
    "gae",
    "lambda_returns",
    "length",
    "n_step_returns",
    "q_learning_update",
    "sample",
    "sarsa_update",
    "td_update",
    "truncate",
    "update_priorities",
]

Array = np.ndarray
kernel = njit(nogil=True, forceinline=True)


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
    result = _outputs.for_returns(out, rewards, None, next_values)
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
    result = _outputs.for_returns(out, rewards, values, next_values)
    call("gae", (rewards, values, next_values, gamma, lam, terminated, truncated, result), ())
    return result


@kernel
def lambda_returns(
    rewards: Array,
    next_values: Array,
    gamma: float,
    lam: float,
    terminated: Any = None,
    truncated: Any = None,
    out: Any = None,
) -> Array:
    """As `fastrl.lambda_returns`."""
    result = _outputs.for_returns(out, rewards, None, next_values)
    call("lambda_returns", (rewards, next_values, gamma, lam, terminated, truncated, result), ())
    return result


@kernel
def n_step_returns(
    rewards: Array,
    next_values: Array,
    gamma: float,
    n_step: int,
    terminated: Any = None,
    truncated: Any = None,
    out: Any = None,
) -> Array:
    """As `fastrl.n_step_returns`."""
    result = _outputs.for_returns(out, rewards, None, next_values)
    call("n_step_returns", (rewards, next_values, gamma, n_step, terminated, truncated, result), ())
    return result


@kernel
def td_update(
    values: Array,
    obs: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    gamma: float,
    learning_rate: float,
    out: Any = None,
) -> Any:
    """As `fastrl.td_update`."""
    errors = _outputs.for_td_errors(out, values, obs, stack_number())
    call("td_update", (values, obs, reward, next_obs, terminated, gamma, learning_rate, errors), ())
    return _outputs.unwrapped(errors)


@kernel
def q_learning_update(
    q: Array,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    gamma: float,
    learning_rate: float,
    out: Any = None,
) -> Any:
    """As `fastrl.q_learning_update`."""
    errors = _outputs.for_td_errors(out, q, obs, stack_number())
    call("q_learning_update", (q, obs, action, reward, next_obs, terminated, gamma, learning_rate, errors), ())
    return _outputs.unwrapped(errors)


@kernel
def sarsa_update(
    q: Array,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    next_action: Any,
    terminated: Any,
    gamma: float,
    learning_rate: float,
    out: Any = None,
) -> Any:
    """As `fastrl.sarsa_update`."""
    errors = _outputs.for_td_errors(out, q, obs, stack_number())
    call("sarsa_update", (q, obs, action, reward, next_obs, next_action, terminated, gamma, learning_rate, errors), ())
    return _outputs.unwrapped(errors)


@kernel
def bellman_backup(handle: int, values: Array, gamma: float, out: Any = None) -> tuple[Array, Array]:
    """As `fastrl.bellman_backup`, given `mdp.handle`. `out` is a pair of float64 and int64 arrays."""
    new_values, policy = _outputs.for_backup(out, values)
    call("bellman_backup", (handle, values, gamma, new_values, policy), ())
    return new_values, policy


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
