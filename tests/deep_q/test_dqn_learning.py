"""What DQN learns, against exact answers."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fastrl as rl
from fastrl.schedules import exponential

MAZE = rl.envs.maze("S.#G\n#.#.\n#...\n..##", slip=0.2)
GAMMA = 0.9
SMALL = {"gamma": GAMMA, "hidden": (32,), "batch_size": 32, "train_freq": 1, "target_update_interval": 100}
EVERY_OPTION = {
    "double": True, "dueling": True, "prioritized": True, "n_step": 2, "tau": 0.5, "train_freq": 4, "gradient_steps": 2,
    "max_grad_norm": 5.0, "frame_stack": 2, "encoder": rl.nn.GRU(16),
}  # fmt: skip
HEADS = [None, "categorical", "quantile"]


def shortfall(mdp, policy, gamma=GAMMA):
    """The most that the policy loses from any state."""
    return (rl.solve(mdp, gamma).values - rl.evaluate_policy(mdp, policy, gamma).values).max()


@pytest.mark.parametrize("head", HEADS)
def test_each_head_solves_a_slippery_maze_with_every_option(head):
    options = SMALL | EVERY_OPTION | ({"optimism": 0.5, "n_atoms": 16} if head else {})
    agent = rl.DQN(MAZE, distributional=head, learning_rate=exponential(3e-3, 3e-4, steps=20_000), seed=0, **options)
    agent.learn(20_000, progress=False)
    assert shortfall(MAZE, agent.policy) < 1e-5


@pytest.mark.parametrize("source", ["rollout", "buffer"])
def test_offline_learning_from_random_steps_is_optimal(source):
    data = steps = rl.rollout(MAZE, steps=20_000, seed=0)
    if source == "buffer":
        env = rl.to_gymnasium(MAZE)
        data = rl.ReplayBuffer(len(steps), env.observation_space, env.action_space, gamma=0.5)
        data.extend(steps.obs, steps.action, steps.reward, steps.next_obs, steps.terminated, steps.truncated)
    agent = rl.DQN(MAZE, learning_rate=exponential(3e-3, 1e-4, steps=10_000), seed=0, **SMALL)
    agent.store(data)
    agent.learn_offline(10_000, progress=False)
    assert (agent.steps, agent.updates) == (0, 10_000)
    assert shortfall(MAZE, agent.policy) < 1e-5
    assert agent.q[0] == pytest.approx(rl.solve(MAZE, GAMMA).q[0], abs=0.15)


def test_stored_steps_keep_their_episodes_apart():
    """A buffer has no flag for truncation, and yet no sum of rewards or stack of frames may cross one."""
    env = rl.to_gymnasium(MAZE)
    source = rl.ReplayBuffer(10, env.observation_space, env.action_space, gamma=1)
    source.extend([0, 1, 5], [0, 0, 0], [1, 2, 100], [1, 2, 6], [False] * 3, [False, True, False])
    agent = rl.DQN(MAZE, gamma=0.5, n_step=3, frame_stack=2, seed=0)
    agent.store(source)
    batch = agent._run.learner.memory.buffer.sample(100)
    seen = set(zip(map(tuple, batch.obs[..., 0].tolist()), batch.reward, batch.discount, strict=True))
    assert seen == {((0, 0), 2, 0.25), ((0, 1), 2, 0.5), ((5, 5), 100, 0.5)}


@pytest.mark.parametrize(
    ("env", "options", "n_step"),
    [
        ("CartPole-v1", {}, 3),
        ("CartPole-v1", {"buffer_size": 2}, 2),
        ("CartPole-v1", {"frame_stack": 2}, 1),
        ("Blackjack-v1", {}, 1),
    ],
)
def test_the_default_n_step_follows_the_observations(env, options, n_step):
    assert rl.DQN(env, **options)._run.learner.memory.buffer.settings.n_step == n_step


@pytest.mark.parametrize(("n_step", "rewards"), [(None, {1}), (3, {1, 1.5, 1.75})])
def test_stored_steps_are_summed_only_on_request(n_step, rewards, tmp_path):
    """Otherwise the values would be those of whatever policy gathered the data."""
    agent = rl.DQN("CartPole-v1", gamma=0.5, n_step=n_step, seed=0)
    agent.save(tmp_path / "agent.npz")
    for each in (agent, rl.load(tmp_path / "agent.npz")):
        each.store(rl.rollout("CartPole-v1", steps=50, seed=0))
        assert set(each._run.learner.memory.buffer.sample(1000).reward) == rewards


@pytest.mark.parametrize("offline", [False, True])
def test_masks_apply_to_acting_and_to_targets(offline):
    """The masked action is never tried, so its value stays near 0, far above the true ones."""
    probs, mask = np.zeros((3, 2, 3)), [[True, True], [False, True], [True, True]]
    probs[0, :, 1] = probs[1:, :, 2] = 1
    mdp = rl.MDP.from_arrays(probs, [[0, -1], [0, -5], [0, 0]], mask=mask, terminal=[2], start=0)
    env = rl.to_gymnasium(mdp) if offline else mdp  # which tells nothing of its masks before it runs
    agent = rl.DQN(env, learning_rate=0.01, learning_starts=100, seed=0, **SMALL | {"hidden": ()})
    if offline:
        agent.store(rl.rollout(mdp, steps=200, seed=0))
        agent.learn_offline(3000)
    else:
        agent.learn(3000)
        assert set(agent.act(np.ones(200, int), sample=True)) == {1}
    assert agent.q[0] == pytest.approx([-4.5, -5.5], abs=0.05)


@pytest.mark.parametrize(("head", "scale"), [("quantile", 1), *(("categorical", scale) for scale in (0.01, 1, 300))])
def test_the_learned_distribution_is_that_of_the_returns(head, scale):
    """One action pays -1 or 3, and the other always 1.5. Optimism prefers the first."""
    mdp = rl.MDP.from_transitions(
        [0] * 3, [0, 0, 1], [0] * 3, [0.5, 0.5, 1], scale * np.array([-1, 3, 1.5]), [True] * 3
    )
    rate = exponential(0.02, 1e-3, steps=4000)
    options = SMALL | {"hidden": (), "learning_starts": 1000, "epsilon": rl.schedules.linear(1, 0, steps=5000)}
    agent = rl.DQN(mdp, distributional=head, optimism=1, learning_rate=rate, seed=0, **options)
    agent.learn(5000)
    returns, probs = agent.return_distribution(0)
    for action, value, share in [(0, -1, 0.5), (0, 3, 0.5), (1, 1.5, 1)]:
        assert probs[action] @ (abs(returns[action] / scale - value) < 0.3) == pytest.approx(share, abs=0.1)
    assert (agent.act(0), agent.act(0, sample=True)) == (1, 0)


@pytest.mark.parametrize("reward", [-30.0, 0.02])
def test_the_default_support_follows_the_returns(reward):
    mdp = rl.MDP.from_arrays(np.ones((1, 1, 1)), [reward], max_steps=50)
    options = SMALL | {"hidden": (), "target_update_interval": 50, "learning_starts": 0}
    agent = rl.DQN(mdp, distributional="categorical", learning_rate=0.03, seed=0, **options)
    agent.learn(8000)
    assert agent.q[0, 0] == pytest.approx(reward / (1 - GAMMA), rel=0.02)


@pytest.mark.parametrize("options", [{"learning_rate": 1e3}, {"learning_rate": 1e12, "distributional": "categorical"}])
def test_divergence_says_what_to_try(options):
    with pytest.raises(FloatingPointError, match="try a lower learning_rate"):
        rl.DQN("CartPole-v1", seed=0, **options).learn(20_000)


def test_default_settings_learn_to_balance_the_pole():
    """The score moves about from one moment to the next; bench/study_dqn.py has it over many seeds."""
    agent = rl.DQN("CartPole-v1", seed=0)
    agent.learn(
        150_000, callback=lambda agent: agent.evaluate(20).returns.mean() >= 475, callback_every=10_000, progress=False
    )
    assert agent.evaluate(20).returns.mean() >= 450


def test_double_cures_the_overestimate():
    """Every action pays 2 or -2, so Q* is 0."""
    state, action, next_state, sign = np.indices((4, 16, 4, 2)).reshape(4, -1)
    mdp = rl.MDP.from_transitions(state, action, next_state, np.full(len(state), 1 / 8), 4 * sign - 2, max_steps=100)
    options = SMALL | {"epsilon": 1, "learning_starts": 200_000, "train_freq": 20, "target_update_interval": 6000}
    plain, double = (rl.DQN(mdp, double=double, learning_rate=0.01, seed=0, **options) for double in (False, True))
    for agent in (plain, double):
        agent.learn(400_000, progress=False)
    assert plain.q.mean() > 1 and abs(double.q.mean()) < plain.q.mean() / 2


def test_a_gru_recalls_an_earlier_cue():
    def reset(state, params, rng):
        state[0], state[1] = 0, 2 * rng.integers(0, 2) - 1

    def step(state, action, params, rng):
        state[0] += 1
        return 1.0 * (state[0] == 10 and 2 * action - 1 == state[1]), state[0] == 10

    def observe(state, params, out):
        out[0], out[1] = state[1] * (state[0] == 1), state[0] == 9

    env = rl.Simulator(
        reset, step, state_size=2, observe=observe, action_space=Discrete(2), observation_space=Box(-1, 1, (2,))
    )
    agent = rl.DQN(env, frame_stack=10, encoder=rl.nn.GRU(16), seed=0, **SMALL)
    agent.learn(4000, progress=False)
    assert agent.evaluate(100).returns.mean() == 1
