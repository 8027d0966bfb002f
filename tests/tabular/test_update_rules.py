"""Each update rule against a few lines of plain Python on the trajectory that the agent took."""

import itertools
from collections import namedtuple

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import fastrl as rl

STATES, GAMMA, RATE, STEPS = 7, 0.9, 0.05, 300
Step = namedtuple("Step", "state action reward next_state terminated truncated")
POINTS = np.random.default_rng(0).random((STATES, 2))


class Recorder(gymnasium.Env):
    """Random moves, endings, time limits and masks, all written to `log`."""

    def __init__(self, n_actions=3, masked=False, box=False):
        self.observation_space = Box(0, 1, (2,), float) if box else Discrete(STATES)
        self.action_space, self.box, self.masked, self.log = Discrete(n_actions), box, masked, []
        self.mask = (np.add.outer(range(STATES), range(n_actions)) % 3 > 0) | (not masked)

    def show(self):
        info = {"action_mask": self.mask[self.state]} if self.masked else {}
        return POINTS[self.state] if self.box else self.state, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.elapsed = 0, 0
        return self.show()

    def step(self, action):
        assert self.mask[self.state, action]
        state, rng = self.state, self.np_random
        self.state, self.elapsed = int(rng.integers(STATES)), self.elapsed + 1
        terminated = rng.random() < 0.05
        step = Step(state, action, rng.normal(), self.state, terminated, self.elapsed == 25 and not terminated)
        self.log.append(step)
        obs, info = self.show()
        return obs, step.reward, step.terminated, step.truncated, info


def tile_matrix(tilings, tiles):
    side = tiles + (tilings > 1)
    X = np.zeros((STATES, tilings, side, side))
    for (state, point), tiling in itertools.product(enumerate(POINTS), range(tilings)):
        i, j = (point * tiles + np.array([1, 3]) * tiling % tilings / tilings).astype(int)
        X[state, tiling, i, j] = 1
    return X.reshape(STATES, -1)


DENSE = np.random.default_rng(1).normal(0, 0.4, (STATES, 11))
BINARY = (DENSE > 0) * 1.0
SPARSE = np.eye(STATES, 12) + np.eye(STATES, 12, 3) / 2
GROUPS = [0, 0, 1, 1, 2, 2, 2]
FEATURES = {  # the argument, and the matrix that it stands for
    "table": (None, np.eye(STATES)),
    "dense": (DENSE, DENSE),
    "binary": (BINARY, BINARY),
    "sparse": (SPARSE, SPARSE),
    "groups": (rl.features.Aggregation(GROUPS), np.eye(3)[GROUPS]),
    "grid": (rl.features.Grid(3), tile_matrix(1, 3)),
    "tiles": (rl.features.TileCoding(11, 2), tile_matrix(11, 2)),
}
POLICY, BEHAVIOR = np.random.default_rng(2).dirichlet([8, 8, 8], (2, STATES))
POLICY[3] = 0.5, 0.5, 0


def make(agent_class, kind, *policy, n_actions=3, masked=False, **options):
    """An agent with random first weights, its environment, the feature matrix, and a copy of the weights."""
    features, X = FEATURES[kind]
    env = Recorder(n_actions, masked, box=kind in ("grid", "tiles"))
    w = np.random.default_rng(3).normal(size=X.shape[1:] + (() if policy else (n_actions,)))
    options = {"gamma": GAMMA, "learning_rate": RATE, "features": features, "initial_weights": w, **options}
    return agent_class(env, *policy, seed=0, **options), env, X, w.copy()


def predictor(agent_class, kind, off_policy, **options):
    def stated(table):
        return (lambda obs: table[(obs == POINTS).all(1).argmax()]) if kind in ("grid", "tiles") else table

    behavior = stated(BEHAVIOR) if off_policy else None
    ratios = POLICY / BEHAVIOR if off_policy else np.ones_like(POLICY)
    return *make(agent_class, kind, stated(POLICY), behavior=behavior, **options), ratios


def episodes(log):
    ends = [0] + [t + 1 for t, step in enumerate(log) if step.terminated or step.truncated]
    assert {log[end - 1].truncated for end in ends[1:]} == {True, False}
    return [log[begin:end] for begin, end in itertools.pairwise(ends)]


def discounted(steps, future):
    total = sum(GAMMA**k * step.reward for k, step in enumerate(steps))
    return total + GAMMA ** len(steps) * future * (not steps[-1].terminated)


def added(z, x, trace):
    return z + x if trace == "accumulating" else np.where(x > 0, x, z)


def chances(q, allowed, epsilon=0.1, temperature=None):
    q = np.where(allowed, q, -np.inf)
    if temperature:
        return np.exp(q / temperature) / np.exp(q / temperature).sum()
    return epsilon * allowed / allowed.sum() + (1 - epsilon) * (np.arange(len(q)) == q.argmax())


TRACES = [(kind, lam, "accumulating") for kind in FEATURES for lam in (0.0, 0.8)]
TRACES += [(kind, 0.8, "replacing") for kind in ("table", "binary", "tiles")]


@pytest.mark.parametrize("off_policy", [False, True])
@pytest.mark.parametrize(("kind", "lam", "trace"), TRACES)
def test_td_lambda(kind, lam, trace, off_policy):
    agent, env, X, w, ratios = predictor(rl.TDPrediction, kind, off_policy, lam=lam, trace=trace)
    agent.learn(episodes=20)
    for episode in episodes(env.log):
        z = 0 * w
        for step in episode:
            z = ratios[step.state, step.action] * added(GAMMA * lam * z, X[step.state], trace)
            w += RATE * (discounted([step], X[step.next_state] @ w) - X[step.state] @ w) * z
    assert_allclose(agent.weights, w, atol=1e-9)


@pytest.mark.parametrize(("n", "off_policy"), [(2, True), (4, False), (40, False)])
@pytest.mark.parametrize("kind", ["table", "dense", "tiles"])
def test_n_step_td(kind, n, off_policy):
    agent, env, X, w, ratios = predictor(rl.TDPrediction, kind, off_policy, n_step=n)
    agent.learn(episodes=20)
    for episode in episodes(env.log):
        for t, step in enumerate(episode):
            window = episode[t : t + n]
            if t == 0 or t + n <= len(episode):  # the shorter returns at the end share one estimate
                future = X[window[-1].next_state] @ w
            ratio = np.prod([ratios[later.state, later.action] for later in window])
            w += RATE * ratio * (discounted(window, future) - X[step.state] @ w) * X[step.state]
    assert_allclose(agent.weights, w, atol=1e-9)


@pytest.mark.parametrize("first_visit", [True, False])
@pytest.mark.parametrize("importance", [None, "ordinary", "weighted"])
def test_monte_carlo_means(importance, first_visit):
    options = {"learning_rate": None, "first_visit": first_visit, "importance": importance}
    agent, env, _, v, ratios = predictor(rl.MCPrediction, "table", importance is not None, **options)
    agent.learn(episodes=20)
    sums, weights = np.zeros((2, STATES))
    for episode in episodes(env.log):
        for t, step in enumerate(episode):
            if not first_visit or step.state not in [earlier.state for earlier in episode[:t]]:
                ratio = np.prod([ratios[later.state, later.action] for later in episode[t:]])
                sums[step.state] += ratio * discounted(episode[t:], v[episode[-1].next_state])
                weights[step.state] += ratio if importance == "weighted" else 1
        np.divide(sums, weights, out=v, where=weights > 0)
    assert_allclose(agent.values, v, atol=1e-9)


@pytest.mark.parametrize("kind", ["dense", "groups", "tiles"])
def test_gradient_monte_carlo(kind):
    agent, env, X, w, _ = predictor(rl.MCPrediction, kind, False)
    agent.learn(episodes=20)
    for episode in episodes(env.log):
        future = X[episode[-1].next_state] @ w
        for t, step in enumerate(episode):
            w += RATE * (discounted(episode[t:], future) - X[step.state] @ w) * X[step.state]
    assert_allclose(agent.weights, w, atol=1e-9)


@pytest.mark.parametrize("first_visit", [True, False])
def test_monte_carlo_control(first_visit):
    agent, env, _, q = make(rl.MCControl, "table", masked=True, learning_rate=None, first_visit=first_visit)
    agent.learn(episodes=20)
    counts = 0 * q
    for episode in episodes(env.log):
        last = episode[-1].next_state
        future = chances(q[last], env.mask[last]) @ q[last]
        for t, step in enumerate(episode):
            if not first_visit or step[:2] not in [earlier[:2] for earlier in episode[:t]]:
                counts[step[:2]] += 1
                q[step[:2]] += (discounted(episode[t:], future) - q[step[:2]]) / counts[step[:2]]
    assert_allclose(agent.q, q, atol=1e-9)


@pytest.mark.parametrize(("n_actions", "masked"), [(3, False), (10, True)])
@pytest.mark.parametrize(("kind", "lam", "trace"), TRACES)
def test_watkins_q_lambda(kind, lam, trace, n_actions, masked):
    agent, env, X, w = make(rl.QLearning, kind, n_actions=n_actions, masked=masked, lam=lam, trace=trace, epsilon=0.3)
    agent.learn(episodes=20)
    for episode in episodes(env.log):
        z = 0 * w
        for step in episode:
            q, future = X[step.state] @ w, (X[step.next_state] @ w)[env.mask[step.next_state]].max()
            z *= GAMMA * lam * (q[step.action] == q[env.mask[step.state]].max())
            z[:, step.action] = added(z[:, step.action], X[step.state], trace)
            w += RATE * (discounted([step], future) - q[step.action]) * z
    assert_allclose(agent.weights, w, atol=1e-9)


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        (rl.schedules.linear(0.5, 0.1, steps=100), lambda t, n: max(0.5 - 0.004 * t, 0.1)),
        (rl.schedules.visits(), lambda t, n: 1 / (n + 1)),
        (rl.schedules.visits(0.5, scale=3, power=0.7), lambda t, n: 0.5 * (3 / (3 + n)) ** 0.7),
        (None, lambda t, n: 0.5 * 80 / (80 + n)),
    ],
)
def test_step_sizes(schedule, rate):
    agent, env, _, q = make(rl.QLearning, "table", learning_rate=schedule)
    agent.learn(STEPS)
    for t, step in enumerate(env.log):
        n = sum(earlier[:2] == step[:2] for earlier in env.log[:t])
        q[step[:2]] += rate(t, n) * (discounted([step], q[step.next_state].max()) - q[step[:2]])
    assert_allclose(agent.q, q, atol=1e-9)


def learn_sarsa(agent, env):
    """The action drawn after each step. At a time limit it is never taken, so the log does not show it."""
    drawn = {}
    agent.learn(episodes=20, callback=lambda _: drawn.update({env.log[-1]: agent._run.next_action}), callback_every=1)
    for episode in episodes(env.log):
        assert [drawn[step] for step in episode[:-1]] == [step.action for step in episode[1:]]
    return drawn


@pytest.mark.parametrize(("kind", "lam", "trace"), TRACES)
def test_sarsa_lambda(kind, lam, trace):
    agent, env, X, w = make(rl.Sarsa, kind, lam=lam, trace=trace)
    drawn = learn_sarsa(agent, env)
    for episode in episodes(env.log):
        z = 0 * w
        for step in episode:
            z *= GAMMA * lam
            z[:, step.action] = added(z[:, step.action], X[step.state], trace)
            target = discounted([step], X[step.next_state] @ w[:, drawn[step]])
            w += RATE * (target - X[step.state] @ w[:, step.action]) * z
    assert_allclose(agent.weights, w, atol=1e-9)


@pytest.mark.parametrize("exploration", [None, {"epsilon": 0.3}, {"temperature": 0.7}], ids=str)
@pytest.mark.parametrize(("n", "n_actions", "masked"), [(1, 3, False), (1, 10, True), (3, 3, True)])
def test_n_step_and_expected_sarsa(n, n_actions, masked, exploration):
    options = {"expected": True, **exploration} if exploration else {}
    agent, env, _, q = make(rl.Sarsa, "table", n_actions=n_actions, masked=masked, n_step=n, **options)
    drawn = learn_sarsa(agent, env)
    for episode in episodes(env.log):
        for t, step in enumerate(episode):
            window = episode[t : t + n]
            if t == 0 or t + n <= len(episode):
                row, allowed = q[window[-1].next_state], env.mask[window[-1].next_state]
                future = chances(row, allowed, **exploration) @ row if exploration else row[drawn[window[-1]]]
            q[step[:2]] += RATE * (discounted(window, future) - q[step[:2]])
    assert_allclose(agent.q, q, atol=1e-9)


def which_of(candidates, weights):
    (match, *_) = [i for i, candidate in enumerate(candidates) if np.allclose(candidate, weights, 0, 1e-10)]
    return match


@pytest.mark.parametrize("kind", ["table", "tiles"])
def test_double_q_learning(kind):
    agent, env, X, w = make(rl.QLearning, kind, n_actions=10, masked=True, double=True)
    sets, learners = np.array([w, w]), []
    for _ in range(STEPS):
        agent.learn(1)
        step, candidates = env.log[-1], np.array([sets, sets])
        for own in (0, 1):
            ahead = X[step.next_state] @ sets
            future = ahead[1 - own, np.where(env.mask[step.next_state], ahead[own], -np.inf).argmax()]
            error = discounted([step], future) - X[step.state] @ sets[own, :, step.action]
            candidates[own, own, :, step.action] += RATE * error * X[step.state]
        learners.append(which_of(candidates, np.hsplit(agent._run.weights, 2)))
        sets = candidates[learners[-1]]
    assert_allclose(agent.weights, sets.mean(0), atol=1e-9)
    assert 0.4 < np.mean(learners) < 0.6


def test_dyna_q():
    agent, env, _, q = make(rl.DynaQ, "table", masked=True, planning_steps=1, epsilon=1.0, model="latest")

    def backed_up(q, step):
        q = q.copy()
        q[step[:2]] += RATE * (discounted([step], q[step.next_state, env.mask[step.next_state]].max()) - q[step[:2]])
        return q

    model, replayed = {}, set()
    for _ in range(STEPS):
        agent.learn(1)
        model[env.log[-1][:2]] = env.log[-1]
        candidates = [backed_up(backed_up(q, env.log[-1]), step) for step in model.values()]
        replayed.add(choice := which_of(candidates, agent.q))
        q = candidates[choice]
    assert len(replayed) == len(model) == env.mask.sum()
