"""From whatever a user passes as `env` to a running environment."""

import functools
import sys
from typing import Any

import gymnasium

from .. import envs
from . import classic_control
from .interface import Env
from .python import PythonEnv
from .recipes import Recipe, recipe_for
from .simulator import Simulator

# By Gymnasium's entry point, so that an id keeps whatever time limit and options it was registered with.
_TWINS: dict[Any, Any] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": classic_control.cart_pole,
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": classic_control.mountain_car,
    "gymnasium.envs.classic_control.continuous_mountain_car:Continuous_MountainCarEnv": (
        classic_control.mountain_car_continuous
    ),
    "gymnasium.envs.classic_control.pendulum:PendulumEnv": classic_control.pendulum,
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": classic_control.acrobot,
}
# The options whose whole effect shows in the table `P`.
_TABLES: dict[Any, set[str]] = {
    "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv": {
        "desc", "map_name", "is_slippery", "success_rate", "reward_schedule"
    },
    "gymnasium.envs.toy_text.cliffwalking:CliffWalkingEnv": {"is_slippery"},
    "gymnasium.envs.toy_text.taxi:TaxiEnv": {"is_rainy", "rainy_probability"},
}  # fmt: skip


def make(env_id: str, **options: Any) -> Any:
    """The quickest faithful form of a Gymnasium id, with the options of `gymnasium.make`.

    That is a `Simulator` for the classic-control ids and an `MDP` for FrozenLake, CliffWalking and Taxi. Any other id,
    or an option that those cannot honour, such as `render_mode`, gives `gymnasium.make(env_id, **options)`.
    """
    if not isinstance(env_id, str):
        raise TypeError(f"env_id must be a string such as 'CartPole-v1', not {env_id!r}")
    env = _twin(env_id, options) or _from_gymnasium(env_id, options)
    env.recipe = recipe_for(env_id, options)
    return env


def _twin(env_id: str, options: dict[str, Any]) -> Any:
    spec = gymnasium.registry.get(env_id)
    if spec is None or spec.additional_wrappers:
        return None
    settings = spec.kwargs | options
    if settings.pop("render_mode", None) is not None:
        return None
    settings.pop("disable_env_checker", None)
    limit = settings.pop("max_episode_steps", None)
    limit = spec.max_episode_steps if limit is None else None if limit == -1 else limit
    twin = _TWINS.get(spec.entry_point)
    if twin and settings.keys() <= (twin.__kwdefaults__ or {}).keys():
        return twin(limit, **settings)
    random_map = settings.get("map_name", "") is None and settings.get("desc") is None
    if spec.entry_point in _TABLES and settings.keys() <= _TABLES[spec.entry_point] and not random_map:
        return _model_of(env_id, options) if options or "desc" in settings else _standard_model(env_id, repr(spec))
    return None


def _model_of(env_id: str, options: dict[str, Any]) -> Any:
    from ..mdp import MDP

    return MDP.from_gymnasium(_from_gymnasium(env_id, options))


@functools.lru_cache(maxsize=8)
def _standard_model(env_id: str, spec: str) -> Any:
    """A model never changes, so runs share it and its alias tables. `spec` tells apart an id registered again."""
    return _model_of(env_id, {})


def _from_gymnasium(env_id: str, options: dict[str, Any]) -> Any:
    try:
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise ValueError(f"there is no environment {env_id!r}: {error}") from error


def rebuild(recipe: Recipe) -> Any:
    """The environment that has this `recipe`. A recipe may come from a file, so nothing that it names is imported."""
    parts = {"name": str, "options": dict, "params": dict}
    if not isinstance(recipe, dict) or not all(isinstance(recipe.get(key), kind) for key, kind in parts.items()):
        raise ValueError(f"{recipe!r} is not the recipe of an environment")
    name = recipe["name"]
    if ":" in name:
        raise ValueError(f"making {name!r} would import a module: make the environment yourself, and pass it as env")
    problem = getattr(envs, name) if name in dir(envs) else None
    build: Any = problem if hasattr(problem, "leaves_recipe") else functools.partial(make, name)
    try:
        env = build(**recipe["options"])
        return env.with_params(**recipe["params"]) if recipe["params"] else env
    except (TypeError, AttributeError, gymnasium.error.Error) as error:
        raise ValueError(f"{name!r} cannot be made from its recipe: {error}") from error


def resolve(given: Any) -> Any:
    """An `env` argument as an MDP, a `Simulator` or a Gymnasium instance."""
    env = given() if callable(given) and not isinstance(given, gymnasium.Env) else given
    env = make(env) if isinstance(env, str) else env
    if isinstance(env, Simulator | gymnasium.Env):
        return env
    from ..mdp import MDP  # only now: a simulator needs none of it

    if isinstance(env, gymnasium.vector.VectorEnv):
        raise TypeError("env must be one environment, not a vector of them: pass its id, or a function that makes one")
    if not isinstance(env, MDP):
        raise TypeError(
            "env must be an id, an MDP, a Simulator, a Gymnasium environment or a function that returns one, "
            f"not {env!r}"
        )
    return env


def open_env(env: Any, seed: int) -> Env:
    """A run of an MDP, a `Simulator` or a Gymnasium instance."""
    if isinstance(env, Simulator):
        return env.open(seed)
    if isinstance(env, gymnasium.Env):
        return PythonEnv(env, seed)
    from .finite import FiniteEnv

    return FiniteEnv(env, seed)


class Source:
    """An `env` argument, which can be opened for training and again for evaluation."""

    def __init__(self, argument: Any) -> None:
        self.argument = argument
        self.env = resolve(argument)
        self._made_here = isinstance(self.env, gymnasium.Env) and (isinstance(argument, str) or _is_sole_holder(self))

    def open(self, seed: int, *, fresh: bool = False) -> Env:
        """With `fresh`, a Gymnasium environment is a new instance, unless an instance is all that was given."""
        if fresh and isinstance(self.env, gymnasium.Env):
            return Source(self.argument).open(seed)
        opened = open_env(self.env, seed)
        if isinstance(opened, PythonEnv):
            opened.owns_instance = self._made_here
        return opened


def _is_sole_holder(holder: Any) -> bool:
    """Whether nothing else refers to `holder.env`, or to any layer under its wrappers.

    A function may return a new instance, one that its caller keeps, or a new wrapper around one that is in use. Only
    the references tell them apart.
    """
    if sys.getrefcount(holder.env) > 2:  # the holder's, and this call's
        return False
    return not isinstance(holder.env, gymnasium.Wrapper) or _is_sole_holder(holder.env)
