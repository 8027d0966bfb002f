"""An MDP as a running environment."""

import functools
import weakref

import numpy as np

from .._jit import Random, Vector, compiled, inlined, uniform
from ..mdp import MDP
from ..spaces import Encoding
from .alias import AliasTable, draw_outcome, prefetch_outcomes
from .interface import NO_LIMIT, Env, Masks, recall_mask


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
    prefetch_outcomes(env.moves, state, env.next_draw)


@compiled
def _start(env: FiniteEnv) -> None:
    _, target = draw_outcome(env.starts, 0, 0, uniform(env.rng))
    _arrive(env, target >> 1)


@compiled
def _move(env: FiniteEnv, action: int) -> tuple[float, bool, bool]:
    reward, target = draw_outcome(env.moves, env.state, action, env.next_draw)
    _arrive(env, target >> 1)
    return reward, target & 1 == 1, False
