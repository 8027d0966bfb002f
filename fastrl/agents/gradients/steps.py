"""The steps that an agent has collected and not yet learned from."""

from typing import Any

import numpy as np

from ..._jit import Flags, FlagTable, Ints, Matrix, Matrix32, Random, Struct, Vector, as_index, below, compiled, inlined
from ...envs.interface import Senses
from ...spaces import Encoding

MOST_BYTES = 2**32
COLUMNS = (
    "obs", "states", "allowed", "actions", "controls", "log_probs", "rewards", "terminated", "truncated", "discounts",
    "spans", "returns", "advantages", "order",
)  # fmt: skip


class Steps(Struct):
    """A row for each step. Functions on a batch take `picks`, the numbers of its rows, often a part of `order`."""

    encoding: Encoding
    has_inputs: bool  # whether a network will need `obs`
    obs: Matrix32
    states: Ints
    masked: bool  # until a mask is seen, `allowed` is all true
    allowed: FlagTable
    actions: Ints
    controls: Matrix  # as they were drawn, before the environment clipped them
    log_probs: Vector
    rewards: Vector
    terminated: Flags
    truncated: Flags
    discounts: Vector  # the weight of the step's term in the gradient: gamma^t, or 1
    spans: Vector  # the share of a whole episode's discounted length that the time limit leaves
    returns: Vector
    advantages: Vector
    order: Ints

    changing = ("states", "masked", "actions", "order")
    unsaved = ("encoding",)

    def __init__(self, senses: Senses, rows: int, has_inputs: bool) -> None:
        super().__init__(encoding=senses.encoding, has_inputs=has_inputs)
        self._widths = len(senses.obs), senses.n_actions, len(senses.control)
        self.rebind(**self._blank(rows))

    def _blank(self, rows: int) -> dict[str, Any]:
        n_components, n_actions, n_controls = self._widths
        if rows * (4 * n_components + n_actions + 8 * n_controls + 74) > MOST_BYTES:
            raise ValueError(
                f"{rows:,} steps would need more than the limit of {MOST_BYTES:,} bytes: update after fewer steps"
            )
        return {
            "obs": np.zeros((rows, n_components), np.float32),
            "allowed": np.ones((rows, n_actions), bool),
            "controls": np.zeros((rows, n_controls)),
            "spans": np.ones(rows),
            "order": np.arange(rows),
            **{name: np.zeros(rows, np.int64) for name in ("states", "actions")},
            **{name: np.zeros(rows, bool) for name in ("terminated", "truncated")},
            **{name: np.zeros(rows) for name in ("log_probs", "rewards", "discounts", "returns", "advantages")},
        }

    def __len__(self) -> int:
        return len(self.order)

    def check(self) -> None:
        if any(getattr(self, name).shape != blank.shape for name, blank in self._blank(len(self)).items()):
            raise ValueError("the arrays of collected steps do not have matching shapes")
        counts = self.encoding.counts
        check_range("a collected observation", self.obs[:, counts > 0], counts[counts > 0])
        check_range("a collected state", self.states, max(self.encoding.n_states, 1))
        check_range("a collected action", self.actions, self.allowed.shape[1])
        check_range("the order of the collected steps", self.order, len(self))


class GrowingSteps(Steps):
    growing = COLUMNS

    def grow(self) -> None:
        columns = self._blank(2 * len(self) + 1)
        for name, column in columns.items():
            column[: len(self)] = getattr(self, name)
        self.rebind(**columns)


def check_range(what: str, values: Any, stop: Any) -> None:
    if not np.all((values >= 0) & (values < stop)):
        raise ValueError(f"{what} is out of range")


@inlined
def note_observation(steps: Steps, row: int, senses: Senses) -> None:
    steps.states[row] = senses.state
    if steps.has_inputs:
        for i in range(len(senses.obs)):
            steps.obs[row, i] = senses.obs[i]


@compiled
def note_details(steps: Steps, row: int, senses: Senses) -> None:
    """What only some choices have: a continuous action, or a mask."""
    row = as_index(row)
    for i in range(len(senses.control)):
        steps.controls[row, i] = senses.control[i]
    if senses.masked or steps.masked:
        steps.masked = True
        for i in range(senses.n_actions):
            steps.allowed[row, i] = senses.allowed[i]


@compiled
def shuffle(steps: Steps, count: int, rng: Random) -> None:
    """Fill the start of `order` with the first `count` rows, in random order (Fisher and Yates)."""
    order = steps.order
    for row in range(count):
        place = below(rng, row + 1)
        order[row] = order[place]
        order[place] = row
