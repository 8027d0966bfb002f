"""Checks of the arguments that the planners share."""

import math
from typing import Any

import numpy as np

from .._core.bellman import inner
from .._core.model import Model
from ..mdp import MDP
from ..mdp.storage import Floats, state_array

MAX_STEPS_TIMES_STATES = 2**32  # 32 GiB for each array
OVERFLOW = "the values are too large for float64; scale the rewards down, or lower gamma"


def model_of(mdp: MDP) -> Model:
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}; make one with MDP.from_gymnasium or its kin")
    return mdp._model


def state_values(name: str, mdp: MDP, values: Any) -> Floats:
    values = state_array(name, mdp._storage.states, values)
    if not math.isfinite(inner(values, values)):  # the quickest test, though huge values fail it too
        for s in np.flatnonzero(~np.isfinite(values))[:1]:
            raise ValueError(f"{name} must be finite, but is {values[s]} in state {mdp.states[s]!r}")
    return values


def no_finite_value(mdp: MDP, state: int, reason: str) -> ValueError:
    return ValueError(f"with gamma = 1, the value of state {mdp.states[state]!r} is unbounded or undefined: {reason}")
