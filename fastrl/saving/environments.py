"""What a file says about an agent's environment, and the environment that is rebuilt from it."""

import copy
from typing import Any

import gymnasium
import numpy as np

from .._archive import Arrays
from ..envs.interface import Env
from ..envs.recipes import recipe_for
from ..envs.registry import Source, rebuild
from ..envs.simulator import Simulator
from .values import pack, unpack

_SETTINGS = int | float | str | np.generic | np.ndarray


def describe(source: Source, opened: Env, arrays: Arrays) -> dict[str, Any]:
    """The spaces, and the model or the recipe where there is one."""
    described = {
        "observation_space": pack(opened.encoding.space, arrays),
        "action_space": pack(opened.action_space, arrays),
        "run_by": type(opened).__name__,
    }
    given = source.env
    if isinstance(given, Simulator | gymnasium.Env):
        recipes = {"recipe": getattr(given, "recipe", None), "gymnasium": _plain_instance(given)}
        unchanged = (
            isinstance(given, Simulator) or isinstance(source.argument, str | _Maker) or _is_as_made(given, recipes)
        )
        return described | (recipes if unchanged else dict.fromkeys(recipes))
    from ..mdp import to_plain

    settings, model = to_plain(given, drop_other_labels=True)
    arrays |= {f"mdp.{name}": array for name, array in model.items()}
    return described | {"mdp": settings}


def _plain_instance(env: Any) -> Any:
    """The recipe of an instance that came from `gymnasium.make`, if nothing else has been wrapped around it."""
    spec = getattr(env, "spec", None)
    if spec is None or spec.additional_wrappers or spec.id not in gymnasium.registry:
        return None
    limit = -1 if spec.max_episode_steps is None else spec.max_episode_steps
    return recipe_for(spec.id, spec.kwargs | {"max_episode_steps": limit})


def _is_as_made(env: gymnasium.Env, recipes: dict[str, Any]) -> bool:
    """Whether a new instance has the same numbers and arrays. A user may have set one, or a map may be random."""
    recipe = recipes["gymnasium"]
    if recipe is None:
        return False
    with _Maker(recipe, twins=False)() as new:
        settings = {name: value for name, value in vars(new.unwrapped).items() if isinstance(value, _SETTINGS)}
    return all(np.array_equal(getattr(env.unwrapped, name, ()), value) for name, value in settings.items())


def recreate(described: dict[str, Any], arrays: Arrays) -> Any:
    """The environment, as an agent's `env` argument, or None if it was the user's own code."""
    if "mdp" in described:
        from ..mdp import from_plain

        return from_plain(described["mdp"], _model(arrays))
    if described["recipe"]:
        return _Maker(described["recipe"], twins=True)
    return _Maker(described["gymnasium"], twins=False) if described["gymnasium"] else None


def _model(arrays: Arrays) -> Arrays:
    return {name.removeprefix("mdp."): array for name, array in arrays.items() if name.startswith("mdp.")}


def is_same(described: dict[str, Any], arrays: Arrays, given: Any) -> bool:
    """Whether the episode under way can go on in `given`, which is of the saved kind and has the saved spaces."""
    if "mdp" not in described:
        return isinstance(given, gymnasium.Env) or given.recipe == described["recipe"]
    from ..mdp import to_plain

    settings, model = to_plain(given, drop_other_labels=True)
    if settings == described["mdp"] and all(np.array_equal(model.get(n), a) for n, a in _model(arrays).items()):  # type: ignore[arg-type]
        return True
    if not np.array_equal(recreate(described, arrays).mask, given.mask):
        raise ValueError("the agent learned in an MDP that allows other actions than env does")
    return False


class _Maker:
    """Makes an environment from its recipe as often as copies are needed, and pickles."""

    def __init__(self, recipe: dict[str, Any], twins: bool) -> None:
        self._recipe, self._twins = recipe, twins

    def __call__(self) -> Any:
        name, options = self._recipe["name"], self._recipe["options"]
        if self._twins:
            return rebuild(self._recipe)
        if name not in gymnasium.registry:
            raise ValueError(f"{name!r} is not registered with Gymnasium: register it, or pass the environment as env")
        return gymnasium.make(gymnasium.registry[name], **options)


class Absent(gymnasium.Env):
    """The spaces of an environment, which are all that acting needs."""

    def __init__(self, described: dict[str, Any], arrays: Arrays) -> None:
        self.observation_space = unpack(described["observation_space"], arrays)
        self.action_space = unpack(described["action_space"], arrays)

    def copy(self) -> Absent:
        return copy.copy(self)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        raise ValueError("this agent was loaded without its environment: pass env")
