"""A small valid call of each public function and method: by name, a function and a maker of its arguments.

Each function returns plain numbers and arrays, so that two calls can be compared.
"""

import functools
import inspect

import numpy as np
from every_agent import small_dqn
from gymnasium import Env
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import VectorEnv

import fastrl as rl

RNG = np.random.default_rng(0)
S, A, T = 4, 2, 6
# Eighths are exact in every float type.
P = RNG.multinomial(8, np.ones(S) / S, (S, A)) / 8
R, VALUES, FEATURES = (RNG.integers(-8, 8, shape) / 8 for shape in [(S, A), S, (S, 3)])
MDP = rl.MDP.from_arrays(P, R, max_steps=10)
POLICY, PROBS = np.array([0, 1, 1, 0]), np.full((S, A), 0.5)
OBS, NEXT_OBS, ACTIONS = RNG.integers(S, size=T), RNG.integers(S, size=T), RNG.integers(A, size=T)
REWARDS, ROWS = RNG.integers(-8, 8, T) / 8, RNG.integers(-8, 8, (T, 4)) / 8
ENDS, CUTS = np.arange(T) == 2, np.arange(T) == 4
FLAGS = {"terminated": ENDS, "truncated": CUTS}
STEPS = {"obs": OBS, "action": ACTIONS, "reward": REWARDS, "next_obs": NEXT_OBS, "terminated": ENDS}
CALLS = {}


def case(function, read=lambda result: result, name=None, **arguments):
    """`read` turns the result into arrays, and uses whatever was built, since a bad argument may show only then."""
    CALLS[name or function.__qualname__] = function, read, arguments


def method(cls, make, name, read=lambda result: result, **arguments):
    """A method of a new object for each call."""

    def function(**given):
        return getattr(make(), name)(**given)

    function.__signature__ = inspect.signature(functools.partial(getattr(cls, name), None))
    case(function, read, f"{cls.__name__}.{name}", **arguments)


def values(result):
    return result.values


def solved(mdp):
    return rl.solve(mdp, 0.5).values


def trained(agent):
    return agent.learn(60, progress=False).rows, agent.evaluate(2, max_steps=10).rows


def played(env):
    return rl.rollout(env, steps=20, seed=0).reward


case(rl.MDP.from_arrays, solved, P=P, R=R, mask=np.ones((S, A), bool), start_probs=P[0, 0])
PAIRS = {"state": np.arange(S).repeat(A), "action": np.tile(np.arange(A), S)}
case(rl.MDP.from_pairs, solved, **PAIRS, P=P.reshape(-1, S), R=R.ravel())
OUTCOMES = {"next_state": PAIRS["state"][::-1].copy(), "prob": np.ones(S * A), "reward": R.ravel()}
case(rl.MDP.from_transitions, solved, **PAIRS, **OUTCOMES, terminated=R.ravel() > 0)
case(rl.MDP.from_function, solved, outcomes=lambda state, action: [(1, 0, 1.0)], actions=["go"], start=0)
case(rl.MDP.from_gymnasium, solved, env_or_id="FrozenLake-v1")
case(MDP.policy, function_or_dict=dict(enumerate([0, 1, 1, 0])))
case(MDP.chain, lambda chain: chain[1], policy=POLICY)
case(MDP.state_index, label=1)
case(MDP.action_index, label=1)
for solver in (rl.solve, rl.value_iteration):
    case(solver, values, mdp=MDP, gamma=0.5, initial_values=VALUES)
for solver in (rl.policy_iteration, rl.modified_policy_iteration):
    case(solver, values, mdp=MDP, gamma=0.5, initial_values=VALUES, initial_policy=POLICY)
case(rl.backward_induction, values, mdp=MDP, horizon=3, terminal_values=VALUES)
case(rl.solve_average_reward, values, mdp=MDP)
case(rl.evaluate_average_reward, values, mdp=MDP, policy=PROBS)
case(rl.evaluate_policy, values, mdp=MDP, policy=POLICY, gamma=0.5)
case(rl.bellman_backup, mdp=MDP, values=VALUES, gamma=0.5)
case(rl.visitation, mdp=MDP, policy=PROBS, gamma=0.5)
case(rl.stationary_distribution, mdp=MDP, policy=POLICY)
case(rl.policy_gradient, lambda result: result.gradient, mdp=MDP, theta=R, gamma=0.5)

SERIES = {"rewards": REWARDS, "next_values": ROWS[:, 0].copy(), "gamma": 0.5, **FLAGS}
case(rl.discounted_returns, **SERIES)
case(rl.gae, **SERIES, values=ROWS[:, 1].copy(), lam=0.5)
case(rl.lambda_returns, **SERIES, lam=0.5)
case(rl.n_step_returns, **SERIES, n_step=2)
RATES = {"gamma": 0.5, "learning_rate": 0.5}
case(rl.td_update, values=VALUES, **{name: STEPS[name] for name in STEPS if name != "action"}, **RATES)
case(rl.q_learning_update, q=R, **STEPS, **RATES)
case(rl.sarsa_update, q=R, **STEPS, next_action=ACTIONS[::-1].copy(), **RATES)


def sampled(buffer):
    buffer.extend(**STEPS, truncated=CUTS)
    return buffer.sample(8).reward


def filled(kind=rl.ReplayBuffer):
    buffer = kind(20, Box(-1, 1, (4,)), Discrete(A), gamma=0.5, n_step=2, seed=0)
    buffer.extend(**STEPS | {"obs": ROWS, "next_obs": ROWS}, truncated=CUTS)
    return buffer


for kind in (rl.ReplayBuffer, rl.PrioritizedReplayBuffer):
    case(kind, sampled, capacity=20, observation_space=Discrete(S), action_space=Discrete(A), gamma=0.5, seed=0)
    method(kind, functools.partial(filled, kind), "sample", lambda batch: batch.obs, batch_size=3)
method(
    rl.ReplayBuffer,
    filled,
    "add",
    obs=ROWS[0],
    action=1,
    reward=0.5,
    next_obs=ROWS[1],
    terminated=False,
    truncated=False,
)
method(rl.ReplayBuffer, filled, "extend", **STEPS | {"obs": ROWS, "next_obs": ROWS}, truncated=CUTS)
method(rl.ReplayBuffer, filled, "restore", state=filled().state())
method(
    rl.PrioritizedReplayBuffer,
    lambda: filled(rl.PrioritizedReplayBuffer),
    "update_priorities",
    ids=np.arange(3),
    td_errors=REWARDS[:3],
)


def after_forward():
    network = rl.nn.MLP((4, 3, 4), seed=0)
    network.forward(ROWS)
    return network


def stepped(adam):
    adam.step()
    return adam.network.params.size


case(rl.nn.MLP, lambda network: network.params, sizes=(4, 3, 2), seed=0)
method(rl.nn.MLP, after_forward, "forward", x=ROWS)
method(rl.nn.MLP, after_forward, "backward", dloss_dy=ROWS)
case(rl.nn.Adam, stepped, network=rl.nn.MLP((4, 3, 4), seed=0))
for layer in (rl.nn.Conv, rl.nn.GRU):
    case(layer, lambda encoder: rl.nn.EncodedMLP((2, 4, 4), encoder, (2,), seed=0).params)


def reset(state, params, rng):
    state[0] = 0.0


def step(state, action, params, rng):
    return getattr(params, "pay", R[0])[action], False


SIMULATOR = {"reset": reset, "step": step, "state_size": 1, "action_space": Discrete(A), "params": {"pay": R[0]}}
case(rl.Simulator, played, **SIMULATOR, compiled=False)
case(rl.Simulator(**SIMULATOR, compiled=False).with_params, played, pay=R[1])
case(rl.make, played, env_id="CartPole-v1")
case(rl.to_gymnasium, played, env=MDP)
case(rl.make_vec, lambda vector: vector.reset(seed=0)[0], env=MDP, n_envs=3)
case(rl.rollout, lambda steps: steps.reward, env=MDP, policy=PROBS, steps=20, seed=0)
case(rl.envs.maze, played, text="S.\n.G")
case(rl.envs.random_mdp, played, n_states=S, n_actions=A, seed=0)
for problem in (rl.envs.gambler, rl.envs.random_walk, rl.envs.four_by_three, rl.envs.forest):
    case(problem, played)


def started(env):
    env.reset(seed=0)
    return env


method(VectorEnv, lambda: started(rl.make_vec("CartPole-v1", T)), "step", lambda result: result[0], actions=ACTIONS)
method(Env, lambda: started(rl.to_gymnasium("Pendulum-v1")), "step", lambda result: result[0], action=REWARDS[:1])

LEARNING = {"env": MDP, "seed": 0}
for agent in (rl.QLearning, rl.Sarsa, rl.DynaQ, rl.MCControl):
    case(agent, trained, **LEARNING, initial_values=R)
for agent in (rl.MCPrediction, rl.TDPrediction):
    case(agent, trained, **LEARNING, policy=POLICY, behavior=PROBS, features=FEATURES, initial_weights=VALUES[:3])
case(rl.DQN, trained, **LEARNING, hidden=(4,), learning_starts=20, batch_size=4, buffer_size=100)
case(rl.REINFORCE, trained, **LEARNING, theta=R)
case(rl.ActorCritic, trained, **LEARNING, theta=R)
case(rl.PPO, trained, **LEARNING, hidden=(4,), n_envs=2, rollout_steps=10, batch_size=8)
for features in (rl.features.Grid, rl.features.TileCoding):
    case(features, lambda coding: trained(rl.Sarsa("MountainCar-v0", features=coding, seed=0)))
case(rl.features.Aggregation, lambda coding: trained(rl.Sarsa(MDP, features=coding, seed=0)), groups=POLICY)

table, dqn = functools.partial(rl.QLearning, MDP, seed=0), functools.partial(small_dqn, "CartPole-v1", seed=0)
method(rl.QLearning, table, "learn", lambda episodes: episodes.rows, steps=30)
method(rl.QLearning, table, "evaluate", lambda episodes: episodes.rows, episodes=2)
method(rl.QLearning, table, "act", obs=OBS, mask=np.ones((T, A), bool))
method(rl.QLearning, table, "predict", obs=OBS)
method(rl.DQN, dqn, "act", obs=ROWS)
method(rl.DQN, dqn, "q_values", obs=ROWS)
method(rl.DQN, dqn, "store", data=STEPS | {"obs": ROWS, "next_obs": ROWS, "truncated": CUTS})
method(rl.DQN, lambda: dqn(distributional="quantile"), "return_distribution", obs=ROWS)
method(rl.REINFORCE, lambda: rl.REINFORCE(MDP, seed=0), "gradient_estimates", episodes=2, seed=0)
method(rl.REINFORCE, lambda: rl.REINFORCE("CartPole-v1", seed=0), "action_probabilities", obs=ROWS)

case(rl.sweep, lambda results: results[0].episodes.rows, agent_class=rl.Sarsa, env=MDP, seeds=2, steps=20, n_jobs=1)
for schedule in (rl.schedules.linear, rl.schedules.exponential):
    case(schedule, lambda made: made(1), start=1.0, end=0.5, steps=4)
case(rl.schedules.constant, lambda made: made(1), value=0.5)
case(rl.schedules.visits, lambda rate: trained(table(learning_rate=rate)))
case(rl.callbacks.StopAtReturn, lambda stop: table().learn(20, callback=stop).rows, target=0.0)
case(rl.Truth, lambda truth: table().learn(20, callback=truth).rows)
