"""The MDP class."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._core.model import Model
from .._files import PathLike
from .arrays import read_arrays, read_pairs
from .labelled import read_function, read_transitions
from .policies import of_pairs, policy_in_labels, policy_rows, to_matrix
from .storage import Bools, Floats, Ints, Outcomes, Storage, owners, store

if TYPE_CHECKING:
    from gymnasium.spaces import Discrete


class MDP:
    """A finite Markov decision process. It is immutable; make one with a `from_` method.

    Every constructor also takes:
        terminal: the states that are worth 0 and end an episode, as labels, a flag for each state, or a function.
        start, start_probs: one state, or probabilities (an array, or a dict by label). By default, episodes start in
            any state that is not terminal, with equal chance.
        max_steps: the time limit in simulation. Planning ignores it.
    """

    def __init__(self, storage: Storage, first_obs: int = 0, first_action: int = 0) -> None:
        if not isinstance(storage, Storage):
            raise TypeError(
                "make an MDP with from_arrays, from_pairs, from_transitions, from_function or from_gymnasium"
            )
        self._storage, self._first_obs, self._first_action = storage, first_obs, first_action
        self._model: Model = storage.model

    @classmethod
    def from_arrays(
        cls,
        P: Any,
        R: Any,
        *,
        action_first: bool = False,
        mask: Any = None,
        terminal: Any = None,
        start: Any = None,
        start_probs: Any = None,
        max_steps: int | None = None,
    ) -> Self:
        """A model from transition probabilities and rewards.

        P is dense (S, A, S), dense (A, S, S) with `action_first`, sparse (S * A, S), or a list of A sparse (S, S).
        R is (S,), (S, A), or shaped like P. An action is not allowed where `mask`, (S, A), is False, or where an R of
        shape (S, A) is -inf.
        """
        return cls(store(read_arrays(P, R, action_first, mask), terminal, start, start_probs, max_steps))

    @classmethod
    def from_pairs(
        cls,
        state: Any,
        action: Any,
        P: Any,
        R: Any,
        *,
        terminal: Any = None,
        start: Any = None,
        start_probs: Any = None,
        max_steps: int | None = None,
    ) -> Self:
        """A model from its allowed pairs, in any order: row i of P and of R belongs to state[i] and action[i]."""
        return cls(store(read_pairs(state, action, P, R), terminal, start, start_probs, max_steps))

    @classmethod
    def from_transitions(
        cls,
        state: Any,
        action: Any,
        next_state: Any,
        prob: Any,
        reward: Any,
        terminated: Any = None,
        *,
        states: Any = None,
        actions: Any = None,
        terminal: Any = None,
        start: Any = None,
        start_probs: Any = None,
        max_steps: int | None = None,
    ) -> Self:
        """A model from columns (arrays, lists or pandas Series) with one row for each outcome, in any order.

        Labels may be of any hashable kind. `states` and `actions` fix their order; otherwise they are sorted, if they
        can be. A state's allowed actions are those that it has rows for.
        """
        table = read_transitions(state, action, next_state, prob, reward, terminated, states, actions)
        return cls(store(table, terminal, start, start_probs, max_steps))

    @classmethod
    def from_function(
        cls,
        outcomes: Callable[[Any, Any], Iterable[Any]],
        *,
        actions: Iterable[Any] | Callable[[Any], Iterable[Any]],
        states: Iterable[Any] | None = None,
        max_states: int = 2_000_000,
        terminal: Any = None,
        start: Any = None,
        start_probs: Any = None,
        max_steps: int | None = None,
        progress: bool = True,
    ) -> Self:
        """A model from `outcomes(state, action)`, which yields (prob, next_state, reward[, terminated]).

        `actions` is a sequence, or a function that gives a state's allowed actions. Without `states`, those that can be
        reached from the start are found. A terminated outcome is not followed: a state that only such outcomes enter
        is terminal.
        """
        table, flags = read_function(outcomes, actions, states, max_states, terminal, start, start_probs, progress)
        return cls(store(table, flags, start, start_probs, max_steps))

    @classmethod
    def from_gymnasium(
        cls,
        env_or_id: Any,
        *,
        terminal: Any = None,
        start: Any = None,
        start_probs: Any = None,
        max_steps: int | None = None,
    ) -> Self:
        """The model of an environment that has a transition table `P`, with its spaces, start and time limit."""
        from .toy_text import read_gymnasium

        table, own_start, own_limit = read_gymnasium(env_or_id)
        if start is None and start_probs is None:
            start_probs = own_start
        storage = store(table, terminal, start, start_probs, own_limit if max_steps is None else max_steps)
        return cls(storage, table.states.labels[0], table.actions.labels[0])

    def __repr__(self) -> str:
        states = f"{self.n_states:,} states ({np.count_nonzero(self.terminal):,} terminal)"
        limit = "" if self.max_steps is None else f", max_steps {self.max_steps:,}"
        return f"<MDP: {states}, {self.n_actions:,} actions, {self._model.n_pairs:,} allowed pairs{limit}>"

    @property
    def n_states(self) -> int:
        return self._model.n_states

    @property
    def n_actions(self) -> int:
        return len(self._storage.actions)

    @property
    def states(self) -> Sequence[Any]:
        """The label of each state."""
        return self._storage.states.labels

    @property
    def actions(self) -> Sequence[Any]:
        """The label of each action."""
        return self._storage.actions.labels

    @property
    def max_steps(self) -> int | None:
        return self._storage.max_steps

    @property
    def terminal(self) -> Bools:
        return read_only(self._storage.terminal)

    @property
    def start_probs(self) -> Floats:
        probs = self._storage.start_probs
        if probs is None:
            live = self.terminal if self.terminal.all() else ~self.terminal
            probs = live / live.sum()
        return read_only(probs)

    @property
    def mask(self) -> Bools:
        """(S, A), True where an action is allowed. In a terminal state all are, and none does anything."""
        return read_only(self._by_action(np.True_, missing=False, terminal=True))

    @property
    def observation_space(self) -> Discrete:
        from gymnasium.spaces import Discrete

        return Discrete(self.n_states, start=self._first_obs)

    @property
    def action_space(self) -> Discrete:
        from gymnasium.spaces import Discrete

        return Discrete(self.n_actions, start=self._first_action)

    @property
    def handle(self) -> int:
        """Names this MDP to fastrl.kernels, for as long as the MDP lives."""
        return self._model.handle

    def state_index(self, label: Hashable) -> int:
        return self._storage.states.index(label)

    def action_index(self, label: Hashable) -> int:
        return self._storage.actions.index(label)

    def outcomes(self) -> Outcomes:
        """Every outcome of every allowed pair, with its own reward and termination, in fresh arrays."""
        return self._storage.outcomes()

    def policy(self, function_or_dict: Callable[[Any], Any] | Mapping[Any, Any]) -> Ints | Floats:
        """A policy stated in labels, as an array. Terminal states are not asked about.

        Each state gives an action, or a dict of probabilities by action. The result is (S,) action indices, or (S, A)
        probabilities if any state gave a dict.
        """
        return policy_in_labels(self._storage, function_or_dict)

    def chain(self, policy: Any) -> tuple[Any, Floats]:
        """The Markov chain of a policy: sparse (S, S) transitions, and mean rewards (S,).

        Outcomes that end the episode are left out, so a row sums to the chance of carrying on, and the policy's values
        solve v = rewards + gamma * P @ v.
        """
        model, pairs = policy_rows(self._storage, policy)
        matrix = to_matrix(model, pairs)
        matrix.sum_duplicates()
        return matrix, of_pairs(model.reward, pairs)

    def save(self, path: PathLike, *, drop_other_labels: bool = False) -> None:
        """Write the model to one .npz file, which `fastrl.load` reads. `to_plain` says which labels it can hold."""
        from .. import _archive
        from .plain import to_plain

        settings, arrays = to_plain(self, drop_other_labels=drop_other_labels)
        _archive.write(path, "mdp", {"mdp": settings}, arrays)

    def _by_action(self, per_pair: Any, *, missing: Any, terminal: Any) -> Any:
        """Spread one number for each pair over an (S, A) array."""
        table = np.full((self.n_states, self.n_actions), missing)
        if table.size == self._model.n_pairs:
            table.reshape(-1)[:] = per_pair
            return table
        table[owners(self._model.pair_start), self._model.action] = per_pair
        table[self.terminal] = terminal
        return table


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array.view()
