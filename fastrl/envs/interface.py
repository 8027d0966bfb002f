"""The one interface through which every loop runs every environment."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from .._jit import Flags, FlagTable, Index, Random, Struct, Vector, aligned_zeros, inlined
from ..spaces import Encoding, action_sizes, first_action_of, standardise

NO_LIMIT = 2**62
MOST_ACTIONS = 2**24
MOST_MASK_CELLS = 2**28


class Masks(Struct):
    """The actions that are known to be forbidden in each state. It has no rows where states are not numbered."""

    forbidden: FlagTable

    def check(self) -> None:
        if self.forbidden.all(axis=1).any():
            raise ValueError("a mask forbids every action")


class Senses(Struct):
    """What a policy sees when it chooses, and where it puts a continuous action."""

    encoding: Encoding
    obs: Vector  # standardised: see fastrl.spaces
    state: Index  # the observation's number, if encoding.n_states
    elapsed: int  # the steps taken so far in the episode
    n_actions: Index
    masked: bool  # if not, every action is allowed and `allowed` is all true
    allowed: Flags
    masks: Masks
    probs: Vector  # a stochastic policy leaves here the probabilities that it drew from
    control: Vector  # a continuous action, which the environment clips to its bounds; empty for discrete ones

    changing: ClassVar[tuple[str, ...]] = ("state", "elapsed", "masked")
    unsaved: ClassVar[tuple[str, ...]] = ("encoding", "probs")

    def __init__(self, encoding: Encoding, action_space: Any, masks: Masks | None = None, **fields: Any) -> None:
        n_actions, n_controls = action_sizes(action_space)
        if n_actions > MOST_ACTIONS:
            raise ValueError(f"{action_space} has more actions than the limit of {MOST_ACTIONS:,}")
        if masks is None:  # its memory is claimed only as masks are seen
            n_rows = encoding.n_states if encoding.n_states * n_actions <= MOST_MASK_CELLS else 0
            masks = Masks(forbidden=np.zeros((n_rows, n_actions), bool))
        allowed = np.empty(n_actions, bool)
        allowed.fill(True)  # np.ones takes four times as long
        super().__init__(
            encoding=encoding,
            obs=aligned_zeros(len(encoding.counts)),
            n_actions=n_actions,
            allowed=allowed,
            masks=masks,
            probs=aligned_zeros(n_actions),
            control=np.zeros(n_controls),
            **fields,
        )
        self.action_space = action_space


class Env(Senses):
    """A running environment. Each kind is a subclass that supplies `start` and `move`; both update the senses.

    Loops call neither: `fastrl.envs.run` does, and adds resets, time limits and the record of episodes.
    """

    start: Callable[[Env], None]
    move: Callable[[Env, int], tuple[float, bool, bool]]  # reward, terminated, truncated
    max_steps: int

    # The episode under way.
    under_way: bool
    episode_return: float
    discounted_return: float
    discount: float

    runs_python = False  # if so, loops keep the GIL instead of competing for it at every step
    endless = False  # whether it is known that no episode can end

    changing: ClassVar[tuple[str, ...]] = ("under_way",)

    def check(self) -> None:
        row = self.obs + self.encoding.firsts
        if self.state != standardise(self.encoding, row) or not 0 <= self.elapsed <= NO_LIMIT:
            raise ValueError("the environment's state contradicts its observation")
        if not (self.allowed.any() if self.masked else self.allowed.all()):
            raise ValueError("the environment's allowed actions are impossible")

    @property
    def has_time_limit(self) -> bool:
        return self.max_steps != NO_LIMIT

    def claim(self) -> bool:
        """Called before a loop runs. Returns False if something else has disturbed the episode under way."""
        return True

    def release(self) -> None:
        """Called after a loop has run, if it `runs_python`."""

    def close(self) -> None:
        """Called when the run is over for good. It closes only what nobody else can still be using."""


class Policy(Struct):
    """A way of choosing actions. `choose` returns an allowed action, or fills `control` and returns 0."""

    choose: Callable[[Policy, Senses, Random], int]


def check_same_spaces(own: Senses, other: Senses) -> None:
    """Raise unless what was learned in `own` can act in `other`."""
    if not own.encoding.matches(other.encoding):
        raise ValueError(f"the agent learned on observations of {own.encoding.space}, not {other.encoding.space}")
    layouts = [(env.n_actions, env.action_space.shape, first_action_of(env.action_space)) for env in (own, other)]
    if layouts[0] != layouts[1]:
        raise ValueError(f"the agent learned with actions of {own.action_space}, not {other.action_space}")


@inlined
def accept_observation(env: Env, ended: bool) -> None:
    """Check the `obs` and `allowed` that code outside fastrl has just written, and derive the rest of the senses."""
    env.state = standardise(env.encoding, env.obs)
    if not env.masked:
        return
    n_allowed = 0
    for action in range(env.n_actions):
        n_allowed += env.allowed[action]
    if n_allowed == 0 and not ended:
        raise ValueError("the environment allows no action, although its episode has not ended")
    for action in range(env.n_actions):
        if n_allowed == 0:
            env.allowed[action] = True
        elif len(env.masks.forbidden):
            env.masks.forbidden[env.state, action] = not env.allowed[action]


@inlined
def recall_mask(senses: Senses) -> None:
    """Set `allowed` from what is known of the current state."""
    for action in range(senses.n_actions):
        senses.allowed[action] = not senses.masks.forbidden[senses.state, action]
