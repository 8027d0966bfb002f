"""Reading arguments. A check returns the plain Python value, or raises an error that names the argument."""

import inspect
import math
import operator
import sys
from annotationlib import Format
from collections.abc import Collection
from typing import Any

import numpy as np

LARGEST_COUNT = 2**62
SUM_TOLERANCE = 1e-5  # how far probabilities may sum from 1: wide enough for float32, and for thirds to six places


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite real number in [low, high]."""
    if type(value) is not float:
        array = np.asarray(None if isinstance(value, list | tuple) else value)
        if array.ndim or array.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a number, not {value!r}")
        value = float(array)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be in [{low:g}, {high:g}], not {value}")
    return value


def fraction(name: str, value: Any) -> float:
    """A number in [0, 1], such as gamma."""
    return number(name, value, 0.0, 1.0)


def positive(name: str, value: Any) -> float:
    """A finite number above 0."""
    value = number(name, value)
    if value <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return value


def count(name: str, value: Any, low: int = 1, high: int = LARGEST_COUNT) -> int:
    """A whole number in [low, high]. People write a million as 1e6, so whole floats pass."""
    if isinstance(value, float | np.floating):
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, not {value}")
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    value = operator.index(value)
    if value < low:
        raise ValueError(f"{name} must be at least {low:,}, not {value:,}")
    if value > high:
        raise ValueError(f"{name} must be at most {high:,}, not {value:,}")
    return value


def flag(name: str, value: Any) -> bool:
    """True or False. Anything else is refused, since a string such as "no" would count as true."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice[Option](name: str, value: Option, options: Collection[Option]) -> Option:
    """One of a few named options."""
    if isinstance(value, np.ndarray) or value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def generator(seed: Any) -> np.random.Generator:
    """`np.random.default_rng(seed)`, whose own errors do not say which argument they are about."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        message = f"seed must be None, a whole number from 0 up, a list of them or a NumPy generator, not {seed!r}"
        raise type(error)(message) from None


def is_sparse(value: Any) -> bool:
    """Whether it is a matrix of SciPy. Importing `scipy.sparse` just to ask would be a sixth of a warm start."""
    if "scipy.sparse" not in sys.modules:
        return False
    from scipy.sparse import issparse

    return issparse(value)


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """A user's annotations may name types that are imported only for a type checker."""
    return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
