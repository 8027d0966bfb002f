"""What users see of the learned values: the base classes of the prediction and the control agents."""

from typing import Any

import numpy as np

from ..._jit import Matrix, compiled
from ...envs.interface import Policy, Senses
from ...features import STATES
from ...mdp import MDP
from ...spaces import standardise
from ..base import Agent
from ..onnx_graph import Graph
from .arguments import fill_weights
from .exploration import ValuePolicy
from .export import add_tile_values
from .policies import FixedPolicy
from .values import Scratch, ValueRun, locate, read


@compiled
def _predict(run: ValueRun, scratch: Scratch, senses: Senses, rows: Matrix, out: Matrix) -> None:
    for row in range(len(rows)):
        for i in range(len(senses.obs)):
            senses.obs[i] = rows[row, i]
        senses.state = standardise(senses.encoding, senses.obs)
        values = read(run, scratch, locate(run, scratch, senses, 0))
        for column in range(len(values)):
            out[row, column] = values[column]


def _read_only(array: Any) -> Any:
    """An array that was computed, so that writing to it would change nothing."""
    array.flags.writeable = False
    return array


class ValueAgent(Agent):
    """An agent that learns values, in a table or linear in features."""

    def _present(self, columns: Matrix) -> Any:
        """Rows of weights or of values, in the shape that users see."""
        raise NotImplementedError

    @property
    def weights(self) -> Any:
        """The live weights: one for each feature, or (features, actions) for action values."""
        return self._present(self._run.weights)

    @weights.setter
    def weights(self, weights: Any) -> None:
        self._fill("weights", weights)

    def _fill(self, name: str, given: Any) -> None:
        run, n_columns = self._run, 0 if isinstance(self, Prediction) else self._run.env.n_actions
        fill_weights(run.weights, name, given, n_columns, run.env, self.env if run.coder.kind == STATES else None)

    def predict(self, obs: Any) -> Any:
        """The value of one observation or of a batch. A control agent gives one for each action, allowed or not."""
        rows, batched = self._run.env.encoding.rows(obs)
        values = self._present(self._predict_rows(rows)).copy()
        return values if batched else values[0]

    def _predict_rows(self, rows: Matrix) -> Matrix:
        run, env = self._run, self._run.env
        out = np.empty((len(rows), run.weights.shape[1]))
        _predict(run, Scratch(run.coder, out.shape[1]), Senses(env.encoding, env.action_space, env.masks), rows, out)
        return out

    def _table(self) -> Any:
        """The values of all states: live if they are the weights, and else computed."""
        run = self._run
        if run.coder.kind == STATES:
            return self.weights
        run.env.encoding.require_states("a value function", "predict(obs), or weights")
        table = self._present(self._predict_rows(run.env.encoding.every_row())).copy()
        if isinstance(self.env, MDP):
            table[self.env.terminal] = 0
            if table.ndim == 2:
                table[~self.env.mask] = -np.inf
        return _read_only(table)

    def _set_table(self, name: str, values: Any) -> None:
        if self._run.coder.kind != STATES:
            raise AttributeError("with features the values follow from the weights: set weights")
        self._fill(name, values)


class Prediction(ValueAgent):
    """Learns the state values of a fixed policy."""

    stochastic = True

    def _present(self, columns: Matrix) -> Any:
        return columns[:, 0]

    def make_policy(self, sample: bool) -> Policy:
        return self._run.target.as_policy(sample)

    def add_scores(self, graph: Graph) -> str:
        return graph.op("Gather", self.policy, graph.state)

    def action_probabilities(self, obs: Any, *, mask: Any = None) -> Any:
        """The chance that the evaluated policy gives each action, for one observation or a batch."""
        return self._spare_asker().details(self.make_policy(True), obs, mask)

    @property
    def values(self) -> Any:
        """The value of each state. Without features it is the live table."""
        return self._table()

    @values.setter
    def values(self, values: Any) -> None:
        self._set_table("values", values)

    @property
    def policy(self) -> Any:
        """The (states, actions) probabilities of the policy that is evaluated."""
        return self._probabilities(self._run.target)

    @property
    def behavior(self) -> Any:
        """The (states, actions) probabilities of the policy that acts."""
        return self._probabilities(self._run.behavior)

    def _probabilities(self, policy: FixedPolicy) -> Any:
        return policy.probs.copy() if len(policy.probs) else self._spare_asker().table(policy.as_policy(True), True)


class Control(ValueAgent):
    """Learns action values, and acts by them."""

    def _present(self, columns: Matrix) -> Any:
        if not self._run.double:
            return columns
        n_actions = self._run.env.n_actions
        return _read_only(0.5 * (columns[:, :n_actions] + columns[:, n_actions:]))

    def make_policy(self, sample: bool) -> Policy:
        return ValuePolicy(self._run, sample)

    def add_scores(self, graph: Graph) -> str:
        coder = self._run.coder
        if coder.n_tilings:
            return add_tile_values(graph, coder, self.weights)
        q = self._present(self._predict_rows(self._run.env.encoding.every_row()))
        return graph.op("Gather", np.maximum(q, np.finfo(float).min), graph.state)  # above what a mask rules out

    @property
    def q(self) -> Any:
        """(states, actions) values, with -inf where an MDP does not allow the action.

        It is the live table, except with features or `double`, where it is computed.
        """
        return self._table()

    @q.setter
    def q(self, values: Any) -> None:
        self._set_table("q", values)

    @property
    def values(self) -> Any:
        """The value of the greedy action in each state."""
        return _read_only(np.take_along_axis(self.q, self.policy[:, None], 1)[:, 0])
