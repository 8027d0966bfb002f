"""What the planners return."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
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


def action_label(mdp: MDP, policy: Any, state: Hashable) -> Any:
    s = mdp.state_index(state)
    if mdp.terminal[s]:
        return None
    if policy.ndim == 1:
        return mdp.actions[policy[s]]
    return {mdp.actions[a]: float(policy[s, a]) for a in np.flatnonzero(policy[s]).tolist()}


def table_rows(mdp: MDP, values: Floats, policy: Any) -> list[Row]:
    return [Row(s, action_label(mdp, policy, s), v) for s, v in zip(mdp.states, values.tolist(), strict=True)]


def summary(result: "Evaluation | Schedule", values: Floats, *facts: str) -> str:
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
        return action_label(self.mdp, self.policy, state)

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
class Schedule:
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
        tables = [q_table(self.mdp, values, self.gamma) for values in self.values[1:]]
        return np.array(tables).reshape(-1, self.mdp.n_states, self.mdp.n_actions)

    def value(self, state: Hashable, t: int = 0) -> float:
        return float(self.values[_checks.count("t", t, 0), self.mdp.state_index(state)])

    def action(self, state: Hashable, t: int = 0) -> Any:
        return action_label(self.mdp, self.policy[_checks.count("t", t, 0)], state)

    def table(self, t: int = 0) -> list[Row]:
        t = _checks.count("t", t, 0)
        return table_rows(self.mdp, self.values[t], self.policy[t])
