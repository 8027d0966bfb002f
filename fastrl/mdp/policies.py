"""Check a policy against a model, and find the rows that it follows."""

from collections.abc import Mapping
from itertools import chain, compress, filterfalse
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from .._checks import SUM_TOLERANCE
from .._core.model import Model
from .arrays import BadIndex, index_array
from .labels import UnknownLabel, as_dict, is_by_label
from .storage import Floats, Ints, Storage, any_array, one_label, owners, real_array, starts


def to_matrix(model: Model, pairs: Ints) -> Any:
    """The rows of these pairs, as a fresh sparse matrix."""
    prob, column, row_start = model.rows(pairs)
    row_start = row_start.astype(np.int32) if len(prob) < 2**31 else row_start
    return scipy.sparse.csr_array((prob, column, row_start), shape=(len(pairs), model.n_states))


def of_pairs(per_pair: NDArray[Any], pairs: Ints, terminal: Any = 0) -> NDArray[Any]:
    """per_pair[pairs], with `terminal` for pair -1."""
    result = per_pair[pairs] if len(per_pair) else np.empty(len(pairs), per_pair.dtype)
    result[pairs < 0] = terminal
    return result


def by_pair(model: Model, table: NDArray[Any]) -> NDArray[Any]:
    """The entry of an (S, A) array for each pair."""
    return table.ravel() if table.size == model.n_pairs else table[owners(model.pair_start), model.action]


def policy_array(storage: Storage, policy: Any) -> NDArray[Any]:
    return policy_in_labels(storage, policy) if callable(policy) or is_by_label(policy) else any_array("policy", policy)


def policy_rows(storage: Storage, policy: Any) -> tuple[Model, Ints]:
    """A model, and the pair of it that each state follows. A stochastic policy gets a model of its own."""
    policy = policy_array(storage, policy)
    model, shape = storage.model, (len(storage.states), len(storage.actions))
    if policy.shape == shape[:1]:
        return model, policy_pairs(storage, policy)
    if policy.shape != shape:
        raise ValueError(
            f"policy must be ({shape[0]},) action indices or {shape} probabilities, not of shape {policy.shape}"
        )
    weights = pair_weights(storage, real_array("policy", policy))
    return model.mixed(weights), np.arange(shape[0])


def policy_pairs(storage: Storage, policy: Any) -> Ints:
    """The pair of each state's action index. What a terminal state names is ignored."""
    policy = policy_array(storage, policy)
    if policy.dtype.kind in "fO" and policy.shape == storage.terminal.shape:
        policy = np.where(storage.terminal, 0, policy)
    actions = np.ascontiguousarray(index_array("policy", policy, len(storage.states)))
    pairs = storage.model.pairs_of(actions)
    if pairs.min() == -2:
        s = int(pairs.argmin())
        state, a = storage.states.labels[s], actions[s]
        if not 0 <= a < len(storage.actions):
            raise BadIndex(
                f"the policy takes action {a} in state {state!r}, of actions 0 to {len(storage.actions) - 1}"
            )
        raise ValueError(f"the policy takes action {storage.actions.labels[a]!r} in state {state!r}: it is not allowed")
    return pairs


def pair_weights(storage: Storage, probs: Floats) -> Floats:
    """The chance of each pair under (S, A) probabilities. The rows of terminal states are ignored."""
    states, actions, model = storage.states.labels, storage.actions.labels, storage.model
    state = owners(model.pair_start)
    weights = by_pair(model, probs)
    used = probs[~storage.terminal] if model.leaks else probs
    if not weights.min(initial=0) >= 0 or (used.size > len(weights) and np.count_nonzero(used) > (weights > 0).sum()):
        bad = (probs != 0) & ~storage.terminal[:, None]
        bad[state, model.action] = ~(weights >= 0)
        s, a = np.argwhere(bad)[0]
        why = ", but it is not allowed" if probs[s, a] > 0 else ""
        raise ValueError(
            f"the policy gives action {actions[a]!r} in state {states[s]!r} probability {probs[s, a]}{why}"
        )
    totals = np.bincount(state, weights, len(states))
    wrong = (np.abs(totals - 1) > SUM_TOLERANCE) & ~storage.terminal
    if wrong.any():
        s = int(wrong.argmax())
        raise ValueError(f"the policy's probabilities in state {states[s]!r} sum to {totals[s]:.7g}, not 1")
    return weights / totals[state]


def policy_in_labels(storage: Storage, rule: Any) -> Ints | Floats:
    states, actions, live = storage.states, storage.actions, np.flatnonzero(~storage.terminal)
    labels = list(compress(states.labels, (~storage.terminal).tolist()))
    if is_by_label(rule):
        rule = as_dict(rule)
        states.indices(rule)
        for state in filterfalse(rule.__contains__, labels):
            raise ValueError(f"the policy gives no action for state {state!r}")
        rule = rule.__getitem__
    if not callable(rule):
        raise TypeError(f"a policy in labels is a function or a dict, not {type(rule).__name__}")
    choices = list(map(rule, labels))
    stochastic = any(issubclass(kind, Mapping) for kind in set(map(type, choices)))
    mixes = [c if isinstance(c, Mapping) else {one_label("an action", c): 1} for c in choices] if stochastic else []
    named = list(chain.from_iterable(mixes)) if stochastic else choices
    asked = owners(starts(np.fromiter(map(len, mixes), np.int64))) if stochastic else np.arange(len(live))
    try:
        chosen = actions.indices(named)
    except UnknownLabel as error:
        state = next(labels[i] for i, action in zip(asked, named, strict=True) if action not in actions)
        raise UnknownLabel(f"in state {state!r}, {error}") from None
    policy: Any = np.zeros((len(states), len(actions))) if stochastic else np.zeros(len(states), np.int64)
    if stochastic:
        policy[live[asked], chosen] = real_array("policy", [prob for mix in mixes for prob in mix.values()])
        policy[storage.terminal, 0] = 1
        pair_weights(storage, policy)
    else:
        policy[live] = chosen
        policy_pairs(storage, policy)
    return policy
