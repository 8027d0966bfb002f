"""From the arguments that the policy-gradient agents share to the fields of their runs."""

import math
from typing import Any

import numpy as np

from ... import _checks
from ...nn import MLP
from ...nn.mlp import ACTIVATIONS, MOST_INPUTS, MOST_PARAMS, layer_sizes
from ...planning.gradient import checked_theta, feature_array
from ...schedules import as_schedule
from ..setup import Setup
from .approximators import Approximator, Linear
from .heads import Gaussian, Softmax
from .scaling import InputScaler
from .trainees import OPTIMIZERS, Trainee

DEFAULT_HIDDEN = (64, 64)
ESTIMATORS = ("practical", "unbiased")


class Parts:
    """Checks the arguments that describe a policy, and builds the parts of a `GradientRun` from them."""

    def __init__(self, setup: Setup, hidden: Any, activation: str, features: Any, theta: Any) -> None:
        self.setup, env = setup, setup.env
        self.activation = _checks.choice("activation", activation, ACTIVATIONS)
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
            features = feature_array(features, n_states, n_outputs, setup.source.env, np.float32)
        self.is_network = self.hidden != () or not fits_table
        self.policy = self._weights(n_outputs, features, last_gain=0.01)  # so that it starts out almost uniform
        if theta is not None:
            shape = self.policy.params.shape if isinstance(self.policy, MLP) else self.policy.shape
            self.policy.params[:] = checked_theta(theta, shape, np.float32).ravel()

    def _weights(self, n_outputs: int, features: Any, last_gain: float) -> MLP | Linear:
        env = self.setup.env
        if not self.is_network:
            return Linear(env.encoding.n_states, n_outputs, None if features is None else features.copy(order="C"))
        if env.encoding.n_inputs > MOST_INPUTS:
            raise ValueError(f"{env.encoding.space} needs more than the limit of {MOST_INPUTS:,} inputs")
        network = MLP((env.encoding.n_inputs, *self.hidden, n_outputs), activation=self.activation, seed=self.setup.rng)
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
        optimizer: str = "adam",
        estimator: str = "practical",
        ent_coef: float = 0.0,
        has_critic: bool = True,
        max_grad_norm: float | None = None,
        normalize: bool = False,
    ) -> dict[str, Any]:
        """All but `loop` and `taken`, with room for batches of `rows`."""
        env, optimizer = self.setup.env, _checks.choice("optimizer", optimizer, OPTIMIZERS)
        self.setup.settle(learning_rate=learning_rate, critic_learning_rate=critic_learning_rate)
        scaler = InputScaler(env.encoding, normalize and self.is_network and not env.encoding.counts.all())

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
        }
        if has_critic:
            fields["critic"] = trainee(self._weights(1, None, 1.0), "critic_learning_rate", critic_learning_rate)
        return fields | self.setup.fields
