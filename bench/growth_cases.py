"""Each public call at any size. `CASES[name]` has the size's unit, a tiny and a usual size, and a maker of the call."""

import copy
import functools
import tempfile
from functools import partial
from pathlib import Path

import numba
import numpy as np
from gymnasium.spaces import Box, Discrete
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy import sparse

import fastrl as rl
from fastrl import kernels

CASES = {}
RNG = np.random.default_rng(0)
FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name, "file")


def group(unit, tiny, usual, build, **calls):
    """Each of `calls` is timed on what `build(size)` gives. A dot in a name is written as two underscores."""
    build = functools.lru_cache(3)(build)
    for name, call in calls.items():
        CASES[name.replace("__", ".")] = unit, tiny, usual, lambda size, call=call: partial(call, build(size))


class Model:
    """Seven actions that each drift along a ring and now and then jump, in every form that a constructor takes."""

    def __init__(self, n_states):
        self.n_states = n_states
        self.state, self.action = np.divmod(np.arange(7 * n_states), 7)
        outcomes = [(self.state + self.action - 3) % n_states, self.state, RNG.integers(n_states, size=7 * n_states)]
        rewards = np.cos(self.state / 40) - 0.05 * (self.action - 3) ** 2
        self.columns = (
            *(np.tile(column, 3) for column in (self.state, self.action)),
            np.concatenate(outcomes),
            np.repeat([0.6, 0.37, 0.03], 7 * n_states),
            np.tile(rewards, 3),
        )
        self.mdp = rl.MDP.from_transitions(*self.columns, max_steps=100)
        state, action, next_state, prob, _ = self.columns
        self.P = sparse.csr_array((prob, (7 * state + action, next_state)), (7 * n_states, n_states))
        self.R = rewards.reshape(-1, 7)
        self.best = rl.solve(self.mdp, 0.97)
        self.probs = RNG.dirichlet(np.ones(7), n_states)

    def outcomes(self, state, action):
        return [(0.6, (state + action - 3) % self.n_states, 1.0), (0.4, state, 0.0)]


def saved_and_loaded(item):
    item.save(FILE)
    return rl.load(FILE)


group(
    "states", 10, 5000, Model,
    MDP__from_arrays=lambda m: rl.MDP.from_arrays(m.P, m.R),
    MDP__from_pairs=lambda m: rl.MDP.from_pairs(m.state, m.action, m.P, m.R.ravel()),
    MDP__from_transitions=lambda m: rl.MDP.from_transitions(*m.columns),
    MDP__from_function=lambda m: rl.MDP.from_function(m.outcomes, actions=range(7), start=0),
    MDP__policy=lambda m: m.mdp.policy(lambda state: state % 7),
    MDP__chain=lambda m: m.mdp.chain(m.probs),
    MDP__outcomes=lambda m: m.mdp.outcomes(),
    MDP__save_and_load=lambda m: saved_and_loaded(m.mdp),
    solve=lambda m: rl.solve(m.mdp, 0.97),
    value_iteration=lambda m: rl.value_iteration(m.mdp, 0.97),
    policy_iteration=lambda m: rl.policy_iteration(m.mdp, 0.97),
    modified_policy_iteration=lambda m: rl.modified_policy_iteration(m.mdp, 0.97),
    backward_induction=lambda m: rl.backward_induction(m.mdp, 30),
    solve_average_reward=lambda m: rl.solve_average_reward(m.mdp),
    evaluate_average_reward=lambda m: rl.evaluate_average_reward(m.mdp, m.probs),
    evaluate_policy=lambda m: rl.evaluate_policy(m.mdp, m.probs, 0.97),
    bellman_backup=lambda m: rl.bellman_backup(m.mdp, m.best.values, 0.97),
    visitation=lambda m: rl.visitation(m.mdp, m.probs, 0.97),
    stationary_distribution=lambda m: rl.stationary_distribution(m.mdp, m.probs),
    policy_gradient=lambda m: rl.policy_gradient(m.mdp, m.R, 0.97),
    Solution__table=lambda m: m.best.table(),
    envs__random_mdp=lambda m: rl.envs.random_mdp(m.n_states, 7, seed=0),
    QLearning__first_step=lambda m: rl.QLearning(copy.copy(m.mdp), seed=0).learn(1),
    QLearning__policy=lambda m: rl.QLearning(m.mdp, seed=0).policy,
    QLearning__save_and_load=lambda m: saved_and_loaded(rl.QLearning(m.mdp, seed=0)),
)  # fmt: skip
group(
    "cells", 10, 10_000, lambda cells: "S" + "\n".join(["." * int(cells**0.5)] * int(cells**0.5))[1:-1] + "G",
    envs__maze=lambda text: rl.envs.maze(text, slip=0.1),
)  # fmt: skip


class Steps:
    """Steps in episodes of about 50, with a table to update and buffers to fill."""

    def __init__(self, n):
        self.obs, self.next_obs = RNG.integers(300, size=(2, n))
        self.action, self.ended = RNG.integers(5, size=n), RNG.random(n) < 0.02
        self.reward, self.values = RNG.standard_normal((2, n))
        self.rows, self.q = RNG.standard_normal((n, 11), np.float32), np.zeros((300, 5))
        self.buffer, self.prioritized = (
            kind(200_000, Box(-9, 9, (11,)), Discrete(5), gamma=0.97, seed=0)
            for kind in (rl.ReplayBuffer, rl.PrioritizedReplayBuffer)
        )
        for buffer in (self.buffer, self.prioritized):
            self.extend(buffer)

    def extend(self, buffer):
        buffer.extend(self.rows, self.action, self.reward, self.rows, self.ended, self.ended)

    def replay_by_priority(self):
        batch = self.prioritized.sample(len(self.reward))
        self.prioritized.update_priorities(batch.ids, self.reward)


@numba.njit
def gae_in_njit(rewards, values, terminated):
    return kernels.gae(rewards, values, values, 0.97, 0.9, terminated)


RATES = {"gamma": 0.97, "learning_rate": 0.1}
group(
    "steps", 8, 10_000, Steps,
    discounted_returns=lambda s: rl.discounted_returns(s.reward, 0.97, terminated=s.ended),
    gae=lambda s: rl.gae(s.reward, s.values, s.values, 0.97, 0.9, terminated=s.ended),
    kernels__gae=lambda s: gae_in_njit(s.reward, s.values, s.ended),
    lambda_returns=lambda s: rl.lambda_returns(s.reward, s.values, 0.97, 0.9, terminated=s.ended),
    n_step_returns=lambda s: rl.n_step_returns(s.reward, s.values, 0.97, 5, terminated=s.ended),
    td_update=lambda s: rl.td_update(s.q.ravel(), s.obs, s.reward, s.next_obs, s.ended, **RATES),
    q_learning_update=lambda s: rl.q_learning_update(s.q, s.obs, s.action, s.reward, s.next_obs, s.ended, **RATES),
    sarsa_update=lambda s: rl.sarsa_update(s.q, s.obs, s.action, s.reward, s.next_obs, s.action, s.ended, **RATES),
    ReplayBuffer__extend=lambda s: s.extend(s.buffer),
    ReplayBuffer__sample=lambda s: s.buffer.sample(len(s.reward)),
    PrioritizedReplayBuffer__sample_and_update=Steps.replay_by_priority,
)  # fmt: skip

TAXI = rl.make("Taxi-v4")
UNIFORM = np.full((500, 6), 1 / 6)


def learning(agent_class, *arguments, **options):
    return lambda steps: agent_class(*arguments, **options, seed=0).learn(steps, progress=False)


group(
    "steps", 10, 100_000, int,
    rollout=lambda steps: rl.rollout("Acrobot-v1", steps=steps, seed=0),
    **{f"{kind.__name__}.learn": learning(kind, TAXI) for kind in (rl.QLearning, rl.Sarsa, rl.DynaQ, rl.MCControl)},
    **{f"{kind.__name__}.learn": learning(kind, TAXI, UNIFORM) for kind in (rl.MCPrediction, rl.TDPrediction)},
)  # fmt: skip
DEEP = (rl.DQN, rl.REINFORCE, rl.ActorCritic, rl.PPO)
group("steps", 10, 5000, int, **{f"{kind.__name__}.learn": learning(kind, "Acrobot-v1") for kind in DEEP})


def stepping(n_envs):
    vector = rl.make_vec("Acrobot-v1", n_envs)
    vector.reset(seed=0)
    return partial(vector.step, RNG.integers(3, size=n_envs))


group("copies", 1, 100, stepping, make_vec__step=lambda step: step())

TABLE, DQN, PPO = rl.QLearning(TAXI, seed=0), rl.DQN("Acrobot-v1", seed=0), rl.PPO("Acrobot-v1", seed=0)
NETWORK = rl.nn.MLP((6, 90, 50, 6), seed=0)
group(
    "rows", 1, 300, lambda rows: (RNG.integers(500, size=rows), RNG.uniform(-1, 1, (rows, 6)).astype(np.float32)),
    QLearning__act=lambda obs: TABLE.act(obs[0]),
    DQN__act=lambda obs: DQN.act(obs[1]),
    PPO__act=lambda obs: PPO.act(obs[1]),
    MLP__forward_and_backward=lambda obs: NETWORK.backward(NETWORK.forward(obs[1])),
)  # fmt: skip
group(
    "episodes", 1, 20, int,
    QLearning__evaluate=lambda episodes: TABLE.evaluate(episodes, seed=0),
    DQN__evaluate=lambda episodes: DQN.evaluate(episodes, seed=0),
)  # fmt: skip


def trained_dqn(n_weights):
    agent = rl.DQN("Acrobot-v1", hidden=(int(n_weights**0.5),) * 2, learning_starts=100, buffer_size=1000, seed=0)
    agent.learn(110)
    return agent


group(
    "weights", 10, 20_000, trained_dqn,
    DQN__save_and_load=saved_and_loaded,
    DQN__export_onnx=lambda agent: agent.export_onnx(FILE),
    DQN__deepcopy=copy.deepcopy,
)  # fmt: skip


def swept(seeds):
    return rl.sweep(rl.Sarsa, "CliffWalking-v1", seeds=seeds, episodes=300, n_jobs=1, progress=False)


def drawn(draw):
    """A call that draws its argument on new axes, and renders the picture."""

    def call(argument):
        figure = Figure()
        draw(argument, figure.subplots())
        FigureCanvasAgg(figure).draw()

    return call


group("seeds", 2, 30, int, sweep=swept)
group(
    "seeds", 2, 30, swept,
    Results__to_frame=lambda results: results.to_frame(episodes=True),
    Results__summary=lambda results: results.summary(),
    Results__curves=lambda results: results.curves(),
    Results__curves_iqm=lambda results: results.curves(statistic="iqm"),
)  # fmt: skip
group(
    "points", 10, 10_000, lambda points: RNG.standard_normal((int(points**0.5),) * 2),
    plot__learning_curve=drawn(lambda y, ax: rl.plot.learning_curve(np.arange(y.size), y.ravel(), ax=ax)),
    plot__grid=drawn(lambda y, ax: rl.plot.grid(y, (y > 0).astype(int), moves=["up", "left"], ax=ax)),
    plot__policy_map=drawn(lambda y, ax: rl.plot.policy_map(y, range(len(y)), range(len(y)), ax=ax)),
    plot__return_distributions=drawn(lambda y, ax: rl.plot.return_distributions(y.ravel(), ax=ax)),
)  # fmt: skip
