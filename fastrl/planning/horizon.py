"""A fixed number of Bellman backups."""

from typing import Any

import numpy as np

from .. import _checks
from .._core.bellman import backup
from .._progress import Progress
from ..mdp import MDP
from ..mdp.storage import Floats, Ints
from .arguments import MAX_STEPS_TIMES_STATES, OVERFLOW, model_of, state_values
from .results import HorizonSolution


def bellman_backup(mdp: MDP, values: Any, gamma: float) -> tuple[Floats, Ints]:
    """One sweep: max over a of r(s, a) + gamma * E[values[next state]], and the first action that attains it.

    Both are 0 in terminal states, whose entries of `values` are not used.
    """
    model = model_of(mdp)
    new_values, policy = np.empty(model.n_states), np.empty(model.n_states, np.int64)
    backup(model, state_values("values", mdp, values), _checks.fraction("gamma", gamma), new_values, policy)
    return new_values, policy


def backward_induction(
    mdp: MDP, horizon: int, gamma: float = 1.0, *, terminal_values: Any = None, progress: bool = True
) -> HorizonSolution:
    """The optimum when there are `horizon` steps to take: values (horizon + 1, S) and policy (horizon, S).

    `terminal_values` is what each state is worth when time runs out. An episode that has ended gets none of it.
    """
    model, gamma = model_of(mdp), _checks.fraction("gamma", gamma)
    horizon = _checks.count("horizon", horizon, 0, MAX_STEPS_TIMES_STATES // model.n_states)
    values, policy = np.zeros((horizon + 1, model.n_states)), np.empty((horizon, model.n_states), np.int64)
    if terminal_values is not None:
        np.copyto(values[horizon], state_values("terminal_values", mdp, terminal_values), where=~mdp.terminal)
    with Progress("backward induction", "steps", _checks.flag("progress", progress), horizon) as bar:
        for t in reversed(range(horizon)):
            backup(model, values[t + 1], gamma, values[t], policy[t])
            bar.update(horizon - t)
    size = max(float(values.max()), -float(values.min()))
    if not np.isfinite(size):
        raise ValueError(OVERFLOW)
    steps = horizon if gamma == 1 else min(horizon, 1 / (1 - gamma))
    return HorizonSolution(mdp, gamma, values, policy, 2 * model.rounding * size * steps, horizon)
