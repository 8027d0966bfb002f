"""One update of each head, against finite differences of its loss as the papers state it, in float64."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import fastrl as rl

N_ACTIONS, N_STATES, GAMMA = 3, 6, 0.9


def masked_mdp():
    rng = np.random.default_rng(0)
    mask = rng.random((N_STATES, N_ACTIONS)) < 0.6
    mask[np.arange(N_STATES), np.arange(N_STATES) % N_ACTIONS] = True
    probs = rng.dirichlet(np.ones(N_STATES), (N_STATES, N_ACTIONS))
    return rl.MDP.from_arrays(probs, 2 * rng.normal(size=mask.shape), mask=mask, terminal=[5], start=0), mask


def softmax(logits):
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def huber(errors):
    return np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5)


def outputs(params, states, dueling, width):
    first, second = params[: (N_STATES + 1) * 7].reshape(-1, 7), params[(N_STATES + 1) * 7 :].reshape(8, -1)
    out = (np.maximum(first[states] + first[-1], 0) @ second[:-1] + second[-1]).reshape(len(states), -1, width)
    return out[:, -1:] + out[:, :-1] - out[:, :-1].mean(1, keepdims=True) if dueling else out


def row_losses(options, predicted, following, reward, discount):
    if "support" in options:
        atoms = np.linspace(*options["support"], options["n_atoms"])
        moved = np.clip(reward + discount * atoms, atoms[0], atoms[-1])
        shares = np.maximum(1 - abs(moved[:, None] - atoms[:, None]) / (atoms[1] - atoms[0]), 0)
        return -((shares * softmax(following)[:, None]).sum(2) * np.log(softmax(predicted))).sum(1)
    gaps = (reward + discount * following)[:, None] - predicted[..., None]
    if "n_atoms" not in options:
        return (huber(gaps) if options.get("loss") == "huber" else gaps**2 / 2).ravel()
    levels = (np.arange(options["n_atoms"])[:, None] + 0.5) / options["n_atoms"]
    return (abs(levels - (gaps < 0)) * (huber(gaps) if options.get("loss") == "huber" else abs(gaps))).mean(2).sum(1)


HEADS = {
    "squared": {},
    "huber": {"loss": "huber"},
    "categorical": {"distributional": "categorical", "n_atoms": 19, "support": (-3, 4)},
    "quantile": {"distributional": "quantile", "n_atoms": 19},
    "quantile_huber": {"distributional": "quantile", "n_atoms": 5, "loss": "huber"},
}


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "double_dueling_prioritized"])
@pytest.mark.parametrize("head", HEADS)
def test_gradient_matches_finite_differences(head, extras):
    options, (mdp, mask) = HEADS[head], masked_mdp()
    switches = dict.fromkeys(("double", "dueling", "prioritized"), extras)
    agent = rl.DQN(
        mdp, gamma=GAMMA, hidden=(7,), batch_size=21, learning_rate=0.05, target_update_interval=100, seed=0,
        **options | switches,
    )  # fmt: skip
    agent.store(rl.rollout(mdp, steps=60, seed=0))
    target = agent.network.params.astype(float)
    agent.learn_offline(10)  # so that the networks differ, as do the priorities, and some targets are kept
    params = agent.network.params.astype(float)
    agent.learn_offline(1)

    batch, width, rows = agent._run.learner.memory, options.get("n_atoms", 1), np.arange(21)
    state, next_state = batch.obs[:, 0].astype(int), batch.next_obs[:, 0].astype(int)
    assert batch.terminated.any() and (np.ptp(batch.weight) > 0) == extras
    judged = outputs(params if extras else target, next_state, extras, width)
    q = softmax(judged) @ np.linspace(-3, 4, width) if head == "categorical" else judged.mean(2)
    following = outputs(target, next_state, extras, width)[rows, np.where(mask[next_state], q, -np.inf).argmax(1)]

    def loss(params):
        predicted, discount = outputs(params, state, extras, width)[rows, batch.action], GAMMA * (next_state != 5)
        return batch.weight @ row_losses(options, predicted, following, batch.reward[:, None], discount[:, None])

    slopes = [(loss(params + nudge) - loss(params - nudge)) / 2e-7 for nudge in 1e-7 * np.eye(len(params))]
    np.testing.assert_allclose(agent.network.grads, slopes, rtol=1e-3, atol=3e-6)


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("reward", [-7.0, -2.0, 0.0, 1.0, 1.25, 2.0, 7.0])
def test_projection_keeps_all_its_mass(reward, terminated):
    """With gamma 1 and a whole reward, every target lands exactly on an atom."""
    mdp = rl.MDP.from_arrays(np.ones((1, 1, 1)), [0.0])
    agent = rl.DQN(mdp, gamma=1, hidden=(), batch_size=1, distributional="categorical", n_atoms=5, support=(-2, 2))
    agent.store(
        {"obs": [0], "action": [0], "reward": [reward], "next_obs": [0], "terminated": [terminated], "truncated": [0]}
    )
    atoms, probs = (part[0] for part in agent.return_distribution(0))
    agent.learn_offline(1)
    projected = agent._run.learner.fit.following[0]
    assert projected.sum() == pytest.approx(1, abs=1e-6)
    assert projected @ atoms == pytest.approx(probs @ np.clip(reward + atoms * (not terminated), -2, 2), abs=1e-6)


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_updates_and_target_follow_their_clocks(tau):
    agent = rl.DQN(
        "CartPole-v1", hidden=(5,), learning_starts=20, train_freq=4, gradient_steps=3, target_update_interval=50,
        tau=tau, seed=0,
    )  # fmt: skip
    first, target = agent.network.params.copy(), agent._run.learner.target.function.network.params
    agent.learn(49)
    assert agent.updates == 3 * len(range(24, 50, 4)) and np.array_equal(target, first)
    agent.learn(1)
    np.testing.assert_allclose(target, first + tau * (agent.network.params - first), atol=1e-7)


def test_byte_images_stay_bytes_and_reach_the_network_scaled():
    class Pixels(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 255, (5, 5), np.uint8), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.side, image = self.np_random.integers(2), np.zeros((5, 5), np.uint8)
            image[self.np_random.integers(5), 4 * self.side] = 255
            return image, {}

        def step(self, action):
            return np.zeros((5, 5), np.uint8), float(action == self.side), True, False, {}

    agent = rl.DQN(Pixels, encoder=rl.nn.Conv(8), hidden=(16,), learning_starts=100, train_freq=1, seed=0)
    agent.learn(1200)
    assert agent.evaluate(50).returns.mean() == 1
    assert agent._run.learner.memory.buffer.sample(1).obs.dtype == np.uint8
    image = Pixels().reset(seed=0)[0]
    np.testing.assert_allclose(agent.q_values(image), agent.network.forward(image / 255), atol=1e-6)
