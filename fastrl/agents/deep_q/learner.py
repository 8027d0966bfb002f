"""One update of DQN, from drawing a batch to moving the weights."""

import math
from collections.abc import Callable

from ..._jit import Struct, call, compiled
from ...nn import Adam, adam_step
from ...schedules import Schedule, value_at
from .heads import Fit
from .memory import Memory, draw_batch, reprioritize
from .q_function import QFunction, backpropagate, cleared_deltas, load_inputs, predict
from .target import Target, forget, look_ahead

# Values have diverged once they are this many times anything that the rewards or the first weights can explain.
DIVERGED = 1000.0
LONGEST_HORIZON = 1e4


class Learner(Struct):
    """All that `update(learner, step)` works on, where `step` is the time for schedules."""

    update: Callable[[Learner, int], None]
    memory: Memory
    online: QFunction
    target: Target
    fit: Fit
    adam: Adam
    learning_rate: Schedule
    gamma: float
    updates: int
    plausible: float  # the size of value that the rewards so far, or the first weights, can explain

    changing = ("updates",)


@compiled
def dqn_update(learner: Learner, step: int) -> None:
    """DQN's own update, with all of its options."""
    batch, online, head = learner.memory, learner.online, learner.online.head
    draw_batch(batch, step)
    look_ahead(learner.target, online, batch, learner.fit.following)
    load_inputs(online, batch.obs)
    outputs = predict(online, len(batch.ids))
    if call(head.loss, head, batch, learner.fit, outputs, cleared_deltas(online)):
        descend(learner, step)
    else:
        forget(learner.target)


@compiled
def descend(learner: Learner, step: int) -> None:
    """Finish an update, once the online network's deltas and the `predicted` and `errors` of the fit are written."""
    batch, fit = learner.memory, learner.fit
    horizon, plausible, peak = min(1 / (1 - learner.gamma), LONGEST_HORIZON), learner.plausible, 0.0
    finite = True
    for row in range(len(batch.ids)):
        plausible, peak = max(plausible, abs(batch.reward[row]) * horizon), max(peak, abs(fit.predicted[row]))
        finite &= abs(fit.errors[row]) < math.inf
    learner.plausible = plausible if learner.updates else max(plausible, peak, horizon)
    if not finite or peak > DIVERGED * learner.plausible:
        raise FloatingPointError(
            "the action values have diverged: try a lower learning_rate, a longer target_update_interval, double=True "
            "or a lower gamma, and scale large observations and rewards down"
        )
    backpropagate(learner.online)
    adam_step(learner.adam, value_at(learner.learning_rate, step))
    if batch.prioritized:
        reprioritize(batch, fit.errors)
    learner.updates += 1
