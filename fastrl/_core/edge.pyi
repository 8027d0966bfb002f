from typing import Any

import numpy as np
from numpy.typing import ArrayLike

def discounted_returns(
    rewards: ArrayLike,
    gamma: float,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray: ...
def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    gamma: float,
    lam: float,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray: ...
def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    gamma: float,
    lam: float,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray: ...
def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    gamma: float,
    n_step: int,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray: ...
def td_update(
    values: np.ndarray,
    obs: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike,
    terminated: ArrayLike,
    *,
    gamma: float,
    learning_rate: float,
) -> Any: ...
def q_learning_update(
    q: np.ndarray,
    obs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike,
    terminated: ArrayLike,
    *,
    gamma: float,
    learning_rate: float,
) -> Any: ...
def sarsa_update(
    q: np.ndarray,
    obs: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_obs: ArrayLike,
    next_action: ArrayLike,
    terminated: ArrayLike,
    *,
    gamma: float,
    learning_rate: float,
) -> Any: ...
