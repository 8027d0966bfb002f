"""From the arguments that the policy-gradient agents share to the fields of their runs."""

import math
from typing import Any

import numpy as np

from ... import _checks
from ...nn import MLP
from ...nn.mlp import ACTIVATIONS, MOST_INPUTS, MOST_PARAMS, layer_sizes
from ...schedules import as_schedule
from ..setup import Setup
from .approximators import Approximator, Linear
from .heads import Gaussian, Softmax
from .scaling import InputScaler, RewardScaler
from .trainees import OPTIMIZERS, Trainee

DEFAULT_HIDDEN = (64, 64)
ESTIMATORS = ("practical", "unbiased")
# Whether observations and rewards are normalised.
NORMALIZE = {True: (True, True), False: (False, False), "obs": (True, False), "reward": (False, True)}


def as_theta(theta: Any, shape: tuple[int, ...]) -> Any:
    from ...planning.gradient import checked_theta  # only now: most agents need no planning

    return checked_theta(theta, shape, np.float32)


class Parts:
    """Checks the arguments that describe a policy, and builds the parts of a `GradientRun` from them."""

    def __init__(self, setup: Setup, hidden: Any, activation: str | None, features: Any, theta: Any) -> None:
        self.setup, env = setup, setup.env
        # A ReLU critic extrapolates: where all values are negative, it takes whatever is unfamiliar to be worse still,
        # and teaches the actor never to explore.
        named = activation is not None and _checks.choice("activation", activation, ACTIVATIONS)
        self.critic_activation = named or "tanh"
        n_states, n_outputs = env.encoding.n_states, 2 * len(env.control) or env.n_actions
        fits_table = 0 < n_states * n_outputs <= MOST_PARAMS
        if hidden is None:
            table = fits_table and (len(env.obs) == 1 or theta is not None)
            hidden = () if table or features is not None else DEFAULT_HIDDEN
        self.hidden = tuple(layer_sizes("hidden", hidden))
        setup.settle(hidden=self.hidden)
        if features is not None:
            if self.hidden != () or not fits_table or len(env.control):
                raise ValueError("features need discrete observations and actions, and no hidden layers")
            from ...planning.gradient import feature_array

            features = feature_array(features, n_states, n_outputs, setup.source.env, np.float32)
        self.is_network = self.hidden != () or not fits_table
        self.policy = self._weights(n_outputs, features, named or "relu", 0.01)  # almost uniform at first
        self.has_theta = theta is not None
        if self.has_theta:
            shape = self.policy.params.shape if isinstance(self.policy, MLP) else self.policy.shape
            self.policy.params[:] = as_theta(theta, shape).ravel()

    def _weights(self, n_outputs: int, features: Any, activation: str, last_gain: float) -> MLP | Linear:
        env = self.setup.env
        if not self.is_network:
            return Linear(env.encoding.n_states, n_outputs, None if features is None else features.copy(order="C"))
        if env.encoding.n_inputs > MOST_INPUTS:
            raise ValueError(f"{env.encoding.space} needs more than the limit of {MOST_INPUTS:,} inputs")
        network = MLP((env.encoding.n_inputs, *self.hidden, n_outputs), activation=activation, seed=self.setup.rng)
        for weight, bias in network.layers:
            weight *= math.sqrt(3)  # a variance of 1 / inputs, which keeps the size of a signal from layer to layer
            bias[:] = 0
        weight *= last_gain
        return network

    def fields(
        self,
        rows: int,
        *,
        learning_rate: Any,
        critic_learning_rate: Any,
        temperature: float,
        normalize: bool | str | None,
        optimizer: str = "adam",
        estimator: str = "practical",
        ent_coef: float = 0.0,
        has_critic: bool = True,
        max_grad_norm: float | None = None,
        n_envs: int = 1,
    ) -> dict[str, Any]:
        """All but `loop` and `taken`, with room for batches of `rows`."""
        env, optimizer = self.setup.env, _checks.choice("optimizer", optimizer, OPTIMIZERS)
        if normalize is None:  # a given theta is meant for raw observations
            normalize = "reward" if self.has_theta else True
        scales_obs, scales_rewards = NORMALIZE[_checks.choice("normalize", normalize, NORMALIZE)]
        self.setup.settle(learning_rate=learning_rate, critic_learning_rate=critic_learning_rate, normalize=normalize)
        scaler = InputScaler(env.encoding, scales_obs and self.is_network and not env.encoding.counts.all())

        def trainee(weights: MLP | Linear, name: str, rate: Any) -> Trainee:
            function = Approximator(weights, env.encoding, scaler, rows)
            return Trainee(function, as_schedule(name, rate), optimizer, max_grad_norm)

        temperature = _checks.number("temperature", _checks.positive("temperature", temperature), 1e-30, 1e30)
        head = Gaussian if len(env.control) else Softmax
        actor = trainee(self.policy, "learning_rate", learning_rate)
        fields = {
            "actor": actor,
            "acting": actor.function,
            "head": head(env, rows, temperature=temperature, ent_coef=_checks.number("ent_coef", ent_coef, 0)),
            "has_critic": has_critic,
            "unbiased": _checks.choice("estimator", estimator, ESTIMATORS) == "unbiased",
            "reward_scaler": RewardScaler(active=scales_rewards, gamma=self.setup.gamma, sums=np.zeros(n_envs)),
            "value_unit": 0.0 if scales_rewards and self.is_network else 1.0,
        }
        if has_critic:
            values = self._weights(1, None, self.critic_activation, 1.0)
            fields["critic"] = trainee(values, "critic_learning_rate", critic_learning_rate)
        return fields | self.setup.fields
