"""Exact answers for finite MDPs."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from .._core.bellman import backup
from ..mdp import MDP
from ..mdp.policies import to_matrix


def bellman_backup(mdp: MDP, values: Any, gamma: float) -> Any:
    return backup(mdp._model, np.array(values, float).reshape(mdp.n_states), gamma)


def _result(mdp: MDP, values: Any, gamma: float, **more: Any) -> Any:
    q = mdp._model.reward + gamma * (to_matrix(mdp._model, np.arange(mdp._model.n_pairs)) @ values)
    return SimpleNamespace(values=values, q=mdp._by_action(q, missing=-np.inf, terminal=0.0), **more)


def solve(mdp: MDP, gamma: float, *, tol: float = 1e-6) -> Any:
    values = np.zeros(mdp.n_states)
    for _ in range(100_000):
        previous, (values, policy) = values, backup(mdp._model, values, gamma)
        if np.abs(values - previous).max() <= tol * max(1 - gamma, 1e-6) / 2:
            return _result(mdp, values, gamma, policy=policy)
    raise ValueError("the values do not settle")


def evaluate_policy(mdp: MDP, policy: Any, gamma: float) -> Any:
    P, rewards = mdp.chain(policy)
    return _result(mdp, spsolve(sp.eye_array(mdp.n_states, format="csr") - gamma * P, rewards), gamma)


value_iteration = solve
