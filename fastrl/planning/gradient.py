"""The policy gradient theorem, computed exactly for a softmax policy on a finite MDP."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .. import _checks
from .._core.bellman import inner
from .._core.model import Model
from ..mdp import MDP
from ..mdp.policies import by_pair
from ..mdp.storage import Floats, real_array
from .arguments import model_of
from .chains import RecurrentClasses
from .evaluation import TOO_SLOW, equations_of, evaluation_of, visits_from, visits_of
from .results import q_table


@dataclass(eq=False)
class PolicyGradient:
    """A policy's `value` from the start, its `gradient` with respect to theta, and the (S, A) `policy` itself."""

    value: float
    gradient: Floats
    policy: Floats = field(repr=False)
    _practical: Callable[[], Floats] = field(repr=False)

    @cached_property
    def practical(self) -> Floats:
        """The expected update of an episode when gamma^t is dropped. In general it is the gradient of nothing."""
        return self._practical()


def finite_array(name: str, values: Any, dtype: Any = np.float64) -> Any:
    with np.errstate(over="ignore"):
        array = real_array(name, values).astype(dtype)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a NaN, or a number that is infinite in {array.dtype}")
    return array


def feature_array(features: Any, n_states: int, n_actions: int, mdp: Any, dtype: Any = np.float64) -> Any:
    """x(s, a) as an (S, A, d) array. With an MDP, it may be given as a function of a state's and an action's labels."""
    if callable(features) and isinstance(mdp, MDP):
        used = mdp.mask & ~mdp.terminal[:, None]
        rows = finite_array("features", [features(mdp.states[s], mdp.actions[a]) for s, a in np.argwhere(used)])
        features = np.zeros((n_states, n_actions, *rows.shape[1:]))
        features[used] = rows
    elif callable(features):
        raise TypeError(f"features must be an array of shape ({n_states}, {n_actions}, d), unless env is an MDP")
    features = finite_array("features", features, dtype)
    if features.ndim != 3 or features.shape[:2] != (n_states, n_actions) or not features.shape[2]:
        raise ValueError(f"features must have shape ({n_states}, {n_actions}, d), not {features.shape}")
    return features


def checked_theta(theta: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    theta = finite_array("theta", theta, dtype)
    if theta.shape != shape:
        raise ValueError(f"theta must have shape {shape}, not {theta.shape}")
    return theta


def row_maxima(table: Floats) -> Floats:
    """NumPy is slow to reduce many short rows."""
    return (np.asfortranarray(table) if table.shape[1] < 32 else table).max(axis=1)


def policy_gradient(
    mdp: MDP, theta: Any, gamma: float | None, *, features: Any = None, temperature: float = 1.0
) -> PolicyGradient:
    """The exact gradient of the return from the start, for a softmax over the allowed actions.

    The preferences are `theta` itself, of shape (S, A), or `features @ theta` for (S, A, d) features. `gamma=None`
    asks for the reward per step of a task that never ends.
    """
    model, temperature, allowed = model_of(mdp), _checks.positive("temperature", temperature), mdp.mask
    gamma = None if gamma is None else _checks.fraction("gamma", gamma)
    if features is not None:
        features = feature_array(features, mdp.n_states, mdp.n_actions, mdp)
    theta = checked_theta(theta, allowed.shape if features is None else features.shape[2:])
    with np.errstate(over="ignore", invalid="ignore"):  # a gap that overflows gives the right probability, 0
        preferences = theta if features is None else finite_array("features @ theta", features @ theta)
        preferences = np.where(allowed, preferences, -np.inf)
        policy = np.exp((preferences - row_maxima(preferences)[:, None]) / temperature)
    policy /= np.einsum("sa->s", policy)[:, None]

    chain = model.mixed(by_pair(model, policy))
    value, q, visits = _long_run(mdp, chain) if gamma is None else _from_the_start(mdp, policy, chain, gamma)
    q = np.where(allowed, q, 0)
    # In each state, the sum over actions of q * (the gradient of the probability with respect to the preferences).
    slopes = policy * (q - np.einsum("sa,sa->s", policy, q)[:, None]) / temperature

    def weighted_by(visits: Floats) -> Floats:
        per_pair = visits[:, None] * slopes
        return per_pair if features is None else np.einsum("sa,sad->d", per_pair, features)

    def practical() -> Floats:
        try:
            return weighted_by(visits_of(mdp, chain, np.arange(mdp.n_states), 1.0))
        except ValueError as error:
            raise ValueError(f"the practical update is defined only where episodes end, but {error}") from None

    return PolicyGradient(value, weighted_by(visits), policy, practical)


def _from_the_start(mdp: MDP, policy: Floats, model: Model, gamma: float) -> tuple[float, Floats, Floats]:
    """The expected return, the action values, and the discounted visits to each state."""
    pairs, start = np.arange(mdp.n_states), mdp.start_probs
    system = equations_of(mdp, model, pairs, gamma)
    evaluation = evaluation_of(mdp, policy, system)
    value, q = float(inner(start, evaluation.values)), evaluation.q
    if gamma == 1 and system.pairs.min() < 0:
        resting = RecurrentClasses(model, pairs, start).states
        if q[resting].any(where=mdp.mask[resting]):  # otherwise no choice matters there, and it is as good as an end
            return value, q, visits_of(mdp, model, pairs, gamma)
    return value, q, visits_from(system, start)


def _long_run(mdp: MDP, model: Model) -> tuple[float, Floats, Floats]:
    """The reward per step, the action values up to a constant, and the share of steps taken from each state."""
    classes = RecurrentClasses(model, np.arange(mdp.n_states), mdp.start_probs)
    for state in np.flatnonzero((classes.pairs >= 0) & model.ends)[:1]:
        raise ValueError(
            f"gamma=None is for tasks that never end, but an episode can end from state {mdp.states[state]!r}"
        )
    if classes.count > 1:
        one, other = (mdp.states[s] for s in np.sort(classes.anchors)[:2])
        raise ValueError(
            f"gamma=None needs one long run, but the policy can stay for ever around state {one!r} "
            f"or around state {other!r}: the model is multichain"
        )
    gain = float(inner(classes.shares, model.reward))
    bias = classes.relative_values(model.reward - gain)
    if not classes.converged or not np.isfinite(bias).all():
        raise ValueError(TOO_SLOW)
    return gain, q_table(mdp, bias, 1.0), classes.shares
