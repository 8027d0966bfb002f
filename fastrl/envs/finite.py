"""An MDP as a running environment. Outcomes are drawn in constant time from alias tables (Walker, Vose)."""

import functools
import weakref
from typing import Annotated, Any

import numba
import numpy as np

from .._jit import (
    Index,
    Ints,
    Random,
    Struct,
    Vector,
    aligned_zeros,
    as_index,
    compiled,
    inlined,
    prefetch,
    select,
    uniform,
)
from ..mdp import MDP
from ..spaces import Encoding
from .interface import NO_LIMIT, Env, Masks, recall_mask

# A slot holds both of its outcomes. A target is 2 * next state + terminated, and the slot's own is in the high half
# of `targets`. Rewards are kept apart, since the next step need not wait for them.
SLOT = np.dtype([("threshold", "i8"), ("targets", "i8")])
SLOT_BYTES = SLOT.itemsize
Slots = Annotated[Any, numba.from_dtype(SLOT)[::1]]
CERTAIN = 2.0**53  # the threshold of a slot that always gives its own outcome
LOW_HALF = 2**32 - 1
MOST_PREFETCH_BYTES = 512


class AliasTable(Struct):
    """One distribution for each state and action.

    Where they have nearly the same number of outcomes, each gets `width` slots. If not, `width` is 0 and `first`
    delimits. With few actions the slots are ordered by state, slot and action: those that a draw may need are then side
    by side, and can be prefetched before the action is known. With many, each action's slots stay together.
    """

    slots: Slots
    width: Index
    first: Ints
    interleaved: bool
    rewards: Vector  # two for each slot if `reward_varies`, and else one for each state and action
    reward_varies: bool

    def __init__(self, n_actions: int, first: Ints, prob: Vector, reward: Vector, target: Ints) -> None:
        counts = np.diff(first)
        n_pairs, widest = len(counts), int(counts.max())
        width = widest if widest * n_pairs <= 2 * len(prob) else 0
        slots = aligned_zeros(width * n_pairs or len(prob), SLOT)
        first_rewards = reward.take(first[:-1], mode="clip")
        reward_varies = (first_rewards.repeat(counts) != reward).any()
        super().__init__(
            slots=slots,
            width=width,
            first=first[:0].copy() if width else first,
            interleaved=width and n_actions * SLOT_BYTES <= MOST_PREFETCH_BYTES,
            rewards=np.zeros(2 * len(slots)) if reward_varies else first_rewards,
            reward_varies=reward_varies,
        )
        _fill(self, n_actions, first, prob, reward, target, np.empty(widest), np.empty(widest, np.int64))


@inlined
def _slots_of(table: AliasTable, n_actions: int, state: int, action: int) -> tuple[int, int, int]:
    """How many slots an action has in a state, where the first is, and how far apart they are."""
    if table.interleaved:
        return table.width, state * (table.width * n_actions) + action, n_actions
    pair = as_index(state * n_actions + action)
    if table.width:
        return table.width, pair * table.width, 1
    return table.first[pair + 1] - table.first[pair], table.first[pair], 1


@compiled
def _fill(
    table: AliasTable,
    n_actions: int,
    first: Ints,
    prob: Vector,
    reward: Vector,
    target: Ints,
    mass: Vector,
    order: Ints,
) -> None:
    for pair in range(len(first) - 1):
        begin, count = first[pair], first[pair + 1] - first[pair]
        if count == 0:
            continue
        width, origin, stride = _slots_of(table, n_actions, pair // n_actions, pair % n_actions)
        total = 0.0
        for i in range(count):
            total += prob[begin + i]
        # Slots with less than their share go to the front of `order`, and the others to its back.
        n_small, large = 0, width
        for i in range(width):
            mass[i] = prob[begin + i] * width / total if i < count else 0.0
            if mass[i] < 1:
                order[n_small] = i
                n_small += 1
            else:
                large -= 1
                order[large] = i
        # Each small slot is topped up from the first large one, which may turn small in its turn.
        for place in range(width):
            own = order[place]
            other = order[large] if place < large < width else own
            at = origin + own * stride
            slot = table.slots[at]
            slot.threshold = int(min(mass[own], 1.0) * CERTAIN)
            # Padding has no outcome of its own. It gets the last one, in case rounding leaves it without a partner.
            own_outcome, other_outcome = begin + min(own, count - 1), begin + min(other, count - 1)
            slot.targets = (target[own_outcome] << 32) | target[other_outcome]
            if table.reward_varies:
                table.rewards[2 * at], table.rewards[2 * at + 1] = reward[other_outcome], reward[own_outcome]
            if other != own:
                mass[other] -= 1 - mass[own]
                large += mass[other] < 1


@inlined
def _draw(table: AliasTable, n_actions: int, state: int, action: int, draw: float) -> tuple[float, int]:
    """The reward and the target that a uniform `draw` stands for."""
    width, origin, stride = _slots_of(table, n_actions, state, action)
    scaled = draw * width
    at = as_index(origin + int(scaled) * stride)
    slot = table.slots[at]
    own = int((scaled - int(scaled)) * CERTAIN) < slot.threshold
    reward = table.rewards[as_index(2 * at + own if table.reward_varies else state * n_actions + action)]
    return reward, select(own, (slot.targets >> 32) & LOW_HALF, slot.targets & LOW_HALF)


def _start_table(weights: Vector) -> AliasTable:
    states = np.flatnonzero(weights)
    return AliasTable(1, np.array([0, len(states)]), weights[states], np.zeros(len(states)), 2 * states)


class _Model:
    """What all the runs of one MDP share."""

    def __init__(self, mdp: MDP) -> None:
        first, next_state, prob, reward, terminated = mdp.outcomes()
        self.moves = AliasTable(mdp.n_actions, first, prob, reward, 2 * next_state.astype(np.int64) + terminated)
        self.terminal = mdp.terminal
        if mdp.start_probs[self.terminal].any():
            raise ValueError("this MDP can start in a terminal state, and such an episode has no step to simulate")
        self.starts = _start_table(mdp.start_probs)
        self.encoding, self.action_space = Encoding(mdp.observation_space), mdp.action_space
        self.masked = not mdp.mask.all()
        self.masks = Masks(forbidden=~mdp.mask if self.masked else np.zeros((0, mdp.n_actions), bool))
        self.endless = mdp.max_steps is None and not terminated.any()

    @functools.cached_property
    def any_start(self) -> AliasTable:
        return _start_table(np.where(self.terminal, 0.0, 1.0))


_MODELS: weakref.WeakKeyDictionary[MDP, _Model] = weakref.WeakKeyDictionary()


class FiniteEnv(Env):
    moves: AliasTable
    starts: AliasTable
    rng: Random
    next_draw: float

    unsaved = ("moves", "starts", "masks")

    def __init__(self, mdp: MDP, seed: int) -> None:
        model = _MODELS.get(mdp) or _MODELS.setdefault(mdp, _Model(mdp))
        super().__init__(
            model.encoding,
            model.action_space,
            model.masks,
            start=_start,
            move=_move,
            max_steps=mdp.max_steps or NO_LIMIT,
            masked=model.masked,
            moves=model.moves,
            starts=model.starts,
            rng=Random(state=seed),
        )
        self.endless, self._model = model.endless, model

    def start_anywhere(self) -> None:
        """Start episodes in any state that is not terminal, with equal chance."""
        self.starts = self._model.any_start

    def check(self) -> None:
        super().check()
        model = self._model
        if self.masked != model.masked or not 0 <= self.next_draw < 1:
            raise ValueError("the environment's state does not fit its MDP")
        if self.under_way and (
            model.terminal[self.state] or (model.masked and (self.allowed == model.masks.forbidden[self.state]).any())
        ):
            raise ValueError("the episode under way is in a state that its MDP cannot go on from")


@inlined
def _arrive(env: FiniteEnv, state: int) -> None:
    env.state = state
    env.obs[0] = state
    if env.masked:
        recall_mask(env)
    # Drawing one step ahead lets the next outcome load while the agent is still choosing.
    env.next_draw = uniform(env.rng)
    width, row_bytes = env.moves.width, env.n_actions * SLOT_BYTES
    if env.moves.interleaved:
        row = np.int64(env.moves.slots.ctypes.data) + (state * width + int(env.next_draw * width)) * row_bytes
        prefetch(row + row_bytes - 1)
        if not env.moves.reward_varies:
            prefetch(np.int64(env.moves.rewards.ctypes.data) + (state * env.n_actions + (env.n_actions >> 1)) * 8)
        offset = 0
        while offset < row_bytes:
            prefetch(row + offset)
            offset += 64


@compiled
def _start(env: FiniteEnv) -> None:
    _, target = _draw(env.starts, 1, 0, 0, uniform(env.rng))
    _arrive(env, target >> 1)


@compiled
def _move(env: FiniteEnv, action: int) -> tuple[float, bool, bool]:
    reward, target = _draw(env.moves, env.n_actions, env.state, action, env.next_draw)
    _arrive(env, target >> 1)
    return reward, target & 1 == 1, False
