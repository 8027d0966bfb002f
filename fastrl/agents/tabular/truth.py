"""The true errors of an agent as it learns, from the exact solution of its MDP."""

from typing import Any

import numpy as np

from ... import _checks
from ..._jit import Vector
from ...mdp import MDP
from ...planning import evaluate_policy, solve, visitation
from .agents import Prediction


class Truth:
    """A callback for `learn` that records how far one agent is from the exact answer. It never changes the run.

    `mdp` is needed only if the agent learns in something else, such as the Gymnasium environment that it models.
    It runs once in `every` steps, by default `learn`'s `callback_every`, and each result has an entry for each call.
    """

    def __init__(self, mdp: MDP | None = None, *, every: int | None = None) -> None:
        if every is not None:
            self.every = _checks.count("every", every)
        if mdp is not None and not isinstance(mdp, MDP):
            raise TypeError(f"Truth takes an MDP or nothing, not {mdp!r}: pass rl.Truth() as the callback")
        self._mdp = mdp
        self._agent: Any = None
        self._exact: Any = None
        self._rows: list[tuple[float, float, float, float]] = []

    def __call__(self, agent: Any) -> None:
        mdp = agent.env if self._mdp is None else self._mdp
        if not isinstance(mdp, MDP):
            raise TypeError("the truth needs a model: use rl.Truth(rl.MDP.from_gymnasium(env))")
        predicts = isinstance(agent, Prediction)
        if self._agent is None:
            env = agent._run.env
            if (env.encoding.n_states, env.n_actions) != (mdp.n_states, mdp.n_actions):
                raise ValueError(f"{mdp!r} does not model {env.encoding.space} with actions of {env.action_space}")
            self._exact = evaluate_policy(mdp, agent.policy, agent.gamma) if predicts else solve(mdp, agent.gamma)
            self._agent = agent
        if agent is not self._agent:
            raise ValueError("this Truth follows another agent: make one for each")
        loss = np.nan if predicts else self._loss(mdp, agent.policy, agent.gamma)
        errors = (getattr(agent, "values", np.nan) - self._exact.values)[~mdp.terminal]
        self._rows.append((agent.steps, agent._run.episodes, np.sqrt(np.mean(errors**2)), loss))

    def _loss(self, mdp: MDP, policy: Any, gamma: float) -> float:
        if gamma == 1:  # a loop that is never reached must not count
            try:
                visits = visitation(mdp, policy, gamma)
            except ValueError:
                return self._endless_loss(mdp, policy)
            return float(mdp.start_probs @ self._exact.values - visits @ mdp.chain(policy)[1])
        return float(mdp.start_probs @ (self._exact.values - evaluate_policy(mdp, policy, gamma).values))

    def _endless_loss(self, mdp: MDP, policy: Any) -> float:
        """The loss of a policy that may never end an episode: finite only if its loops pay nothing."""
        try:
            return float(mdp.start_probs @ (self._exact.values - evaluate_policy(mdp, policy, 1.0).values))
        except ValueError:
            return np.inf

    def _column(self, number: int) -> Vector:
        return np.array([row[number] for row in self._rows])

    @property
    def steps(self) -> Any:
        return self._column(0).astype(np.int64)

    @property
    def episodes(self) -> Any:
        return self._column(1).astype(np.int64)

    @property
    def value_error(self) -> Vector:
        """The root mean square error of `agent.values` over the states that are not terminal.

        It is against the policy's values in prediction, and the optimal ones in control. NaN if the agent has none.
        """
        return self._column(2)

    @property
    def policy_loss(self) -> Vector:
        """How much less `agent.policy` earns from the start than the optimum does. NaN in prediction."""
        return self._column(3)
