"""Drawing REINFORCE's estimates of the gradient without learning from them."""

import copy
from typing import Any

import numpy as np

from ..._jit import Matrix, compiled, vector_at
from ...envs.run import proceed
from ..progress import drive_to_end
from .monte_carlo import EpisodicRun, ReinforceRun, piece_length, take_step
from .steps import Steps
from .sums import fade
from .trainees import Trainee


class Estimation(ReinforceRun):
    estimates: Matrix

    def complain_of_endless_episodes(self) -> None:
        raise ValueError("an estimate needs a whole episode, and these do not end: give max_steps")


@compiled
def _loop(run: Estimation) -> None:
    gradient = vector_at(run.actor.gradient.values, 0, run.estimates.shape[1])
    while proceed(run):
        terminated, truncated = take_step(run)
        if terminated or truncated:
            for i in range(len(gradient)):
                run.estimates[run.episodes - 1, i] -= gradient[i]
            fade(run.actor.gradient, 0.0)


def estimate_gradients(own: EpisodicRun, episodes: int, fields: dict[str, Any]) -> Matrix:
    """A flat estimate for each of some episodes, played with the functions of `own` in a run that has `fields`."""
    is_network = own.acting.is_network
    rows = piece_length(own.env, is_network)
    # Copies, because a backward pass writes into the weights' `grads`, and the scalers take in what they see.
    trainees = {
        name: Trainee(copy.deepcopy(trainee.function.with_rows(rows)), trainee.learning_rate, "sgd", None)
        for name, trainee in zip(("actor", "critic"), own.trainees(), strict=False)
    }
    head_class: Any = type(own.head)
    run = Estimation(
        loop=_loop,
        acting=trainees["actor"].function,
        head=head_class(own.env, rows, temperature=own.head.temperature, ent_coef=own.head.ent_coef),
        taken=Steps(own.env, rows, is_network),
        reward_scaler=copy.deepcopy(own.reward_scaler),
        estimates=np.zeros((episodes, own.acting.weights.params.size)),
        **{name: getattr(own, name) for name in ("has_critic", "unbiased", "value_unit", "horizon")},
        **trainees | fields,
    )
    drive_to_end(run, "estimating", episodes=episodes)
    if not np.isfinite(run.estimates).all():
        raise FloatingPointError("a gradient estimate is infinite in float32: scale the rewards down")
    return run.estimates
