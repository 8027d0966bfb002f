"""Numbers that change as learning goes on. A schedule is data, and counts an agent's steps from its creation."""

import math
from dataclasses import dataclass
from typing import Any

from . import _checks
from ._jit import Struct, inlined

__all__ = ["Schedule", "Visits", "constant", "exponential", "linear", "visits"]


class Schedule(Struct):
    """Goes from `start` to `end` in `steps` steps, and stays there. Call it with a step to read its value."""

    start: float
    end: float
    steps: int
    geometric: bool

    def __call__(self, step: int) -> float:
        return value_at(self, _checks.count("step", step, 0))

    def __repr__(self) -> str:
        if not self.steps:
            return f"constant({self.end})"
        return f"{'exponential' if self.geometric else 'linear'}({self.start}, {self.end}, steps={self.steps})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


@inlined
def value_at(schedule: Schedule, step: int) -> float:
    if step >= schedule.steps:
        return schedule.end
    share = step / schedule.steps
    if schedule.geometric:
        return schedule.start * math.pow(schedule.end / schedule.start, share)
    return schedule.start + share * (schedule.end - schedule.start)


def constant(value: float) -> Schedule:
    """Never changes, as a plain number does."""
    value = _checks.number("value", value)
    return Schedule(start=value, end=value)


def linear(start: float, end: float, *, steps: int) -> Schedule:
    """Changes by the same amount each step."""
    start, end = _checks.number("start", start), _checks.number("end", end)
    return Schedule(start=start, end=end, steps=_checks.count("steps", steps))


def exponential(start: float, end: float, *, steps: int) -> Schedule:
    """Changes by the same factor each step."""
    start, end = _checks.positive("start", start), _checks.positive("end", end)
    return Schedule(start=start, end=end, steps=_checks.count("steps", steps), geometric=True)


@dataclass(frozen=True)
class Visits:
    """A step size for each entry of a table: `start * (scale / (scale + n)) ** power` after n updates of that entry."""

    start: float = 1.0
    scale: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(
            start=_checks.fraction("start", self.start),
            scale=_checks.number("scale", self.scale, 1),
            power=_checks.fraction("power", self.power),
        )


def visits(start: float = 1.0, *, scale: float = 1.0, power: float = 1.0) -> Visits:
    """A `learning_rate` for tables that falls as an entry is visited. The defaults give 1/n: the sample average."""
    return Visits(start, scale, power)


def as_schedule(name: str, value: Any, high: float = math.inf) -> Schedule:
    """An agent's own copy of an argument that is a number or a schedule, and stays within [0, high]."""
    if isinstance(value, Schedule):
        start, end = (_checks.number(name, number, 0, high) for number in (value.start, value.end))
        return Schedule(start=start, end=end, steps=value.steps, geometric=value.geometric)
    if callable(value):
        raise TypeError(f"{name} must be a number or one of rl.schedules: compiled loops cannot call {value!r}")
    value = _checks.number(name, value, 0, high)
    return Schedule(start=value, end=value)
