"""What the three agents promise alike, and the edges of each."""

import copy

import gymnasium
import numpy as np
import pytest
from gradient_tools import Aim, Recorder, columns, log_softmax, masked_mdp
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl

each_agent = pytest.mark.parametrize("agent_class", [rl.REINFORCE, rl.ActorCritic, rl.PPO])
FALLING = rl.schedules.linear(0.01, 0.001, steps=900)
SHORT_ROLLOUTS = {"n_envs": 3, "rollout_steps": 20, "batch_size": 25, "n_epochs": 2}

SHARED_OPTIONS = [
    (masked_mdp(), {}),
    (masked_mdp(), {"features": np.random.default_rng(0).normal(size=(5, 3, 4)), "temperature": 0.5}),
    (masked_mdp(), {"hidden": (9,), "activation": "tanh", "learning_rate": FALLING}),
    ("CartPole-v1", {"hidden": (20, 7)}),
    ("CartPole-v1", {"hidden": (), "critic_learning_rate": FALLING}),
    ("Pendulum-v1", {"hidden": (20,)}),
]
OPTIONS = [
    *[(cls, env, options) for cls in (rl.REINFORCE, rl.ActorCritic) for env, options in SHARED_OPTIONS],
    *[(rl.PPO, env, SHORT_ROLLOUTS | options) for env, options in SHARED_OPTIONS],
    (rl.REINFORCE, "CartPole-v1", {"baseline": False, "episodes_per_update": 3, "ent_coef": 0.1}),
    (rl.REINFORCE, "CartPole-v1", {"batch_size": 16, "episodes_per_update": 2, "estimator": "unbiased"}),
    (rl.REINFORCE, masked_mdp(), {"batch_size": 3, "optimizer": "sgd"}),
    (rl.REINFORCE, masked_mdp(ends=False, max_steps=700), {"optimizer": "sgd"}),
    (rl.ActorCritic, "CartPole-v1", {"lam": 0, "optimizer": "sgd", "estimator": "unbiased"}),
    (rl.ActorCritic, masked_mdp(ends=False), {"gamma": None, "optimizer": "adam"}),
    (rl.PPO, "CartPole-v1", SHORT_ROLLOUTS | {"normalize": False, "normalize_advantage": False, "ent_coef": 0.1}),
    (rl.PPO, "CartPole-v1", SHORT_ROLLOUTS | {"normalize": "obs", "n_envs": 1, "clip_range": FALLING}),
    (rl.PPO, "Pendulum-v1", SHORT_ROLLOUTS | {"normalize": "reward", "max_grad_norm": None}),
]


@pytest.mark.parametrize(("agent_class", "env", "options"), OPTIONS)
def test_learning_in_parts_equals_learning_at_once(agent_class, env, options, tmp_path):
    whole, parts = (agent_class(env, seed=3, **options) for _ in range(2))
    start = whole.theta.copy()
    whole.learn(1500)
    for steps in (1, 59, 541, 176):
        parts.learn(steps)
        parts.evaluate(1, max_steps=5)
        parts.save(tmp_path / "agent.npz")
        parts = copy.deepcopy(parts) if steps == 541 else rl.load(tmp_path / "agent.npz")
    parts.learn(723)
    assert not np.array_equal(whole.theta, start)
    assert_array_equal(parts.theta, whole.theta)
    assert_array_equal(parts.episodes.returns, whole.episodes.returns)


@each_agent
def test_probabilities_follow_preferences_temperature_and_masks(agent_class):
    mdp, theta = masked_mdp(), np.random.default_rng(0).normal(size=(5, 3))
    agent = agent_class(mdp, theta=theta, temperature=2, seed=0)
    expected = rl.policy_gradient(mdp, theta, 0.9, temperature=2).policy
    assert_allclose(agent.policy[:4], expected[:4], atol=1e-6)
    assert_allclose(agent.action_probabilities([0, 2]), expected[[0, 2]], atol=1e-6)
    assert agent.act(np.arange(4)).tolist() == expected[:4].argmax(axis=1).tolist()
    assert_allclose(np.bincount(agent.act([0] * 20_000, sample=True)) / 20_000, expected[0], atol=0.015)
    given = agent.action_probabilities(1, mask=[0, 1, 1])
    assert_allclose(given, [0, *np.exp(log_softmax(theta[1, 1:] / 2))], atol=1e-6)


@each_agent
@pytest.mark.parametrize("temperature", [1, 1e-6])
def test_huge_preferences_beside_masks(agent_class, temperature):
    theta = np.tile([-3e38, 3e38, 0], (5, 1))
    options = {} if agent_class is rl.ActorCritic else {"ent_coef": 0.1}
    agent = agent_class(masked_mdp(), theta=theta, temperature=temperature, seed=0, **options)
    agent.learn(5000)
    assert_array_equal(agent.policy[:4], np.eye(3)[[2, 1, 1, 1]])
    assert_array_equal(agent.theta, theta.astype(np.float32))


@each_agent
def test_defaults_come_close_to_the_optimum_of_a_small_model(agent_class):
    mdp = masked_mdp()
    agent = agent_class(mdp, gamma=0.9, seed=0)
    first, best = (rl.evaluate_policy(mdp, policy, 0.9).values for policy in (agent.policy, rl.solve(mdp, 0.9).policy))
    agent.learn(200_000)
    learned = rl.evaluate_policy(mdp, agent.policy, 0.9).values
    assert mdp.start_probs @ (best - learned) < 0.15 * mdp.start_probs @ (best - first)


def test_actor_critic_learns_a_task_that_never_ends():
    mdp = rl.envs.access_control()
    agent = rl.ActorCritic(mdp, gamma=None, seed=0)
    agent.learn(1_000_000)
    gain = rl.evaluate_average_reward(mdp, agent.policy).gain
    assert gain > 2.65  # the best is 2.748, and accepting everyone earns 2.18
    assert agent.average_reward == pytest.approx(gain, abs=0.6)
    with pytest.raises(ValueError, match="has terminated"):
        rl.ActorCritic(masked_mdp(), gamma=None, seed=0).learn(1000)


@pytest.mark.parametrize(
    ("agent_class", "options", "value"),
    [
        (rl.ActorCritic, {}, 10),
        (rl.PPO, SHORT_ROLLOUTS | {"normalize": False, "learning_rate": 0.01}, 10),
        (rl.REINFORCE, {}, 1.9),
    ],
)
def test_who_bootstraps_through_a_time_limit(agent_class, options, value):
    agent = agent_class(rl.MDP.from_arrays([[[1]]], [1], max_steps=2), gamma=0.9, seed=0, **options)
    agent.learn(50_000)
    assert agent.critic.params[0] == pytest.approx(value, abs=0.1)


@each_agent
def test_continuous_actions_stay_within_their_bounds(agent_class):
    log, space = [], Box(np.float32([[-0.1, 3], [0, -np.inf]]), np.float32([[0.1, 3.3], [np.inf, -2]]))
    agent = agent_class(lambda: Recorder(10, log, action_space=space), temperature=3, seed=0)
    assert_allclose(agent.action_std(0), [[0.3, 0.45], [3, 3]], rtol=1e-5)
    agent.learn(300)
    for actions in (columns(log)[1], agent.act([0] * 300, sample=True)):
        assert all(map(space.contains, actions))
        assert actions[:, 0, 0].min() == space.low[0, 0] and actions[:, 0, 1].max() == space.high[0, 1]
    assert space.contains(agent.act(0))
    for log_std, bounded, unbounded in [(50, 0.5, 3), (-50, -3, -3)]:
        agent.theta[:, 4:] = log_std
        assert_allclose(agent.action_std(0), [[0.3, 0.45], [3, 3]] * np.exp([[bounded], [unbounded]]), rtol=1e-5)


@each_agent
def test_a_gaussian_policy_finds_its_target_and_stays_there(agent_class):
    agent, obs = agent_class(Aim, seed=0), np.linspace(-1, 1, 9)[:, None]
    agent.learn(40_000)
    assert np.abs(agent.act(obs) - (3 + obs)).mean() < 0.25
    assert agent.action_std(obs).max() < 0.5


@each_agent
def test_offsets_of_discrete_spaces(agent_class):
    log = []
    agent = agent_class(lambda: Recorder(10, log, action_space=Discrete(3, start=-1)), seed=0)
    agent.learn(100)
    assert set(columns(log)[1]) == set(agent.act([0] * 100, sample=True)) == {-1, 0, 1}


@pytest.mark.parametrize(
    "options",
    [{"rollout_steps": 1}, {"rollout_steps": 8, "batch_size": 1}, {"rollout_steps": 9, "batch_size": 8}],
    ids=str,
)
@pytest.mark.parametrize("env", ["CartPole-v1", rl.MDP.from_arrays([[[1], [1]]], [0])], ids=["pole", "no rewards"])
def test_normalising_one_sample_or_equal_advantages(env, options):
    agent = rl.PPO(env, hidden=(8,), n_envs=1, normalize=True, seed=0, **options)
    agent.learn(200)
    assert np.isfinite(agent.theta).all() and np.isfinite(agent.critic.params).all()


def test_normalising_undoes_the_units_of_observations_and_rewards():
    def trained(unit):
        def make():
            env = Recorder(7, [], observation_space=Box(5 * unit, 7 * unit, (2,)))
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward * unit)

        agent = rl.PPO(make, hidden=(8,), seed=0, **SHORT_ROLLOUTS)
        agent.theta[-27:] = agent.critic.params[-9:] = 0  # so that the first rollout cannot depend on the unit
        agent.learn(300)
        return agent

    small, large = trained(1 / 64), trained(1024)
    obs = np.random.default_rng(0).uniform(5, 7, (20, 2))
    before = small.action_probabilities(obs / 64)
    assert np.ptp(before, axis=0).max() > 0.002
    assert_allclose(large.action_probabilities(obs * 1024), before, atol=1e-5)
    small.act(obs * 100)
    small.evaluate(3)
    assert_array_equal(small.action_probabilities(obs / 64), before)


def test_ppo_on_a_lone_instance():
    assert rl.PPO(Recorder(5, [])).n_envs == 1
    with pytest.raises(ValueError, match="give an id, or a function"):
        rl.PPO(Recorder(5, []), n_envs=2)


@each_agent
def test_divergence_is_reported(agent_class):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        agent_class("CartPole-v1", activation="relu", learning_rate=1e30, seed=0).learn(10_000)


@each_agent
def test_diverging_values_are_reported(agent_class):
    with pytest.raises(FloatingPointError, match="learning_rate"):
        agent_class("CartPole-v1", activation="relu", critic_learning_rate=1e30, seed=0).learn(10_000)


@each_agent
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"gamma": 1.1}, ValueError, "gamma"),
        ({"hidden": 64}, TypeError, "hidden"),
        ({"hidden": (0,)}, ValueError, "size"),
        ({"activation": "gelu"}, ValueError, "activation"),
        ({"theta": np.zeros(3)}, ValueError, r"theta must have shape \(5, 3\)"),
        ({"theta": np.full((5, 3), 1e39)}, ValueError, "infinite in float32"),
        ({"features": np.zeros((5, 2, 1))}, ValueError, "features must have shape"),
        ({"features": np.zeros((5, 3, 1)), "hidden": (8,)}, ValueError, "no hidden layers"),
        ({"temperature": 0}, ValueError, "temperature"),
        ({"learning_rate": -1}, ValueError, "learning_rate"),
        ({"critic_learning_rate": lambda step: 1}, TypeError, "critic_learning_rate"),
    ],
)
def test_bad_policies(agent_class, options, error, message):
    with pytest.raises(error, match=message):
        agent_class(masked_mdp(), **options)


@pytest.mark.parametrize(
    ("agent_class", "name", "value"),
    [
        (rl.REINFORCE, "estimator", "biased"),
        (rl.REINFORCE, "optimizer", "rmsprop"),
        (rl.REINFORCE, "episodes_per_update", 0),
        (rl.REINFORCE, "batch_size", 0),
        (rl.REINFORCE, "ent_coef", np.nan),
        (rl.ActorCritic, "lam", 2),
        (rl.ActorCritic, "reward_learning_rate", 2),
        (rl.PPO, "n_envs", 0),
        (rl.PPO, "rollout_steps", 2.5),
        (rl.PPO, "n_epochs", 0),
        (rl.PPO, "clip_range", -0.1),
        (rl.PPO, "normalize", "yes"),
        (rl.PPO, "max_grad_norm", 0),
    ],
)
def test_bad_options_are_named(agent_class, name, value):
    with pytest.raises(ValueError, match=name):
        agent_class(masked_mdp(), **{name: value})


def test_a_rollout_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="limit"):
        rl.PPO(masked_mdp(), rollout_steps=10**12)


@pytest.mark.parametrize("n_actions", [16, 17, 70])
def test_drawing_among_many_actions(n_actions):
    rng = np.random.default_rng(0)
    theta, mask = rng.normal(size=(4, n_actions)), rng.random(n_actions) < 0.7
    agent = rl.ActorCritic(Recorder(5, [], action_space=Discrete(n_actions)), theta=theta, seed=0)
    expected = np.exp(log_softmax(np.where(mask, theta[1], -np.inf)))
    assert_allclose(agent.action_probabilities(1, mask=mask), expected, atol=1e-6)
    shares = np.bincount(agent.act([1] * 50_000, sample=True, mask=mask), minlength=n_actions) / 50_000
    assert np.all(np.abs(shares - expected) <= 5 * np.sqrt(expected / 50_000))


@each_agent
@pytest.mark.parametrize("hidden", [(), (8,)])
def test_defaults_learn_alike_in_any_unit_of_reward(agent_class, hidden):
    def policy(unit):
        rng = np.random.default_rng(0)
        mdp = rl.MDP.from_arrays(rng.dirichlet(np.ones(4), (4, 3)), unit * rng.normal(size=(4, 3)), max_steps=20)
        agent = agent_class(mdp, hidden=hidden, seed=0)
        agent.learn(4096)
        return agent.policy

    assert np.abs(policy(1) - 1 / 3).max() > 0.01
    assert_allclose(policy(2**-20), policy(2**20), atol=1e-5)


@pytest.mark.parametrize(
    ("agent_class", "steps"), [(rl.REINFORCE, 400_000), (rl.ActorCritic, 50_000), (rl.PPO, 150_000)]
)
def test_defaults_find_their_way_past_the_cliff(agent_class, steps):
    agent = agent_class("CliffWalking-v1", seed=0)
    agent.learn(steps)
    assert agent.evaluate(20, max_steps=200).returns.mean() > -25


def test_ppo_finds_the_goal_before_it_learns_to_save_force():
    for seed in range(4):
        agent = rl.PPO("MountainCarContinuous-v0", seed=seed)
        agent.learn(80_000)
        assert agent.episodes.returns[-10:].mean() > 50
