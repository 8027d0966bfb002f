"""Read a model that is stated in the user's own labels: as a table of transitions, or as a function."""

import operator
from collections.abc import Callable, Iterable, Sized
from itertools import compress, islice
from typing import Any

import numpy as np

from .. import _checks
from .._core.explore import Explorer
from .._progress import Progress
from .arrays import sort_pairs, stable_order
from .labels import MAX_ACTIONS, MAX_STATES, Labels, as_dict, as_list, is_by_label, sorted_labels
from .storage import Bools, Ints, Table, bool_array, one_label, read_terminal, real_array, starts, terminal_labels


def read_transitions(
    state: Any, action: Any, next_state: Any, prob: Any, reward: Any, terminated: Any, states: Any, actions: Any
) -> Table:
    (seen_states, state), (seen_actions, action) = factorize("state", state), factorize("action", action)
    seen_next, next_state = factorize("next_state", next_state)
    prob, reward = real_array("prob", prob), real_array("reward", reward)
    terminated = np.zeros(len(state), np.bool_) if terminated is None else bool_array("terminated", terminated)
    columns = {"action": action, "next_state": next_state, "prob": prob, "reward": reward, "terminated": terminated}
    for name, column in columns.items():
        if column.shape != state.shape:
            raise ValueError(f"{name} must have shape {state.shape}, one entry for each row, not {column.shape}")
    if not len(state):
        raise ValueError("there are no transitions")

    # A row that ends the episode need not name a next state.
    missing = are_missing(seen_next)
    nowhere = (missing | np.array([label is None for label in seen_next]))[next_state] & terminated
    is_named = np.bincount(next_state[~nowhere], minlength=len(seen_next)) > 0
    gaps = {"state": are_missing(seen_states), "action": are_missing(seen_actions), "next_state": missing & is_named}
    for name, gap in gaps.items():
        if gap.any():
            raise ValueError(f"the column {name} has a missing value")
    seen_next = list(compress(seen_next, is_named.tolist()))
    if states is None:
        states = sorted_labels(list(dict.fromkeys(seen_states + seen_next)))[0]
    states = distinct("state", states)
    actions = distinct("action", sorted_labels(seen_actions)[0] if actions is None else actions)
    state, action = states.indices(seen_states)[state], actions.indices(seen_actions)[action]
    successor = np.zeros(len(is_named), np.int64)
    successor[is_named] = states.indices(seen_next)
    successor = np.where(nowhere, state, successor[next_state])

    key = state * len(actions) + action
    order = stable_order(key)
    first = np.flatnonzero(np.diff(key[order], prepend=-1))
    return Table(
        states,
        actions,
        pair_start=starts(np.bincount(state[order[first]], minlength=len(states))),
        action=action[order[first]],
        row=np.arange(len(first)),
        indptr=np.append(first, len(key)),
        indices=successor[order],
        prob=prob[order],
        reward=reward[order],
        terminated=terminated[order],
    )


def factorize(name: str, column: Any) -> tuple[list[Any], Ints]:
    """A column's distinct labels, and which of them each row has."""
    if isinstance(column, str) or not isinstance(column, Iterable):
        raise TypeError(f"{name} must be a column of labels, not {column!r}")
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and getattr(column, "ndim", 0) == 1:
        column = np.asarray(column)
        if dtype.kind in "iu" and len(column) and 0 <= column.min() <= column.max() < 4 * len(column):  # no sort needed
            seen = np.zeros(int(column.max()) + 1, np.bool_)
            seen[column] = True
            return np.flatnonzero(seen).tolist(), (np.cumsum(seen) - 1)[column]
        labels, codes = np.unique(column, return_inverse=True)
        return labels.tolist(), codes
    column = as_list(column)
    try:
        position = {label: i for i, label in enumerate(dict.fromkeys(column))}
    except TypeError as error:
        raise TypeError(f"the labels in {name} must be hashable, such as tuples in place of lists: {error}") from None
    return list(position), np.fromiter(map(position.__getitem__, column), np.int64, len(column))


def are_missing(labels: list[Any]) -> Bools:
    """NaN, NaT or pandas' NA: none of them equals itself."""
    answers = map(operator.eq, labels, labels, strict=True)
    return np.array([same is not True and same is not np.True_ for same in answers], np.bool_)


def distinct(kind: str, labels: Any) -> Labels:
    """Labels in the order given. A set has none, so it is sorted."""
    if isinstance(labels, set | frozenset):
        labels = sorted_labels(list(labels))[0]
    try:
        result = Labels(kind, labels)
        repeats = not isinstance(labels, range) and len(result.positions) < len(result)
    except TypeError as error:
        raise TypeError(f"{kind}s must be a sequence of hashable labels: {error}") from None
    if repeats:
        twice = next(label for i, label in enumerate(result.labels) if result.positions[label] != i)
        raise ValueError(f"{kind} {twice!r} is listed twice")
    return result


def read_function(
    outcomes: Callable[[Any, Any], Iterable[Any]],
    actions: Any,
    states: Any,
    max_states: int,
    terminal: Any,
    start: Any,
    start_probs: Any,
    progress: bool,
) -> tuple[Table, Bools]:
    """The table, and which of its states are terminal."""
    if not callable(outcomes):
        raise TypeError(f"outcomes must be a function of a state and an action, not {type(outcomes).__name__}")
    max_states = _checks.count("max_states", max_states, 1, MAX_STATES)
    if not callable(actions):
        actions = distinct("action", at_most("actions", actions, MAX_ACTIONS))
    if states is not None:
        states = distinct("state", at_most("states (max_states)", states, max_states))
        first_states, is_terminal = states.labels, None
        if terminal is not None:
            is_terminal = {states.labels[s] for s in np.flatnonzero(read_terminal(states, terminal))}.__contains__
    elif start is None and not is_by_label(start_probs):
        raise ValueError("give states, or where to look for them from: start, or start_probs as a dict")
    else:
        first_states, is_terminal = (
            list(as_dict(start_probs)) if start is None else [one_label("start", start)],
            terminal,
        )
        if terminal is not None and not callable(terminal):
            lone = [terminal] if isinstance(terminal, tuple) else []
            is_terminal = set(terminal_labels(terminal) + lone).__contains__

    choices = actions if callable(actions) else actions.labels
    explorer = Explorer(outcomes, choices, first_states, states is not None, is_terminal, max_states)
    with Progress("building", "states", _checks.flag("progress", progress), states and len(states)) as bar:
        stops, state, action, indptr, next_state, prob, reward, terminated = explorer.run(bar)
    if states is None:
        labels, position = sorted_labels(explorer.states)
        states, stops, state, next_state = (
            Labels("state", labels),
            position[stops],
            position[state],
            position[next_state],
        )
    if callable(actions):
        labels, position = sorted_labels(explorer.actions)
        actions, action = Labels("action", labels), position[action]
    flags = np.zeros(len(states), np.bool_)
    flags[stops] = True
    pairs = sort_pairs(states, actions, state, action)
    return Table(states, actions, *pairs, indptr, next_state, prob, reward=reward, terminated=terminated), flags


def at_most(name: str, items: Any, limit: int) -> Any:
    """`items` as a collection. They may be an endless iterator."""
    if not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a sequence of labels, such as range(n), not {items!r}")
    if not isinstance(items, Sized):
        items = list(islice(items, limit + 1))
    if len(items) > limit:
        raise ValueError(f"there may be at most {limit:,} {name}")
    return items
