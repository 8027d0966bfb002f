"""Recipes: plain data that says how a ready-made environment was made, so that a saved agent can make it again.

A recipe is {"name": an id or the name of a function of `fastrl.envs`, "options": its arguments, "params": the changes
that `with_params` has made since}. `fastrl.envs.registry.rebuild` follows one.
"""

import functools
import json
from collections.abc import Callable
from typing import Any, cast

import numpy as np

Recipe = dict[str, Any]


def recipe_for(name: str, options: dict[str, Any], params: dict[str, Any] | None = None) -> Recipe | None:
    """None if an option is something that JSON would not give back, such as a function."""
    recipe = {"name": name, "options": _plain(options), "params": _plain(params or {})}
    try:
        return recipe if json.loads(json.dumps(recipe)) == recipe else None
    except TypeError, ValueError:
        return None


def leaves_recipe[Maker: Callable[..., Any]](maker: Maker) -> Maker:
    """Mark a function of `fastrl.envs` that takes only keywords as one that a recipe may name."""

    @functools.wraps(maker)
    def make(**options: Any) -> Any:
        env = maker(**options)
        env.recipe = recipe_for(maker.__name__, options)
        return env

    vars(make)["leaves_recipe"] = True
    return cast(Maker, make)


def with_changed_params(recipe: Recipe | None, changes: dict[str, Any]) -> Recipe | None:
    return recipe and recipe_for(recipe["name"], recipe["options"], recipe["params"] | changes)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return [convert(item) for item in value] if isinstance(value, tuple | list) else value

    return {name: convert(value) for name, value in values.items()}
