"""What every constructor ends in: check the rows of the allowed pairs, and store them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from .._core.model import Model
from .._core.packing import BadRow, pack
from .labels import Labels, as_dict, as_list, is_by_label, is_by_state

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class Outcomes(NamedTuple):
    """What simulation draws from. State s and action a have the outcomes first[s * A + a]:first[s * A + a + 1]."""

    first: Ints
    next_state: NDArray[np.int32]
    prob: Floats
    reward: Floats
    terminated: Bools


class Endings(NamedTuple):
    """The outcomes that end an episode, in order of pair. Planning has no need of them, but simulation has."""

    pair: Ints
    next_state: NDArray[np.int32]
    prob: Floats
    reward: Floats


@dataclass
class Table:
    """A model as it was read, unchecked: pairs in order of state and action, each with a row of a CSR matrix."""

    states: Labels
    actions: Labels
    pair_start: Ints  # state s has the pairs pair_start[s]:pair_start[s + 1]
    action: NDArray[np.integer]
    row: Ints
    indptr: NDArray[np.integer]
    indices: NDArray[np.integer] | None  # None if the matrix is dense
    prob: Floats
    pair_reward: Floats | None = None  # either this, one for each pair, in an array that the model may keep
    reward: Floats | None = None  # or this, beside prob
    terminated: Bools | None = None

    def keep_pairs(self, keep: Bools) -> None:
        if not keep.all():
            self.pair_start = starts(keep)[self.pair_start]
            self.action, self.row = self.action[keep], self.row[keep]
            if self.pair_reward is not None:
                self.pair_reward = self.pair_reward[keep]

    def describe(self, pair: int) -> str:
        state = int(np.searchsorted(self.pair_start, pair, side="right")) - 1
        return f"state {self.states.labels[state]!r}, action {self.actions.labels[self.action[pair]]!r}"


@dataclass(frozen=True)
class Storage:
    """A checked model."""

    states: Labels
    actions: Labels
    model: Model
    entry_reward: Floats | None  # beside model.prob; None where each outcome pays its pair's reward
    endings: Endings
    terminal: Bools
    start_probs: Floats | None
    max_steps: int | None

    def outcomes(self) -> Outcomes:
        model, endings = self.model, self.endings
        prob, next_state, row_start = model.rows(np.arange(model.n_pairs))
        counts = np.diff(row_start)
        reward = model.reward.repeat(counts) if self.entry_reward is None else self.entry_reward[model.prob != 0]
        terminated = np.zeros(len(prob), np.bool_)
        if len(endings.pair):
            at = row_start[endings.pair + 1]
            next_state, prob = np.insert(next_state, at, endings.next_state), np.insert(prob, at, endings.prob)
            reward, terminated = np.insert(reward, at, endings.reward), np.insert(terminated, at, True)
            counts += np.bincount(endings.pair, minlength=model.n_pairs)
        all_counts = np.zeros((len(self.states), len(self.actions)), np.int64)
        all_counts[owners(model.pair_start), model.action] = counts
        return Outcomes(starts(all_counts.ravel()), next_state, prob, reward, terminated)


def starts(counts: NDArray[Any]) -> Ints:
    """Where each group begins, and the last one ends, if groups of these sizes lie end to end."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def owners(group_start: NDArray[np.integer]) -> Ints:
    """The group of each item: the reverse of `starts`."""
    return np.arange(len(group_start) - 1).repeat(np.diff(group_start))


def any_array(name: str, value: Any) -> NDArray[Any]:
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ValueError(f"{name} is a masked array; say what its masked entries stand for, with its method filled")
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array, but its rows differ in length") from None


def real_array(name: str, value: Any) -> Floats:
    """`value` as contiguous float64. It may be the caller's own array."""
    array = any_array(name, value)
    if array.dtype.kind not in "biufO" or value is None:
        raise TypeError(f"{name} must hold real numbers, not {'None' if value is None else array.dtype}")
    try:
        return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def bool_array(name: str, value: Any) -> Bools:
    array = np.asarray(any_array(name, value), order="C")
    if array.dtype != np.bool_ and not np.isin(real_array(name, array), (0, 1)).all():
        raise ValueError(f"{name} must hold only True and False")
    return array.astype(np.bool_, copy=False)


def store(table: Table, terminal: Any, start: Any, start_probs: Any, max_steps: Any) -> Storage:
    max_steps = None if max_steps is None else _checks.count("max_steps", max_steps)
    terminal = read_terminal(table.states, terminal)
    start_probs = read_start(table.states, start, start_probs)
    if terminal.any():
        table.keep_pairs(~terminal.repeat(np.diff(table.pair_start)))
    if table.pair_reward is not None and table.pair_reward.min(initial=0) == -np.inf:
        table.keep_pairs(table.pair_reward != -np.inf)

    indices = table.indices
    flags = None if table.terminated is None else table.terminated.view(np.uint8)
    try:
        rows, entry_reward, mean_reward = pack(
            table.row, table.indptr, indices, table.prob, table.reward, flags, terminal.view(np.uint8), is_dense(table)
        )
    except BadRow as error:
        raise ValueError(f"{table.describe(error.args[0])} {error.args[1]}") from None
    reward = mean_reward if table.pair_reward is None else table.pair_reward
    if not np.isfinite(reward).all():
        pair = int(np.isfinite(reward).argmin())
        raise ValueError(f"{table.describe(pair)} has a reward of {reward[pair]}")
    model = Model(table.pair_start, table.action, reward, *rows)
    endings = find_endings(table, model, terminal)

    stuck = (table.pair_start[1:] == table.pair_start[:-1]) & ~terminal
    if stuck.any():  # a state that is entered only as the episode ends needs no actions
        is_end = np.zeros_like(stuck)
        is_end[endings.next_state] = True
        if is_end[stuck].all():
            is_end[model.rows(np.arange(model.n_pairs))[1]] = False
        if not is_end[stuck].all():
            state = table.states.labels[(stuck & ~is_end).argmax()]
            raise ValueError(f"state {state!r} has no allowed action; give it one, or list it in terminal")
        terminal |= stuck
    return Storage(table.states, table.actions, model, entry_reward, endings, terminal, start_probs, max_steps)


def is_dense(table: Table) -> bool:
    """Whether to store the zeros too. A sample of rows decides, since only speed and memory depend on it."""
    if table.indices is not None or not len(table.row):
        return False
    sample = table.prob.reshape(-1, len(table.states))[table.row[:: len(table.row) // 61 + 1]]
    return bool(np.count_nonzero(sample) >= 0.4 * sample.size)


def find_endings(table: Table, model: Model, terminal: Bools) -> Endings:
    pairs = np.flatnonzero(model.ends)
    if not len(pairs):
        return Endings(pairs, np.empty(0, np.int32), np.empty(0), np.empty(0))
    begin = table.indptr[table.row[pairs]]
    if table.indices is None:
        next_state = np.flatnonzero(terminal)
        group, next_state = np.arange(len(pairs)).repeat(len(next_state)), np.tile(next_state, len(pairs))
        entry = begin[group] + next_state
        totals = table.prob.reshape(-1, len(terminal)).sum(axis=1)[table.row[pairs]]
    else:
        first = starts(table.indptr[table.row[pairs] + 1] - begin)
        group = owners(first)
        entry = np.arange(first[-1]) + (begin - first[:-1])[group]
        next_state, totals = table.indices[entry], np.bincount(group, table.prob[entry])
    ends = terminal[next_state] if table.terminated is None else terminal[next_state] | table.terminated[entry]
    ends &= table.prob[entry] > 0
    group, entry = group[ends], entry[ends]
    reward = model.reward[pairs[group]] if table.reward is None else table.reward[entry]
    return Endings(pairs[group], next_state[ends].astype(np.int32), table.prob[entry] / totals[group], reward)


def read_terminal(states: Labels, terminal: Any) -> Bools:
    """Terminal states are given as a collection of labels, one flag for each state, or a test of a label."""
    if callable(terminal):
        return np.array([bool(terminal(state)) for state in states.labels])
    flags = np.zeros(len(states), np.bool_)
    if terminal is None:
        return flags
    if is_by_label(terminal) and not is_by_state(terminal, states):
        terminal = np.asarray(terminal)
    if getattr(terminal, "dtype", None) != np.bool_ or is_by_label(terminal):
        terminal = terminal_labels(terminal, states)
        if not are_flags(terminal) or isinstance(states.labels[0], bool):
            flags[states.indices(terminal)] = True
            return flags
    if np.shape(terminal) != flags.shape:
        raise ValueError(f"terminal, given as flags, must have shape {flags.shape}, not {np.shape(terminal)}")
    return np.array(terminal)


def terminal_labels(terminal: Any, states: Labels | None = None) -> list[Any]:
    """A lone label stands for a list of one, and flags by label for the labels that are flagged."""
    if is_by_label(terminal) and are_flags([flag for _, flag in terminal.items()]):
        return [label for label, flag in terminal.items() if flag]
    if getattr(terminal, "ndim", None) == 0:
        return [terminal[()]]
    if isinstance(terminal, str | bytes) or not isinstance(terminal, Iterable):
        return [terminal]
    if isinstance(terminal, tuple) and states and not isinstance(states.labels, range) and terminal in states.positions:
        return [terminal]
    labels = as_list(terminal)
    numbered = states is not None and isinstance(states.labels, range) and len(labels) == len(states) > 2
    if numbered and not are_flags(labels) and set(labels) <= {0, 1}:
        raise ValueError("terminal could be flags or states; give flags as booleans, or list each state once")
    return labels


def are_flags(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, bool | np.bool_) for item in items)


def one_label(name: str, label: Any) -> Any:
    try:
        hash(label)
    except TypeError:
        raise TypeError(f"{name} must be one hashable label, such as a number or a tuple, not {label!r}") from None
    return label


def state_array(name: str, states: Labels, value: Any) -> Floats:
    """A number for each state, from an array, or by label with 0 for the states that are left out."""
    if type(value) is not np.ndarray and is_by_state(value, states):
        value, array = as_dict(value), np.zeros(len(states))
        array[states.indices(value)] = real_array(name, list(value.values()))
        return array
    array = real_array(name, value)
    if array.shape != (len(states),):
        raise ValueError(f"{name} must have shape ({len(states)},), not {array.shape}")
    return array


def read_start(states: Labels, start: Any, start_probs: Any) -> Floats | None:
    if start is not None:
        if start_probs is not None:
            raise ValueError("give start or start_probs, not both")
        start_probs = {one_label("start", start): 1.0}
    if start_probs is None:
        return None
    probs = state_array("start_probs", states, start_probs)
    if not (probs >= 0).all():
        state = int((probs >= 0).argmin())
        raise ValueError(f"start_probs gives state {states.labels[state]!r} a probability of {probs[state]}")
    if abs(probs.sum() - 1) > _checks.SUM_TOLERANCE:
        raise ValueError(f"start_probs sums to {probs.sum():.7g}, not 1")
    return probs / probs.sum()
