"""What users see of a learned stochastic policy: the base class of the policy-gradient agents."""

import math
from typing import Any

import numpy as np

from ..._jit import Random, call, compiled, inlined
from ...envs.interface import Policy, Senses
from ..base import Agent
from ..choices import greedy
from ..onnx_graph import Graph
from .approximators import Approximator, compute_outputs, load_current, outputs_at
from .heads import NOT_FINITE, Gaussian, Head, log_std_of
from .parts import as_theta


class ActorPolicy(Policy):
    function: Approximator
    head: Head


@inlined
def _outputs(policy: ActorPolicy, senses: Senses) -> Any:
    load_current(policy.function, 0, senses)
    compute_outputs(policy.function, 0, 1)
    return outputs_at(policy.function, 0)


@compiled
def _sample(policy: ActorPolicy, senses: Senses, rng: Random) -> int:
    _outputs(policy, senses)
    action, _ = call(policy.head.draw, policy.head, policy.function, 0, senses, rng)
    if not len(senses.control):
        for other in range(senses.n_actions):
            senses.probs[other] = policy.function.work[other]
    return action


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
        log_std, _ = log_std_of(outputs[n_controls + i], head.ceilings[i])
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
        self.theta[...] = as_theta(theta, self.theta.shape)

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
        return self._spare_asker().details(self._policy(_sample), obs, mask)

    def action_std(self, obs: Any) -> Any:
        """The standard deviation of a continuous action before it is clipped, for one observation or a batch."""
        if not self._continuous:
            raise TypeError("discrete actions have no standard deviation: use action_probabilities")
        std = self._spare_asker().details(self._policy(_control_std), obs, None)
        return std.reshape(std.shape[:-1] + self._run.env.action_space.shape)
