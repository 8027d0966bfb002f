"""From the arguments that the tabular agents share to the fields of their runs."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import aligned_zeros
from ...envs.interface import Env
from ...features import ROWS, STATES, Coder, make_coder, with_bounds
from ...mdp import MDP
from ...mdp.storage import real_array
from ...schedules import Schedule, Visits, as_schedule, visits
from ..setup import Setup
from .traces import Traces
from .trail import MOST_N_STEP, Trail
from .values import LARGEST_ERROR, Scratch

Rate = float | Schedule | Visits | None

MOST_WEIGHTS = 2**31
FIRST_MONTE_CARLO_STEPS = 128
DEFAULT_EPSILON = 0.1
# It starts at the usual 0.1 and ends as 100 / n, which averages the noise away and still forgets the first targets.
TD_RATE = visits(0.1, scale=1000)
SAMPLE_AVERAGE = visits()


def refuse_together(**given: Any) -> None:
    if all(given.values()):
        raise ValueError(f"{' and '.join(given)} cannot be combined: choose one")


def value_fields(
    setup: Setup,
    n_columns: int,
    features: Any,
    learning_rate: Rate,
    initial_values: Any,
    initial_weights: Any,
    *,
    table_rate: Visits = TD_RATE,
    n_step: int = 1,
    lam: float = 0.0,
    trace: str = "accumulating",
    double: bool = False,
) -> dict[str, Any]:
    """The fields of a `TrailRun`. `n_columns` is 0 for state values, and `n_step` is 0 for Monte Carlo."""
    coder = make_coder(features, setup.env.encoding)
    if coder.n_tilings:
        setup.settle(features=with_bounds(features, setup.env.encoding.space))
    shape = coder.n_features, max(n_columns, 1) * (1 + double)
    if shape[0] * shape[1] > MOST_WEIGHTS:
        raise ValueError(
            f"{shape[0]:,} x {shape[1]:,} values exceed the limit of {MOST_WEIGHTS:,}: use fewer features="
        )
    weights = aligned_zeros(shape)
    _initialise(weights, setup, coder, n_columns, initial_values, initial_weights)
    fields = {**setup.fields, "coder": coder, "weights": weights, "n_step": n_step}

    lam = _checks.fraction("lam", lam)
    refuse_together(n_step=n_step > 1, lam=lam)
    replacing = _checks.choice("trace", trace, ("accumulating", "replacing")) == "replacing"
    if replacing and coder.kind == ROWS and not np.isin(coder.value, (0, 1)).all():
        raise ValueError("trace='replacing' needs features that are all 0 or 1")
    if lam:
        fields.update(lam=lam, replacing=replacing, traces=Traces(shape))
    fields["plain"] = coder.is_table and not lam

    size = FIRST_MONTE_CARLO_STEPS if n_step == 0 else 1 << n_step.bit_length()
    if coder.kind != STATES or double:
        fields["scratch"] = Scratch(coder, shape[1], size)
    if n_step != 1:
        fields["trail"] = Trail(size, coder, fields.get("scratch"), shape[1])
    fields["slot_mask"] = size - 1

    if learning_rate is None:
        learning_rate = table_rate if coder.is_table else 0.1 / coder.largest_square()
        setup.settle(learning_rate=learning_rate)
    if isinstance(learning_rate, Visits):
        if not coder.is_table:
            raise ValueError("a learning_rate by visits needs a table, a Grid or an Aggregation, not these features")
        fields.update(visits=np.zeros(shape), visit_scale=learning_rate.scale, visit_power=learning_rate.power)
        learning_rate = learning_rate.start
    fields["learning_rate"] = as_schedule("learning_rate", learning_rate, 1 if coder.is_table else np.inf)
    return fields


def checked_n_step(n_step: Any) -> int:
    return _checks.count("n_step", n_step, 1, MOST_N_STEP)


def exploration_fields(
    setup: Setup, epsilon: Any, temperature: Any, default_epsilon: float = DEFAULT_EPSILON
) -> dict[str, Any]:
    if temperature is None:
        if epsilon is None:
            epsilon = default_epsilon
            setup.settle(epsilon=epsilon)
        return {"exploration": as_schedule("epsilon", epsilon, 1)}
    refuse_together(epsilon=epsilon is not None, temperature=True)
    schedule = as_schedule("temperature", temperature)
    _checks.positive("temperature", min(schedule.start, schedule.end))
    return {"exploration": schedule, "softmax": True}


def _initialise(weights: Any, setup: Setup, coder: Coder, n_columns: int, values: Any, given_weights: Any) -> None:
    refuse_together(initial_values=values is not None, initial_weights=given_weights is not None)
    values = None if values is None else real_array("initial_values", values)
    if values is not None and (coder.kind == ROWS or (values.ndim and coder.kind != STATES)):
        raise ValueError("these features cannot represent every initial_values: give initial_weights")
    mdp = setup.source.env if coder.kind == STATES else None
    if values is not None:
        fill_weights(weights, "initial_values", values, n_columns, setup.env, mdp)
        weights /= max(coder.n_tilings, 1)
    elif given_weights is not None or setup.env.masked:
        fill_weights(
            weights, "initial_weights", 0.0 if given_weights is None else given_weights, n_columns, setup.env, mdp
        )


def fill_weights(weights: Any, name: str, given: Any, n_columns: int, env: Env, mdp: Any) -> None:
    """Write a number, one for each row, or one for each entry. If `mdp` is an MDP, the rows are its states."""
    array, shape = real_array(name, given), (len(weights), max(n_columns, 1))
    shapes = [(), shape[:1]] + [shape] * bool(n_columns)
    if array.shape not in shapes:
        raise ValueError(f"{name} must be a number or have shape {shapes[-1]}, not {array.shape}")
    table = np.empty(shape)
    table[...] = array.reshape(len(array), -1) if array.ndim else array
    forbidden: Any = False
    if isinstance(mdp, MDP):
        table[mdp.terminal] = 0
        forbidden = env.masks.forbidden if n_columns and env.masked else False
    if not ((abs(table) < LARGEST_ERROR) | forbidden).all():  # a planner's q has -inf where it is forbidden
        raise ValueError(f"{name} must be finite, and smaller than {LARGEST_ERROR:g}")
    np.copyto(table, -np.inf, where=forbidden)
    weights.reshape(shape[0], -1, shape[1])[...] = table[:, None]  # double learning has two sets
