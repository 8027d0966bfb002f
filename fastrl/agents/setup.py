"""The first step in making an agent: its environment and its random streams."""

import functools
from typing import Any

import numpy as np

from .. import _checks
from .._jit import Random, Struct, draw_seeds
from ..envs.registry import Source


class Draws(Struct):
    """The random numbers of `act` and `evaluate`, kept apart so that neither disturbs training."""

    acting: Random
    evaluation_seed: int
    evaluations: int

    changing = ("evaluation_seed", "evaluations")

    def next_evaluation_seed(self) -> tuple[int, int]:
        self.evaluations += 1
        return self.evaluation_seed % 2**64, self.evaluations % 2**64


class Setup:
    """Checks the arguments that every agent has, and opens the environment as `env`.

    `fields` has what every `Run` needs but its `loop`. With `continuous`, a Box of actions is accepted too.
    """

    def __init__(self, env: Any, gamma: float, seed: Any, *, continuous: bool = False) -> None:
        self.gamma = _checks.fraction("gamma", gamma)
        env_seed, run_seed, acting_seed, evaluation_seed, self._own_seed = draw_seeds(seed, 5)
        self.draws = Draws(acting=Random(state=acting_seed), evaluation_seed=evaluation_seed)
        self.source = Source(env)
        self.env = self.source.open(env_seed)
        if len(self.env.control) and not continuous:
            raise TypeError(f"this agent needs a Discrete action space, not {self.env.action_space}")
        self.fields: dict[str, Any] = {"env": self.env, "rng": Random(state=run_seed), "gamma": self.gamma}
        self.settled: dict[str, Any] = {}

    def settle(self, **arguments: Any) -> None:
        """Say what arguments came to, such as a default that depends on the environment. A saved agent keeps these.

        So neither a later version's defaults nor another form of the environment can change it.
        """
        self.settled |= arguments

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """For the algorithm's own set-up, such as its first weights."""
        return np.random.default_rng(self._own_seed)
