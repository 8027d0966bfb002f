"""From whatever a user passes as `env` to a running environment."""

from typing import Any

import gymnasium

from ..mdp import MDP
from .cartpole import CartPole
from .finite import FiniteEnv
from .interface import Env
from .python import PythonEnv

_TWINS = {"CartPole-v1": CartPole}


def make(env_id: str, **options: Any) -> Any:
    """The compiled twin of a Gymnasium environment where there is one, else `gymnasium.make(env_id, **options)`."""
    if not isinstance(env_id, str):
        raise TypeError(f"env_id must be a string such as 'CartPole-v1', not {env_id!r}")
    if env_id in _TWINS and not options:
        return _TWINS[env_id]()
    try:
        return gymnasium.make(env_id, **options)
    except gymnasium.error.UnregisteredEnv as error:
        raise ValueError(f"there is no environment {env_id!r}: {error}") from error


def _build(recipe: Any) -> Any:
    env = recipe() if callable(recipe) and not isinstance(recipe, gymnasium.Env) else recipe
    env = make(env) if isinstance(env, str) else env
    if not isinstance(env, MDP | CartPole | gymnasium.Env):
        raise TypeError(
            f"env must be an id, an MDP, a Gymnasium environment or a function that returns one, not {env!r}"
        )
    return env


class Source:
    """An `env` argument, which can be opened for training and again for evaluation."""

    def __init__(self, recipe: Any) -> None:
        self.recipe = recipe
        self.env = _build(recipe)

    def open(self, seed: int, *, fresh: bool = False) -> Env:
        """With `fresh`, a Gymnasium environment is a new instance, unless an instance is all that was given."""
        env = _build(self.recipe) if fresh and isinstance(self.env, gymnasium.Env) else self.env
        if isinstance(env, MDP):
            return FiniteEnv(env, seed)
        return PythonEnv(env, seed) if isinstance(env, gymnasium.Env) else env.open(seed)
