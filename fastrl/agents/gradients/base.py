"""What the policy-gradient agents share: an actor with its head, a critic, and the steps that they collect."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Random, call, compiled, inlined
from ...envs.interface import Env, Policy, Senses
from ...envs.run import Run
from ...nn import MLP
from ...nn.mlp import ACTIVATIONS, MOST_PARAMS
from ...planning.gradient import checked_theta, feature_array
from ...schedules import as_schedule
from ..acting import Actor
from ..base import Agent
from ..choices import greedy
from ..onnx_graph import Graph
from ..setup import Setup
from .approximators import Approximator, Linear, evaluate, observe, outputs_of
from .heads import NOT_FINITE, Gaussian, Head, Softmax, limited
from .learners import OPTIMIZERS, Learner
from .scaling import InputScaler
from .steps import Steps, note_choice

DEFAULT_HIDDEN = (64, 64)
ESTIMATORS = ("practical", "unbiased")
NEGLIGIBLE_DISCOUNT = 1e-15
MOST_INPUTS = 2**24  # float32 holds every category's number up to here


class GradientRun(Run):
    actor: Learner
    acting: Approximator  # the actor's function without its optimiser
    head: Head
    has_critic: bool
    critic: Learner
    taken: Steps
    unbiased: bool  # whether the term of step t is weighted by gamma^t

    for_acting = ("acting", "head")


@inlined
def choose(run: GradientRun, env: Env, row: int, place: int) -> int:
    """Draw an action from the actor's outputs in `row`, and begin the record of the step in `place`."""
    action, log_prob = call(run.head.draw, run.head, outputs_of(run.actor.function)[row], env, run.rng)
    note_choice(run.taken, place, env, action)
    run.taken.log_probs[place] = log_prob
    run.taken.discounts[place] = flushed(env.discount) if run.unbiased else 1.0
    return action


@inlined
def look_and_choose(run: GradientRun, row: int, place: int) -> int:
    observe(run.actor.function, row, run.env)
    evaluate(run.actor.function, row, 1)
    return choose(run, run.env, row, place)


@inlined
def flushed(discount: float) -> float:
    """0 for a discount so small that it would only make float32 products denormal, and slow."""
    return discount if discount > NEGLIGIBLE_DISCOUNT else 0.0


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
        if not isinstance(hidden, Iterable) or isinstance(hidden, str):
            raise TypeError(f"hidden must be a sequence of layer sizes, such as (64, 64), not {hidden!r}")
        self.hidden = tuple(hidden)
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

        def learner(weights: MLP | Linear, name: str, rate: Any) -> Learner:
            function = Approximator(weights, env.encoding, scaler, rows)
            return Learner(function, as_schedule(name, rate), optimizer, max_grad_norm)

        temperature = _checks.number("temperature", _checks.positive("temperature", temperature), 1e-30, 1e30)
        head = Gaussian if len(env.control) else Softmax
        actor = learner(self.policy, "learning_rate", learning_rate)
        fields = {
            "actor": actor,
            "acting": actor.function,
            "head": head(env, rows, temperature=temperature, ent_coef=_checks.number("ent_coef", ent_coef, 0)),
            "has_critic": has_critic,
            "unbiased": _checks.choice("estimator", estimator, ESTIMATORS) == "unbiased",
        }
        if has_critic:
            fields["critic"] = learner(self._weights(1, None, 1.0), "critic_learning_rate", critic_learning_rate)
        return fields | self.setup.fields


class ActorPolicy(Policy):
    function: Approximator
    head: Head


@inlined
def _outputs(policy: ActorPolicy, senses: Senses) -> Any:
    observe(policy.function, 0, senses)
    evaluate(policy.function, 0, 1)
    return outputs_of(policy.function)[0]


@compiled
def _sample(policy: ActorPolicy, senses: Senses, rng: Random) -> int:
    return call(policy.head.draw, policy.head, _outputs(policy, senses), senses, rng)[0]


@compiled
def _likeliest_action(policy: ActorPolicy, senses: Senses, rng: Random) -> int:
    return greedy(_outputs(policy, senses), senses)


class ControlPolicy(ActorPolicy):
    gaussian: Gaussian


@compiled
def _mean_control(policy: ControlPolicy, senses: Senses, rng: Random) -> int:
    outputs, head = _outputs(policy, senses), policy.gaussian
    for i in range(len(senses.control)):
        senses.control[i] = head.centre[i] + head.unit[i] * outputs[i]
        if not math.isfinite(senses.control[i]):
            raise FloatingPointError(NOT_FINITE)
    return 0


@compiled
def _control_std(policy: ControlPolicy, senses: Senses, rng: Random) -> int:
    outputs, head, n_controls = _outputs(policy, senses), policy.gaussian, len(senses.control)
    for i in range(n_controls):
        log_std = limited(outputs[n_controls + i], head.ceilings[i])
        senses.control[i] = head.unit[i] * head.temperature * math.exp(log_std)
    return 0


class GradientAgent(Agent):
    """An agent that learns the parameters of a stochastic policy."""

    stochastic = True

    def make_policy(self, sample: bool) -> Policy:
        return self._policy(_sample if sample else _mean_control if self._continuous else _likeliest_action)

    def _policy(self, choose: Any) -> Policy:
        head = self._run.head
        fields = {"choose": choose, "function": self._run.acting.with_rows(1), "head": head}
        return ControlPolicy(gaussian=head, **fields) if self._continuous else ActorPolicy(**fields)

    def add_scores(self, graph: Graph) -> str:
        outputs, head = self._run.acting.add_to(graph), self._run.head
        if not self._continuous:
            return outputs
        means = graph.cast(graph.op("Slice", outputs, [0], [len(head.unit)], [1]), np.float64)
        return graph.op("Add", graph.op("Mul", means, head.unit), head.centre)

    @property
    def _continuous(self) -> bool:
        return isinstance(self._run.head, Gaussian)

    @property
    def policy(self) -> Any:
        """For discrete observations and actions, the (states, actions) probabilities."""
        if self._continuous:
            raise TypeError("a policy over continuous actions is not a table: use act and action_std")
        return super().policy

    @property
    def network(self) -> Any:
        """The policy's `rl.nn.MLP`. A table or a linear policy is an `rl.nn.Parameters`."""
        return self._run.acting.weights

    @property
    def theta(self) -> Any:
        """The policy's live float32 parameters: (states, actions) for a table, else flat."""
        return self.network.params.reshape(self._run.acting.shape)

    @theta.setter
    def theta(self, theta: Any) -> None:
        self.theta[...] = checked_theta(theta, self.theta.shape, np.float32)

    @property
    def critic(self) -> Any:
        """The function that estimates state values, like `network`. A table's values are its `params`."""
        if not self._run.has_critic:
            raise AttributeError("this agent learns no values: it needs baseline=True")
        return self._run.critic.function.weights

    def action_probabilities(self, obs: Any, *, mask: Any = None) -> Any:
        """The probability of each action, for one observation or a batch. `mask` is as in `act`."""
        if self._continuous:
            raise TypeError("continuous actions have no probabilities: act gives their mean, and action_std the rest")
        return Actor(self._run.env, Random()).details(self._policy(_sample), obs, mask)

    def action_std(self, obs: Any) -> Any:
        """The standard deviation of a continuous action before it is clipped, for one observation or a batch."""
        if not self._continuous:
            raise TypeError("discrete actions have no standard deviation: use action_probabilities")
        std = Actor(self._run.env, Random()).details(self._policy(_control_std), obs, None)
        return std.reshape(std.shape[:-1] + self._run.env.action_space.shape)
