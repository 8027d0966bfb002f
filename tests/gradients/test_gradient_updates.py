"""Each agent's update against its textbook box, replayed in float64 on the steps that the agent took."""

import numpy as np
import pytest
from gradient_tools import Recorder, columns, finite_differences, log_softmax, tanh_network
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import fastrl as rl

GAMMA, TEMPERATURE = 0.9, 0.8
FEATURES = np.random.default_rng(0).normal(size=(4, 3, 2))
KINDS = ["table", "features", "network", "gaussian"]


class Twin:
    """An agent of one kind with random parameters, and its policy and values as plain functions of parameters."""

    def __init__(self, agent_class, kind, length, **options):
        self.kind, self.log, spaces = kind, [], {}
        if kind == "features":
            options["features"] = FEATURES
        elif kind != "table":
            options |= {"hidden": (3,), "activation": "tanh"}
            spaces["observation_space"] = Box(-1, 1, (2,))
            spaces["action_space"] = Box(-np.inf, np.inf, (2,), np.float64) if kind == "gaussian" else None
        self.agent = agent_class(
            lambda: Recorder(length, self.log, **spaces), temperature=TEMPERATURE, seed=0, **{"gamma": GAMMA} | options
        )
        rng = np.random.default_rng(1)
        for function in (self.agent.network, self.agent.critic):
            function.params[:] = rng.normal(0, 0.5, function.params.size)
        self.theta, self.w = self.agent.network.params.astype(float), self.agent.critic.params.astype(float)

    def values(self, w, obs):
        return w[obs] if self.kind in ("table", "features") else tanh_network((2, 3, 1), w, obs)[..., 0]

    def log_probs_and_entropies(self, theta, obs, action):
        if self.kind == "gaussian":
            mean, log_std = np.split(tanh_network((2, 3, 4), theta, obs), 2, axis=-1)
            log_std = log_std / 8
            scores = (action - mean) / (TEMPERATURE * np.exp(log_std))
            return -(scores**2 / 2 + log_std).sum(axis=-1), log_std.sum(axis=-1)
        if self.kind == "network":
            preferences = tanh_network((2, 3, 3), theta, obs)
        else:
            preferences = (FEATURES @ theta if self.kind == "features" else theta.reshape(4, 3))[obs]
        logs = log_softmax(preferences / TEMPERATURE)
        return np.take_along_axis(logs, action[..., None], -1)[..., 0], -(np.exp(logs) * logs).sum(axis=-1)

    def assert_moved_to(self, theta, w):
        for ours, expected, start in [(self.agent.network, theta, self.theta), (self.agent.critic, w, self.w)]:
            assert_allclose(ours.params, expected, atol=1e-3 * np.abs(expected - start).max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("length", "gamma", "estimator", "batch_size"),
    [(7, 0.9, "unbiased", None), (7, 0.9, "unbiased", 14), (1100, 0.999, "practical", None)],
)
def test_reinforce(kind, length, gamma, estimator, batch_size):
    rate = 0.1 / length
    options = {"gamma": gamma, "estimator": estimator, "batch_size": batch_size, "ent_coef": 0.3, "optimizer": "sgd"}
    options |= {"episodes_per_update": 2, "learning_rate": rate, "critic_learning_rate": rate}
    twin = Twin(rl.REINFORCE, kind, length, **options)
    twin.agent.learn(episodes=2)

    obs, action, reward, *_ = columns(twin.log)
    powers = gamma ** np.arange(length)
    returns = ((reward.reshape(2, length) * powers)[:, ::-1].cumsum(axis=1)[:, ::-1] / powers).ravel()
    weights = np.tile(powers, 2) if estimator == "unbiased" else 1

    def objective(theta):
        log_probs, entropies = twin.log_probs_and_entropies(theta, obs, action)
        return np.sum(weights * ((returns - twin.values(twin.w, obs)) * log_probs + 0.3 * entropies)) / 2

    def error(w):
        return np.sum((twin.values(w, obs) - returns) ** 2 / 2) / 2

    theta = twin.theta + rate * finite_differences(objective, twin.theta)
    twin.assert_moved_to(theta, twin.w - rate * finite_differences(error, twin.w))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("gamma", "lam", "estimator"), [(0.9, 0, "practical"), (0.9, 0.7, "unbiased"), (None, 0.7, "practical")]
)
def test_actor_critic(kind, gamma, lam, estimator):
    rates = {"learning_rate": 0.02, "critic_learning_rate": 0.05, "reward_learning_rate": 0.1}
    length = 5 if gamma else 100
    twin = Twin(rl.ActorCritic, kind, length, gamma=gamma, lam=lam, estimator=estimator, optimizer="sgd", **rates)
    twin.agent.learn(17)

    theta, w, discount, average = twin.theta, twin.w, gamma or 1, 0
    for t, (obs, action, reward, next_obs, terminated, _) in enumerate(twin.log):
        if t % length == 0:
            actor_trace = critic_trace = 0
        error = reward - average + discount * (not terminated) * twin.values(w, next_obs) - twin.values(w, obs)
        average += 0.1 * error if gamma is None else 0
        score = finite_differences(lambda x, s=obs, a=action: twin.log_probs_and_entropies(x, s, a)[0], theta)
        actor_trace = discount * lam * actor_trace + score * (gamma ** (t % length) if estimator == "unbiased" else 1)
        critic_trace = discount * lam * critic_trace + finite_differences(lambda x, s=obs: twin.values(x, s), w)
        theta, w = theta + 0.02 * error * actor_trace, w + 0.05 * error * critic_trace
    twin.assert_moved_to(theta, w)
    if gamma is None:
        assert twin.agent.average_reward == pytest.approx(average, abs=1e-5)


def adam(loss, x, rate, steps, max_norm, table):
    beta1 = 0 if table else 0.9
    mean = square = 0
    for t in range(1, steps + 1):
        gradient = finite_differences(loss, x)
        gradient *= min(max_norm / np.linalg.norm(gradient), 1)
        mean, square = beta1 * mean + (1 - beta1) * gradient, 0.999 * square + 0.001 * gradient**2
        x = x - rate * mean / (1 - beta1**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    return x


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("normalize_advantage", [False, True])
def test_ppo(kind, normalize_advantage):
    """Each environment's rollout holds a termination, a truncation, and an episode that is still under way."""
    options = {"n_envs": 3, "rollout_steps": 13, "batch_size": 39, "n_epochs": 5, "lam": 0.7, "ent_coef": 0.1}
    options |= {"learning_rate": 0.05, "clip_range": 0.1, "max_grad_norm": 0.2, "normalize": False}
    twin = Twin(rl.PPO, kind, 5, normalize_advantage=normalize_advantage, **options)
    twin.agent.learn(39)

    obs, action, reward, next_obs, terminated, truncated = columns(twin.log)
    values = twin.values(twin.w, obs)
    advantages = reward + GAMMA * ~terminated * twin.values(twin.w, next_obs) - values
    for t in reversed(range(39 - 3)):
        advantages[t] += GAMMA * 0.7 * advantages[t + 3] * (not terminated[t] and not truncated[t])
    returns = advantages + values
    if normalize_advantage:
        advantages = (advantages - advantages.mean()) / advantages.std()

    def ratios(theta):
        return np.exp(twin.log_probs_and_entropies(theta, obs, action)[0] - old_log_probs)

    def loss(theta):
        surrogate = np.minimum(ratios(theta) * advantages, ratios(theta).clip(0.9, 1.1) * advantages)
        return -np.mean(surrogate + 0.1 * twin.log_probs_and_entropies(theta, obs, action)[1])

    old_log_probs = twin.log_probs_and_entropies(twin.theta, obs, action)[0]
    theta = adam(loss, twin.theta, 0.05, 5, 0.2, kind == "table")
    assert np.abs(ratios(theta) - 1).max() > 0.1, "the clipping was not exercised"
    table = kind in ("table", "features")
    w = adam(lambda w: np.mean((twin.values(w, obs) - returns) ** 2) / 2, twin.w, 0.05, 5, 0.2, table)
    twin.assert_moved_to(theta, w)


def test_adam_takes_no_long_step_in_a_state_that_is_seldom_seen():
    mdp = rl.MDP.from_arrays(np.eye(3)[[[2, 2]] * 3], [[1, 2]] * 3, terminal=[2], start_probs=[0.9999, 0.0001, 0])
    agent = rl.REINFORCE(mdp, baseline=False, learning_rate=0.01, seed=0)
    while not agent.theta[1].any():
        agent.learn(20)
    agent.learn(20)
    assert_allclose(np.abs(agent.theta[1]), 0.01, rtol=1e-3)


@pytest.mark.parametrize("lam", [0, 0.5])
@pytest.mark.parametrize("n_actions", [6, 16, 37])
def test_a_table_whose_rows_straddle_blocks(n_actions, lam):
    """The episodes are long enough for traces to fade out, and only some rows are modest enough for the quick draw."""
    log, spaces = [], {"observation_space": Discrete(37), "action_space": Discrete(n_actions)}
    theta = np.random.default_rng(0).normal(np.linspace(-20, 30, 37)[:, None], size=(37, n_actions))
    options = {"gamma": GAMMA, "lam": lam, "optimizer": "sgd", "learning_rate": 0.1, "critic_learning_rate": 0.2}
    agent = rl.ActorCritic(lambda: Recorder(100, log, **spaces), theta=theta, seed=0, **options)
    agent.learn(300)

    values, actor_trace, critic_trace = np.zeros(37), np.zeros(theta.shape), np.zeros(37)
    for obs, action, reward, next_obs, terminated, truncated in log:
        error = reward + GAMMA * (not terminated) * values[next_obs] - values[obs]
        actor_trace[obs] += (np.arange(n_actions) == action) - np.exp(log_softmax(theta[obs]))
        critic_trace[obs] += 1
        theta, values = theta + 0.1 * error * actor_trace, values + 0.2 * error * critic_trace
        keep = 0 if terminated or truncated else GAMMA * lam
        actor_trace, critic_trace = keep * actor_trace, keep * critic_trace
    assert_allclose(agent.theta, theta, atol=1e-4)
    assert_allclose(agent.critic.params, values, atol=1e-4)
