"""Users' own simulators. Each takes a second or so to compile, so most tests share one."""

import dataclasses
import pickle
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numba import njit
from numba.core import event
from numpy.testing import assert_array_equal, assert_equal

import fastrl as rl

FINE, BAD_INDEX, RAISES, NAN_REWARD, NAN_OBS, OUTSIDE_SPACE = range(6)
NO_ACTION, DIVIDES, IN_MODULE, BAD_RATE, BAD_P, RECURSES = range(6, 12)

library = ModuleType("library")
library.look_up = njit(lambda table, i: table.flat[i])


def halvings(n):
    return 0 if n == 1 else 1 + halvings(n // 2)


class Overflow(Exception):
    pass


def shop(capacity=5, **options):
    """Closures and a plain helper. `params.fault` names a mistake to make at the third step."""

    def clamp(stock):
        return min(max(stock, 0), capacity)

    def reset(state, params, rng):
        state[0] = rng.integers(capacity)

    def step(state, action, params, rng):
        state[1] += 1
        fault = params.fault if state[1] == 3 else FINE
        demand = rng.poisson(np.nan if fault == BAD_RATE else params.rate)
        price = rng.choice(params.prices, p=params.odds[: 1 if fault == BAD_P else 9])
        state[0] = clamp(state[0] + action - demand)
        if fault == BAD_INDEX:
            state[int(state[1])] = 0
        elif fault == RAISES:
            raise Overflow("the shelf broke")
        elif fault == NAN_OBS:
            state[0] = np.nan
        elif fault == OUTSIDE_SPACE:
            state[0] = capacity + 1
        elif fault == DIVIDES:
            price = 1 // (fault - DIVIDES)
        elif fault == IN_MODULE:
            price = library.look_up(params.prices, 10**12)
        price += halvings(0 if fault == RECURSES else 8) - 3
        return np.nan if fault == NAN_REWARD else price * demand, demand > 4, state[1] == 7

    def observe(state, params, out):
        out[0] = state[0]

    def allowed(state, params, out):
        for index in range(3):
            out[index] = state[0] + index - 1 <= capacity and not (params.fault == NO_ACTION and state[1] == 3)

    params = {"fault": FINE, "rate": 0.5, "prices": [1.0, 2.0], "odds": [0.25, 0.75]}
    spaces = {"action_space": Discrete(3, start=-1), "observation_space": Discrete(capacity + 1)}
    return rl.Simulator(reset, step, state_size=2, observe=observe, allowed=allowed, params=params, **spaces, **options)


@pytest.fixture(scope="module")
def env():
    return shop()


def columns(steps):
    return [getattr(steps, field.name) for field in dataclasses.fields(steps)[:-1]]


def test_plain_python_takes_the_same_draws(env):
    steps = rl.rollout(env, steps=500, seed=0)
    assert_equal(columns(steps), columns(rl.rollout(shop(compiled=False), steps=500, seed=0)))
    assert not np.array_equal(steps.reward, rl.rollout(env, steps=500, seed=1).reward)
    assert steps.episodes.lengths.max() == 7
    assert set(steps.action[steps.obs == 5]) == {-1, 0}
    assert_array_equal(steps.mask[:, 2], steps.obs < 5)


def test_a_compiled_policy_sees_the_spaces_own_values(env):
    def restock(obs):
        return 1 if obs < 2 else -1

    fast, plain = (rl.rollout(env, policy, steps=300, seed=0) for policy in (njit(restock), restock))
    assert_equal(columns(fast), columns(plain))
    assert set(fast.action) == {-1, 1}


def test_plain_python_shows_the_users_line():
    with pytest.raises(IndexError) as caught:
        rl.rollout(shop(compiled=False).with_params(fault=BAD_INDEX), steps=100, seed=0)
    assert "state[int(state[1])] = 0" in str(caught.traceback[-1].statement)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (BAD_INDEX, IndexError, r"out of bounds\n.*test_simulator.py.*\n +state\[int"),
        (IN_MODULE, IndexError, "out of bounds"),
        (RAISES, Overflow, "^the shelf broke$"),
        (RECURSES, RecursionError, "halvings calls itself too deeply"),
        (DIVIDES, ZeroDivisionError, "by zero\n.*\n +price = 1 //"),
        (NAN_REWARD, ValueError, "reward at step 3 .* nan"),
        (NAN_OBS, ValueError, "observation at step 3 .* nan"),
        (OUTSIDE_SPACE, ValueError, "is 6, not one of 0 to 5"),
        (NO_ACTION, ValueError, "allows no action"),
        (BAD_RATE, ValueError, "rng.poisson needs 0 <= lam"),
        (BAD_P, ValueError, "a probability for each choice"),
    ],
)
def test_mistakes_are_errors(env, fault, error, message):
    with pytest.raises(error, match=message):
        rl.rollout(env.with_params(fault=fault), steps=100, seed=0)
    agent = rl.QLearning(env.with_params(fault=fault), seed=0)
    for _ in range(2):  # the agent outlives the error
        with pytest.raises(error, match=message):
            agent.learn(100)


def test_with_params_compiles_nothing(env):
    rl.rollout(env, steps=1)
    with event.install_recorder("numba:compile") as compiled:
        other = env.with_params(rate=2, prices=[10, 20, 30], odds=np.array([0, 9, 0, 9, 1])[::2])
        rewards = rl.rollout(other, steps=200, seed=0).reward
    assert not compiled.buffer
    assert rewards.any() and (rewards % 30 == 0).all()
    assert (env.params["rate"], other.params["rate"]) == (0.5, 2.0)


def test_a_new_simulator_compiles_no_agent_and_keeps_outer_values(env):
    rl.QLearning(env).learn(100)
    notebook = {}  # functions with no file, in a namespace that is no module
    exec("PAY = 2\ndef reset(s, p, rng): pass\ndef step(s, a, p, rng): return PAY * p.scale * a, True", notebook)
    spaces = {"action_space": Discrete(2), "observation_space": Discrete(1)}
    bandit = rl.Simulator(notebook["reset"], notebook["step"], state_size=1, params={"scale": 1}, **spaces)
    notebook["PAY"] = 100
    with event.install_recorder("numba:compile") as compiled:
        assert set(rl.QLearning(bandit, seed=0).learn(500).returns) == {0, 2}
    assert not compiled.buffer

    code = "import pickle, sys, fastrl as rl; env = rl.to_gymnasium(pickle.load(sys.stdin.buffer)); env.reset()"
    worker = [sys.executable, "-c", f"{code}; print(env.step(1)[1])"]
    assert subprocess.check_output(worker, input=pickle.dumps(bandit.with_params(scale=3))).strip() == b"6.0"


def test_closures_pickle():
    original = shop(capacity=3, compiled=False).with_params(rate=1.5)
    copy = pickle.loads(pickle.dumps(original))
    assert_equal(*(columns(rl.rollout(env, steps=100, seed=0)) for env in (original, copy)))


def test_draws_are_numpys():
    def draw(state, params, rng):
        state[0] = rng.integers(state[0] + 7) + rng.integers(-3, 3, endpoint=True) + rng.integers(4, 5)
        state[1] = (
            rng.integers(2**40) + rng.integers(9, size=3).sum() + rng.choice(5) + rng.choice(3, p=(0.5, 0.0, 0.5))
        )
        state[2] = rng.normal(scale=2) + rng.uniform(-1, 1) + rng.exponential() + rng.binomial(state[0] + 3, 0.7)

    def starts(compiled):
        env = rl.to_gymnasium(rl.Simulator(draw, idle, state_size=3, action_space=Discrete(1), compiled=compiled))
        return [env.reset(seed=seed)[0] for seed in range(200)]

    assert_array_equal(starts(True), starts(False))


def blank(state, params, rng):
    pass


def idle(state, action, params, rng):
    return 0.0, False


def test_continuous_actions_arrive_clipped_and_shaped():
    def step(state, action, params, rng):
        state[:] = action[1]
        return 0.0, False

    env = rl.Simulator(blank, step, state_size=2, action_space=Box(-1, 1, (2, 2)), max_steps=2, compiled=False)
    steps = rl.rollout(env, lambda obs: [[0, 0], [0.5, 9]], steps=3)
    assert steps.next_obs.tolist() == steps.action[:, 1].tolist() == [[0.5, 1]] * 3
    assert steps.obs.tolist() == [[0, 0], [0.5, 1], [0, 0]]


def opens_a_file(state, action, params, rng):
    open("log.txt")  # noqa: SIM115


def misspells(state, action, params, rng):
    return params.psuh, False


def writes_params(state, action, params, rng):
    params.table[0] = 1


def rebinds_two(state, action, params, rng):
    state, reward = divmod(state, 2)
    return reward[0], False


def rebinds(state, action, params, rng):
    state += 1
    state = state + 1
    return 0.0, False


def draws_globally(state, action, params, rng):
    return np.random.rand(), False


@pytest.mark.parametrize(
    ("step", "parts"),
    [
        (opens_a_file, ["'open'", 'open("log.txt")', "compiled=False"]),
        (misspells, ["'psuh'", "push", "return params.psuh"]),
        (writes_params, ["read-only", "params.table[0] = 1"]),
        (rebinds_two, ["state[:] = ...", "divmod"]),
        (rebinds, ["state[:] = ...", "state = state + 1"]),
        (lambda state, action, params, rng: (params.table[state[0]], False), ["must be an int"]),
        (lambda state, action, params, rng: (params["push"], False), ["params.name"]),
        (lambda state, action, params, rng: (rng.choice(3, 2)[0], False), ["draws one item", "rng.choice(3, 2)"]),
        (draws_globally, ["global generator", "np.random.rand()"]),
        (lambda state, action, params, rng: 1.0, ["must return (reward, terminated)"]),
        (lambda state, action, params, rng: (False, 1.0), ["must return (reward, terminated)"]),
        (lambda state, action: None, ["step(state, action, params, rng)"]),
    ],
)
def test_code_that_cannot_run_gets_a_short_message(step, parts):
    with pytest.raises(TypeError) as caught:
        rl.Simulator(blank, step, state_size=1, action_space=Discrete(2), params={"push": 1.0, "table": [1]})
    assert [part for part in parts if part not in str(caught.value)] == []
    assert len(str(caught.value).splitlines()) <= 4


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"state_size": 0}, ValueError, "state_size"),
        ({"max_steps": 0}, ValueError, "max_steps"),
        ({"action_space": 3}, TypeError, "action space"),
        ({"observation_space": Box(0, 1, (3,))}, ValueError, "give observe"),
        ({"params": [1]}, TypeError, "params must be a dict"),
        ({"params": {"name": "text"}}, TypeError, "name must be a number"),
        ({"params": {"a b": 1}}, ValueError, "Python name"),
        ({"params": {"rows": [[1], [1, 2]]}}, ValueError, "rectangular"),
        ({"action_space": Box(0, 1), "allowed": blank}, ValueError, "needs a Discrete"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        rl.Simulator(blank, idle, **{"state_size": 1, "action_space": Discrete(2)} | arguments)


def test_bad_changes_of_params(env):
    with pytest.raises(TypeError, match="no parameter 'rat'; the parameters are: fault, rate"):
        env.with_params(rat=1)
    with pytest.raises(ValueError, match="prices has 1 axes"):
        env.with_params(prices=1)
