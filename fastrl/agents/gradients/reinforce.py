"""The REINFORCE agent: its arguments, and the choice between its two loops."""

from typing import Any

from ... import _checks
from ...envs.interface import NO_LIMIT
from ...schedules import Schedule, exponential
from ..setup import Setup
from .base import GradientAgent
from .estimates import estimate_gradients
from .minibatches import MinibatchRun
from .monte_carlo import MOST_PIECE_INPUTS, EpisodicRun, ReinforceRun, piece_length
from .parts import Parts
from .steps import GrowingSteps, Steps
from .trainees import OPTIMIZERS

MOST_ESTIMATED_NUMBERS = 2**29
# The default learning rates of the policy and of the baseline, by optimiser and by whether they are networks.
RATES: dict[tuple[str, bool], tuple[Any, float]] = {
    ("adam", True): (exponential(1e-3, 1e-4, steps=1_000_000), 3e-3),
    ("adam", False): (0.025, 0.02),
    ("sgd", True): (1e-5, 1e-5),
    ("sgd", False): (2**-9, 2**-6),
}


class REINFORCE(GradientAgent):
    """Learns a policy from the returns of whole episodes. See docs/policy-gradients.md.

    The policy is a table for a Discrete observation, linear in any `features`, and otherwise a network. Unless an
    `activation` is named, that has "relu" and the network of values has "tanh". `estimator` is
    "practical", or "unbiased" to weight the term of step t by gamma^t. With `baseline`, learned state values are
    subtracted from the returns. An update is one step on the mean gradient of `episodes_per_update` episodes, or one
    for each `batch_size` of their terms. Both learning rates may be schedules. `normalize` is True, False, "obs" or
    "reward". By default it is True, but "reward" if `theta` is given and False if "sgd" is asked for.
    """

    def __init__(
        self,
        env: Any,
        *,
        gamma: float = 0.99,
        hidden: tuple[int, ...] | None = None,
        activation: str | None = None,
        features: Any = None,
        theta: Any = None,
        temperature: float = 1.0,
        estimator: str = "practical",
        baseline: bool = True,
        episodes_per_update: int = 1,
        batch_size: int | None = None,
        ent_coef: float = 0.0,
        optimizer: str = "adam",
        normalize: bool | str | None = None,
        learning_rate: float | Schedule | None = None,
        critic_learning_rate: float | Schedule | None = None,
        seed: Any = None,
    ) -> None:
        setup = Setup(env, gamma, seed, continuous=True)
        parts = Parts(setup, hidden, activation, features, theta)
        rate, critic_rate = RATES[_checks.choice("optimizer", optimizer, OPTIMIZERS), parts.is_network]
        rows = piece_length(setup.env, parts.is_network)
        if batch_size is not None:
            rows = _checks.count("batch_size", batch_size, 1, MOST_PIECE_INPUTS)
        fields = parts.fields(
            rows,
            learning_rate=rate if learning_rate is None else learning_rate,
            critic_learning_rate=critic_rate if critic_learning_rate is None else critic_learning_rate,
            temperature=temperature,
            optimizer=optimizer,
            estimator=estimator,
            normalize=False if normalize is None and optimizer == "sgd" else normalize,
            ent_coef=ent_coef,
            has_critic=_checks.flag("baseline", baseline),
        )
        fields["episodes_per_update"] = _checks.count("episodes_per_update", episodes_per_update)
        if batch_size is None:
            run: EpisodicRun = ReinforceRun(taken=Steps(setup.env, rows, parts.is_network), **fields)
        else:
            taken = GrowingSteps(setup.env, rows, parts.is_network)
            run = MinibatchRun(taken=taken, batch_size=rows, **fields)
        super().__init__(setup, run)

    def gradient_estimates(self, episodes: int, *, seed: Any = None, max_steps: int | None = None) -> Any:
        """Play `episodes` without learning, and return each one's estimate of the gradient, shaped like `theta`.

        The estimates use the agent's estimator, its baseline as it stands, and any entropy bonus.
        """
        episodes = _checks.count("episodes", episodes, 1, max(MOST_ESTIMATED_NUMBERS // self.theta.size, 1))
        # Unlike in evaluate, no limit stands in for a missing one: it would bias the estimates.
        with self._apart_from_training(None, seed, NO_LIMIT if max_steps is None else max_steps) as fields:
            return estimate_gradients(self._run, episodes, fields).reshape(episodes, *self.theta.shape)
