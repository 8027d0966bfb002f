"""Check a policy against a model, and find the rows that it follows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from .._checks import SUM_TOLERANCE
from .._core.model import Model
from .arrays import BadIndex, index_array
from .labels import UnknownLabel, is_by_label
from .storage import Bools, Floats, Ints, Storage, any_array, owners, real_array, starts


def to_matrix(model: Model, pairs: Ints) -> Any:
    """The rows of these pairs, as a fresh sparse matrix."""
    prob, column, row_start = model.rows(pairs)
    row_start = row_start.astype(np.int32) if len(prob) < 2**31 else row_start
    return sp.csr_array((prob, column, row_start), shape=(len(pairs), model.n_states))


def of_pairs(per_pair: NDArray[Any], pairs: Ints, terminal: Any = 0) -> NDArray[Any]:
    """per_pair[pairs], with `terminal` for pair -1."""
    result = per_pair[pairs] if len(per_pair) else np.empty(len(pairs), per_pair.dtype)
    result[pairs < 0] = terminal
    return result


def mixed(model: Model, weights: Floats, terminal: Bools) -> Model:
    """A model with one pair in each state: the mix of the state's pairs with these weights."""
    n, used = model.n_states, np.flatnonzero(weights)
    first = starts(weights > 0)[model.pair_start]
    mixing = sp.csr_array((weights[used], used, first), shape=(n, model.n_pairs))
    if model.runs and model.n_entries == model.n_pairs * n:
        rows = np.arange(n + 1) * n, np.zeros(n), (mixing @ model.prob.reshape(-1, n)).ravel(), True
    else:
        index = np.int32 if len(used) < 2**31 else np.int64  # SciPy widens both matrices' indices if one's are wide
        of_used = sp.csr_array((mixing.data, np.arange(len(used), dtype=index), first.astype(index)), (n, len(used)))
        matrix = of_used @ to_matrix(model, used)
        rows = matrix.indptr, matrix.indices, matrix.data, False
    return Model(np.arange(n + 1), np.zeros(n), mixing @ model.reward, (mixing @ model.ends > 0) | terminal, *rows)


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
    return mixed(model, weights, storage.terminal), np.arange(shape[0])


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
    states, actions = storage.states.labels, storage.actions.labels
    state, action = owners(storage.model.pair_start), storage.model.action
    bad = probs != 0
    bad[storage.terminal] = False
    weights = probs[state, action]
    bad[state, action] = ~(weights >= 0)
    if bad.any():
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
    states, actions = storage.states, storage.actions
    live = [(s, states.labels[s]) for s in np.flatnonzero(~storage.terminal).tolist()]
    if is_by_label(rule):
        rule = dict(rule)
        states.indices(rule)
        for _, state in live:
            if state not in rule:
                raise ValueError(f"the policy gives no action for state {state!r}")
        rule = rule.__getitem__
    if not callable(rule):
        raise TypeError(f"a policy in labels is a function or a dict, not {type(rule).__name__}")
    choices = [rule(state) for _, state in live]
    stochastic = any(isinstance(choice, Mapping) for choice in choices)
    policy: Any = np.zeros((len(states), len(actions))) if stochastic else np.zeros(len(states), np.int64)
    for (s, state), choice in zip(live, choices, strict=True):
        try:
            if isinstance(choice, Mapping):
                policy[s, actions.indices(choice)] = list(choice.values())
            elif stochastic:
                policy[s, actions.index(choice)] = 1
            else:
                policy[s] = actions.index(choice)
        except UnknownLabel as error:
            raise UnknownLabel(f"in state {state!r}, {error}") from None
    if stochastic:
        policy[storage.terminal, 0] = 1
        pair_weights(storage, policy)
    else:
        policy_pairs(storage, policy)
    return policy
