"""The first step in making an agent: its environment and its random streams."""

import functools
from typing import Any

import numpy as np

from .. import _checks
from .._jit import Random, draw_seeds
from ..envs.registry import Source


class Setup:
    """Checks the arguments that every agent has, and opens the environment as `env`.

    `fields` has what every `Run` needs but its `loop`. With `continuous`, a Box of actions is accepted too.
    """

    def __init__(self, env: Any, gamma: float, seed: Any, *, continuous: bool = False) -> None:
        self.gamma = _checks.fraction("gamma", gamma)
        env_seed, run_seed, self.actor_seed, self.evaluation_seed, self._own_seed = draw_seeds(seed, 5)
        self.source = Source(env)
        self.env = self.source.open(env_seed)
        if len(self.env.control) and not continuous:
            raise TypeError(f"this agent needs a Discrete action space, not {self.env.action_space}")
        self.fields: dict[str, Any] = {"env": self.env, "rng": Random(state=run_seed), "gamma": self.gamma}

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """For the algorithm's own set-up, such as its first weights."""
        return np.random.default_rng(self._own_seed)
