"""What the planners return."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._core.bellman import q_values
from ..mdp import MDP
from ..mdp.storage import Floats, Ints


class ConvergenceWarning(RuntimeWarning):
    """A planner stopped before it could prove its answer as accurate as was asked."""


def warn_unconverged(reason: str, error_bound: float, stacklevel: int) -> None:
    message = f"{reason}; the error is at most {error_bound:.3g}"
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


class Row(NamedTuple):
    state: Any
    action: Any
    value: float


def q_table(mdp: MDP, values: Floats, gamma: float) -> Floats:
    q = q_values(mdp._model, np.ascontiguousarray(values, float).reshape(mdp.n_states), gamma)
    return mdp._by_action(q, missing=-np.inf, terminal=0.0)


def action_label(mdp: MDP, policy: Any, s: int) -> Any:
    if mdp._storage.terminal[s]:
        return None
    if policy.ndim == 1:
        return mdp.actions[policy[s]]
    return {mdp.actions[a]: float(policy[s, a]) for a in np.flatnonzero(policy[s]).tolist()}


def table_rows(mdp: MDP, values: Floats, policy: Any) -> list[Row]:
    if policy.ndim == 1:
        actions = list(map(mdp.actions.__getitem__, policy.tolist()))
        for s in np.flatnonzero(mdp.terminal).tolist():
            actions[s] = None
    else:
        actions = [action_label(mdp, policy, s) for s in range(mdp.n_states)]
    return list(map(partial(tuple.__new__, Row), zip(mdp.states, actions, values.tolist(), strict=True)))


def summary(result: Evaluation | HorizonSolution, values: Floats, *facts: str) -> str:
    size = f"{result.mdp.n_states:,} states"
    span = f"values {values.min():.6g} to {values.max():.6g}"
    return f"<{type(result).__name__}: {', '.join([size, *facts, span])}, error at most {result.error_bound:.2g}>"


@dataclass(eq=False, repr=False)
class Evaluation:
    """The values of a policy, each within `error_bound` of the truth."""

    mdp: MDP
    gamma: float
    values: Floats
    error_bound: float

    def __repr__(self) -> str:
        return summary(self, self.values, f"gamma {self.gamma}")

    @cached_property
    def q(self) -> Floats:
        """(S, A) action values: -inf where an action is not allowed, and 0 in terminal states."""
        return q_table(self.mdp, self.values, self.gamma)

    def value(self, state: Hashable) -> float:
        """The value of the state with this label."""
        return float(self.values[self.mdp.state_index(state)])


@dataclass(eq=False, repr=False)
class Solution(Evaluation):
    """Optimal values and a policy. `error_bound` bounds both max |values - V*| and what the policy loses against V*."""

    policy: Ints
    converged: bool
    iterations: int

    def __repr__(self) -> str:
        outcome = f"{'' if self.converged else 'NOT '}converged after {self.iterations:,} iterations"
        return summary(self, self.values, f"gamma {self.gamma}", outcome)

    def action(self, state: Hashable) -> Any:
        """The label of the policy's action, or None in a terminal state."""
        return action_label(self.mdp, self.policy, self.mdp.state_index(state))

    def table(self) -> list[Row]:
        """A (state, action, value) for each state, in labels. `pandas.DataFrame` takes it as it is."""
        return table_rows(self.mdp, self.values, self.policy)


@dataclass(eq=False, repr=False)
class AverageReward(Solution):
    """`gain` is the reward per step in the long run, and `values` the bias. `error_bound` is that of the gain."""

    gain: float

    def __repr__(self) -> str:
        return summary(self, self.values, f"gain {self.gain:.6g}", *([] if self.converged else ["NOT converged"]))

    @cached_property
    def q(self) -> Floats:
        """(S, A) relative action values, whose mean under the policy is the bias."""
        return q_table(self.mdp, self.values, 1.0) - self.gain * ~self.mdp.terminal[:, None]


@dataclass(eq=False, repr=False)
class HorizonSolution:
    """The optimum over a finite horizon: values[t] and policy[t] hold once t steps have been taken."""

    mdp: MDP
    gamma: float
    values: Floats
    policy: Ints
    error_bound: float
    iterations: int
    converged: bool = field(default=True, init=False)

    def __repr__(self) -> str:
        return summary(self, self.values[0], f"horizon {len(self.policy):,}", f"gamma {self.gamma}")

    @cached_property
    def q(self) -> Floats:
        """(horizon, S, A) action values."""
        q = np.empty((*self.policy.shape, self.mdp.n_actions))
        for t, values in enumerate(self.values[1:]):
            q[t] = q_table(self.mdp, values, self.gamma)
        return q

    def value(self, state: Hashable, t: int = 0) -> float:
        """The value of the state with this label, once `t` steps have been taken."""
        return float(at_step(self.values, t)[self.mdp.state_index(state)])

    def action(self, state: Hashable, t: int = 0) -> Any:
        """The label of the action to take at step `t`, or None in a terminal state."""
        return action_label(self.mdp, at_step(self.policy, t), self.mdp.state_index(state))

    def table(self, t: int = 0) -> list[Row]:
        """A (state, action, value) for each state at step `t`, in labels."""
        return table_rows(self.mdp, at_step(self.values, t), at_step(self.policy, t))


def at_step(rows: Any, t: int) -> Any:
    if _checks.count("t", t, 0) >= len(rows):
        raise IndexError(f"t must be less than {len(rows):,} with this horizon, not {t:,}")
    return rows[t]
