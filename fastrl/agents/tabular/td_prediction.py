"""Temporal-difference prediction: TD(0), n-step TD and TD(lambda), on or off the policy."""

from typing import Any

from ..._jit import compiled, vector_at
from ..._jit.blocks import add_multiple, dot
from ...envs.run import proceed, step
from ..setup import Setup
from .agents import Prediction
from .arguments import Rate, checked_n_step, value_fields
from .policies import PredictionRun, behave
from .policy_arguments import policy_fields
from .trail import td_learn
from .values import checked, here, look, step_size


@compiled
def _loop(run: PredictionRun) -> None:
    place = -1
    while proceed(run):
        place = here(run) if place < 0 else place
        action, ratio = behave(run)
        reward, terminated, truncated = step(run, action)
        next_place = here(run)
        td_learn(run, place, 0, reward, 0.0 if terminated else look(run, next_place)[0], ratio)
        place = -1 if terminated or truncated else next_place


@compiled
def _dense_loop(run: PredictionRun) -> None:
    """`_loop` for TD(0) on a dense feature matrix, in which the calls would cost as much as the arithmetic."""
    env, weights, features, size = run.env, run.weights, run.coder.value, len(run.weights)
    while proceed(run):
        x = vector_at(features, env.state * size, size)
        action, ratio = behave(run)
        reward, terminated, _ = step(run, action)
        future = 0.0 if terminated else dot(vector_at(features, env.state * size, size), weights)
        add_multiple(weights, checked(ratio * step_size(run) * (reward + run.gamma * future - dot(x, weights))), x)


class TDPrediction(Prediction):
    """Learns the values of `policy` from its own later estimates. See docs/tabular.md for the options.

    With `behavior`, that policy acts, and importance sampling corrects for it.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        *,
        gamma: float = 0.99,
        learning_rate: Rate = None,
        n_step: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        behavior: Any = None,
        features: Any = None,
        initial_values: Any = None,
        initial_weights: Any = None,
        seed: Any = None,
    ) -> None:
        setup, n_step = Setup(env, gamma, seed), checked_n_step(n_step)
        start = initial_values, initial_weights
        fields = value_fields(setup, 0, features, learning_rate, *start, n_step=n_step, lam=lam, trace=trace)
        dense = fields["coder"].dense and n_step == 1 and not lam
        run = PredictionRun(loop=_dense_loop if dense else _loop, **fields, **policy_fields(setup, policy, behavior))
        super().__init__(setup, run)
