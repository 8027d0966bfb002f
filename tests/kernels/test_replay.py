import contextlib
import copy
import itertools
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl

NUMBER = Box(-np.inf, np.inf, ())


def uniform(capacity=8, space=NUMBER, **options):
    return rl.ReplayBuffer(capacity, space, Discrete(3), **{"gamma": 0.5, "seed": 0} | options)


def prioritized(capacity=8, items=0, **options):
    buffer = rl.PrioritizedReplayBuffer(capacity, NUMBER, Discrete(3), **{"gamma": 0.5, "seed": 0} | options)
    for i in range(items):
        buffer.add(i, 0, 0, i + 1, False, False)
    return buffer


def contents(buffer):
    """Every transition in a small buffer, in order of id."""
    batch = vars(buffer.sample(2000))
    first = np.unique(batch["ids"], return_index=True)[1]
    return {name: array[first].tolist() for name, array in batch.items()}


def frequencies(buffer, size):
    return np.bincount(buffer.sample(100_000).ids, minlength=size) / 100_000


class Twin:
    """A buffer that keeps every episode whole."""

    def __init__(self, capacity, n_envs, n_step, frame_stack):
        self.capacity, self.n_step, self.frame_stack = capacity, n_step, frame_stack
        self.under_way, self.places, self.masses, self.top = [None] * n_envs, [], {}, 1

    def add(self, env, obs, action, reward, next_obs, terminated, truncated):
        if self.under_way[env] is None or self.under_way[env]["frames"][-1] != obs:
            self.end(env)
            self.under_way[env] = {"frames": [obs], "steps": [], "ended": False}
        episode = self.under_way[env]
        self.places.append((episode, len(episode["steps"])))
        episode["frames"].append(next_obs)
        episode["steps"].append((action, reward, terminated))
        if terminated or truncated:
            self.end(env)

    def end(self, env):
        if self.under_way[env]:
            self.under_way[env]["ended"], self.under_way[env] = True, None

    def ids(self):
        kept = list(enumerate(self.places))[-self.capacity :]
        ids = [i for i, (episode, t) in kept if episode["ended"] or t + self.n_step <= len(episode["steps"])]
        self.masses = {i: self.masses.get(i, self.top) for i in ids}
        return ids

    def transition(self, i):
        episode, t = self.places[i]
        actions, rewards, terminated = zip(*episode["steps"][t : t + self.n_step], strict=True)
        obs, next_obs = (
            [episode["frames"][max(end - k, 0)] for k in reversed(range(self.frame_stack))]
            for end in (t, t + len(rewards))
        )
        return {
            "obs": obs if self.frame_stack > 1 else obs[0],
            "action": actions[0],
            "reward": sum(reward * 0.5**k for k, reward in enumerate(rewards)),
            "next_obs": next_obs if self.frame_stack > 1 else next_obs[0],
            "terminated": terminated[-1],
            "discount": 0 if terminated[-1] else 0.5 ** len(rewards),
            "tag": episode["frames"][t],
            "next_tag": next_obs[-1],
        }


@pytest.mark.parametrize("make", [uniform, prioritized])
@pytest.mark.parametrize(("n_step", "frame_stack", "n_envs"), list(itertools.product([1, 3], [1, 2, 4], [1, 3])))
def test_random_operations_match_a_twin(make, n_step, frame_stack, n_envs):
    rng = np.random.default_rng([n_step, frame_stack, n_envs])
    capacity = n_step * n_envs + int(rng.integers(8))
    options = {"n_envs": n_envs, "autoreset": "Disabled", "extras": {"tag": int, "next_tag": int}}
    options |= {"alpha": 1} if make is prioritized else {}
    buffer = make(capacity, n_step=n_step, frame_stack=frame_stack, **options)
    twin, obs = Twin(capacity, n_envs, n_step, frame_stack), np.zeros(n_envs)
    for _ in range(80):
        steps = []
        for _ in range(rng.choice([1, 1, 1, 2, 14])):
            obs = obs + (rng.random(n_envs) < 0.05)  # a reset that no flag announced
            action, reward, next_obs = rng.integers([[3], [9], [1000]], size=(3, n_envs))
            steps.append((obs, action, reward, next_obs, *(rng.random((2, n_envs)) < 0.1)))
            for env in range(n_envs):
                twin.add(env, *(array[env] for array in steps[-1]))
            obs = np.where(steps[-1][4] | steps[-1][5], -next_obs, next_obs)
        columns = steps[0] if len(steps) == 1 else list(zip(*steps, strict=True))
        (buffer.add if len(steps) == 1 else buffer.extend)(*columns, tag=columns[0], next_tag=columns[3])
        if rng.random() < 0.1:
            buffer.truncate()
            for env in range(n_envs):
                twin.end(env)
        ids = twin.ids()
        if make is prioritized:
            updated, errors = rng.integers(len(twin.places), size=20), rng.choice([-2, -1, 1, 1.5], 20)
            buffer.update_priorities(updated, errors)
            for i, error in zip(updated, errors, strict=True):
                if i in ids:
                    twin.masses[i], twin.top = abs(error), max(twin.top, abs(error))
        if rng.random() < 0.3:
            buffer = pickle.loads(pickle.dumps(buffer))
        assert len(buffer) == len(ids)
        if ids:
            found = contents(buffer)
            assert found.pop("ids") == ids
            if make is prioritized:
                masses = np.array([twin.masses[i] for i in ids])
                assert_allclose(found.pop("weight"), (masses.min() / masses) ** 0.4, rtol=1e-6)
            assert found == {name: [twin.transition(i)[name] for i in ids] for name in found}


@pytest.mark.parametrize("terminated", [False, True])
def test_n_steps_stop_at_the_episodes_end(terminated):
    buffer = uniform(n_step=3)
    buffer.add(0, 0, 1, 1, False, False)
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    buffer.add(1, 0, 2, 2, terminated, not terminated)
    buffer.add(10, 0, 100, 11, False, False)
    found = contents(buffer)
    assert (found["reward"], found["next_obs"]) == ([2, 2], [2, 2])
    assert found["discount"] == ([0, 0] if terminated else [0.25, 0.5])


def test_stacks_never_mix_episodes_in_a_ring_that_wraps():
    buffer = uniform(2, frame_stack=3)
    buffer.extend([1, 2, 10] * 3, [0] * 9, [0] * 9, [2, 3, 11] * 3, [0] * 9, [0, 1, 1] * 3)
    found = contents(buffer)
    assert found["obs"] == [[1, 1, 2], [10, 10, 10]]
    assert found["next_obs"] == [[1, 2, 3], [10, 10, 11]]


def test_a_million_stacked_atari_frames_need_under_7_5_gb():
    state = uniform(10, Box(0, 255, (84, 84), np.uint8), frame_stack=4).state()
    assert state["rows"].shape[1] * 1e6 < 7.1e9


class Counter(gym.Env):
    observation_space, action_space = Dict(t=Discrete(50)), Discrete(3)

    def __init__(self, length):
        self.length = length

    def reset(self, seed=None, options=None):
        self.t = 0
        return {"t": 10 * self.length}, {}

    def step(self, action):
        self.t += 1
        return {"t": 10 * self.length + self.t}, 1, self.t == self.length == 2, self.t == self.length == 3, {}


@pytest.mark.parametrize("info_as_list", [False, True])
@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_gives_the_real_transitions(mode, many, info_as_list):
    envs = SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], autoreset_mode=mode)
    if info_as_list:
        envs = gym.wrappers.vector.DictInfoToList(envs)
    buffer = uniform(100, Counter.observation_space, n_envs=2, autoreset=envs.metadata["autoreset_mode"])
    obs, steps = envs.reset()[0], []
    for _ in range(12):
        next_obs, reward, terminated, truncated, info = envs.step([0, 0])
        steps.append((obs["t"], [0, 0], reward, next_obs["t"], terminated, truncated, info))
        if not many:
            buffer.add(obs, [0, 0], reward, next_obs, terminated, truncated, info=info)
        obs = next_obs
        if mode == AutoresetMode.DISABLED and (terminated | truncated).any():
            obs = envs.reset(options={"reset_mask": terminated | truncated})[0]
    if many:
        obs, action, reward, next_obs, terminated, truncated, infos = zip(*steps, strict=True)
        buffer.extend({"t": obs}, action, reward, {"t": next_obs}, terminated, truncated, info=infos)
    batch = buffer.sample(1000)
    found = set(zip(batch.obs["t"], batch.next_obs["t"], batch.discount, strict=True))
    assert found == {(20, 21, 0.5), (21, 22, 0), (30, 31, 0.5), (31, 32, 0.5), (32, 33, 0.5)}
    assert len(buffer) == (17 if mode == AutoresetMode.NEXT_STEP else 24)


def test_same_step_autoreset_needs_the_final_observation():
    buffer = uniform(n_envs=2, autoreset=AutoresetMode.SAME_STEP)
    with pytest.raises(ValueError, match="final_obs"):
        buffer.add([0, 0], [0, 0], [0, 0], [1, 0], [False, False], [False, True])
    assert len(buffer) == 0


@pytest.mark.parametrize("options", [{}, {"n_step": 2, "frame_stack": 2}])
@pytest.mark.parametrize(
    "space",
    [
        *(Box(0, 255, (size,), np.uint8) for size in (3, 13, 16, 17, 33, 64, 65)),
        *(Box(-9, 9, (2, 3), dtype) for dtype in (np.float16, np.float64, np.int16)),
        Box(0, 2**62, (2,), np.int64),
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 5]], dtype=np.int32),
        Dict(a=MultiBinary(3), b=Tuple((Discrete(4), Dict(c=Box(0, 1, (1,)))))),
    ],
    ids=str,
)
def test_spaces_keep_their_values_and_dtypes(space, options):
    space.seed(0)
    buffer = rl.ReplayBuffer(4, space, space, gamma=1, extras={"more": space}, **options)
    items = [space.sample() for _ in range(4)]
    buffer.add(*items[:2], 0, items[2], True, False, more=items[3])
    batch = buffer.sample(3)

    def check(space, found, item, stack):
        if isinstance(space, Dict | Tuple):
            assert type(found) is type(item)
            for key in space.keys() if isinstance(space, Dict) else range(len(space)):
                check(space[key], found[key], item[key], stack)
        else:
            assert (found.dtype, found.shape) == (space.dtype, (3, *stack, *space.shape))
            assert_array_equal(found[(-1,) * (1 + len(stack))], item)

    for name, item in zip(("obs", "action", "next_obs", "more"), items, strict=True):
        check(space, getattr(batch, name), item, (2,) if options and "obs" in name else ())


STEP = {"obs": [1, 2], "action": 0, "reward": 1, "next_obs": [3, 4], "terminated": False, "truncated": False}


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("obs", 1, ValueError),
        ("obs", [[1, 2]], ValueError),
        ("obs", [1, 256], ValueError),
        ("obs", [1, 2**70], ValueError),
        ("reward", None, TypeError),
        ("next_obs", [-1, 2], ValueError),
        ("next_obs", [1, 2.5], ValueError),
        ("next_obs", [1, np.nan], ValueError),
        ("action", 3, ValueError),
        ("action", "left", TypeError),
        ("reward", np.nan, ValueError),
        ("reward", 1e39, ValueError),
        ("terminated", 0.5, ValueError),
        ("truncated", {}, TypeError),
        ("unknown", 1, TypeError),
    ],
)
def test_a_refused_step_changes_nothing(name, value, error):
    buffer = uniform(1, Box(0, 255, (2,), np.uint8))
    buffer.add(**STEP | {"obs": [7, 7]})
    before = pickle.dumps(buffer)
    with pytest.raises(error, match=name):
        buffer.add(**STEP | {name: value})
    with pytest.raises(error, match=name):
        buffer.extend(**{key: [STEP.get(key), last] for key, last in (STEP | {name: value}).items()})
    assert pickle.dumps(buffer) == before


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"capacity": 0}, ValueError, "capacity"),
        ({"capacity": 10**13}, ValueError, "needs 640,000.0 GB"),
        ({"n_step": 9}, ValueError, "capacity must be at least"),
        ({"gamma": 2}, ValueError, "gamma"),
        ({"n_envs": 2}, ValueError, "autoreset"),
        ({"n_envs": 2, "autoreset": "never"}, ValueError, "autoreset"),
        ({"space": Text(5)}, TypeError, "Text"),
        ({"extras": {"reward": float}}, ValueError, "reward"),
        ({"extras": {"note": str}}, TypeError, "note"),
    ],
)
def test_bad_settings_are_named(options, error, message):
    with pytest.raises(error, match=message):
        uniform(**options)


def test_uniform_sampling_is_uniform():
    buffer = uniform(5)
    buffer.extend(*np.zeros((6, 7)))
    assert_allclose(frequencies(buffer, 7), [0, 0] + [0.2] * 5, atol=0.01)


def test_sampling_follows_priorities_through_every_level():
    buffer, priorities = prioritized(700, items=700, alpha=1), np.random.default_rng(0).random(700) ** 4
    buffer.update_priorities(range(700), priorities)
    assert_allclose(frequencies(buffer, 700).cumsum(), priorities.cumsum() / priorities.sum(), atol=0.008)


def test_the_tree_does_not_drift():
    buffer, rng = prioritized(1000, items=3, alpha=1, min_priority=0), np.random.default_rng(0)
    buffer.update_priorities(rng.integers(3, size=10**6), 10 ** rng.uniform(-8, 8, 10**6))
    buffer.update_priorities([0, 1, 2], [1, 0, 3])
    found = frequencies(buffer, 3)
    assert_allclose(found, [0.25, 0, 0.75], atol=0.01)
    assert found[1] == 0


def test_weights_and_the_priority_of_a_new_item():
    buffer = prioritized(items=2, alpha=0.5, min_priority=0)
    buffer.update_priorities([0, 1], [1, -16])
    assert_allclose(frequencies(buffer, 2), [0.2, 0.8], atol=0.01)
    batch = buffer.sample(50, beta=1)
    assert_allclose(batch.weight, np.array([1, 0.25])[batch.ids], rtol=1e-6)
    buffer.add(0, 0, 0, 0, False, False)
    assert_allclose(frequencies(buffer, 3), np.array([1, 4, 4]) / 9, atol=0.01)


@pytest.mark.parametrize(
    ("ids", "errors", "error"),
    [
        ([0, 1, 2], [1, np.nan, 2], ValueError),
        ([0, 1], [5, np.inf], ValueError),
        ([0, 3], [5, 5], IndexError),
        ([0, -1], [5, 5], IndexError),
        ([0, 1], [[5], [5]], ValueError),
        ([0.0, 1.0], [5, 5], TypeError),
    ],
)
def test_a_refused_priority_update_changes_nothing(ids, errors, error):
    buffer = prioritized(items=3)
    before = pickle.dumps(buffer)
    with pytest.raises(error):
        buffer.update_priorities(ids, errors)
    assert pickle.dumps(buffer) == before


def test_nothing_to_sample_is_an_error():
    buffer = prioritized(items=1, min_priority=0)
    buffer.update_priorities([0], [0])
    for empty, message in [(uniform(), "empty"), (prioritized(), "empty"), (buffer, "every priority is 0")]:
        with pytest.raises(ValueError, match=message):
            empty.sample(1)


def test_copies_carry_on_the_same_random_stream(tmp_path):
    buffer, restored = (prioritized(items=items, n_step=2, frame_stack=2) for items in (13, 3))
    buffer.update_priorities(buffer.sample(3).ids, [0.1, 2, 3])
    np.savez(tmp_path / "buffer.npz", **buffer.state())
    with np.load(tmp_path / "buffer.npz") as saved:
        restored.restore(saved)
    results = []
    for twin in [pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer), copy.copy(buffer), restored, buffer]:
        twin.add(13, 1, 1, 14, False, False)
        results.append(vars(twin.sample(40)))
    np.testing.assert_equal(results[1:], results[:-1])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda buffer: pickle.loads(pickle.dumps(buffer, 5))])
def test_a_copy_of_a_full_buffer_shares_no_rows(duplicate):
    buffer = uniform(4, Box(0, 1, (100,)))
    buffer.extend(np.zeros((4, 100)), [0] * 4, [0] * 4, np.zeros((4, 100)), [0] * 4, [0] * 4)
    duplicate(buffer).add(np.ones(100), 1, 1, np.ones(100), False, False)
    assert not buffer.sample(100).obs.any()


def test_a_damaged_state_is_refused_or_harmless():
    rng, refused = np.random.default_rng(0), 0
    options = {"capacity": 9, "n_step": 3, "frame_stack": 2, "n_envs": 2, "autoreset": "NextStep"}
    for steps in rng.integers(1, 12, 1500):
        buffer = prioritized(**options)
        columns = *np.zeros((5, steps, 2)), rng.random((steps, 2)) < 0.2
        buffer.extend(*columns)
        state = buffer.state()
        name = rng.choice(list(state))
        array = np.array(state[name])
        if array.size:
            array.flat[rng.integers(array.size)] = rng.choice([-1, 0, 1, 2, 3, 10**9]).astype(array.dtype)
        try:
            buffer.restore(state | {name: array[1:] if array.ndim and rng.random() < 0.1 else array})
        except ValueError:
            refused += 1
            np.testing.assert_equal(buffer.state(), state)
        for _ in range(3):
            if len(buffer) and buffer.state()["masses"].any():
                assert set(buffer.sample(30).action) <= {0, 1, 2}
            buffer.extend(*columns)
    assert refused > 500


def test_only_the_kernels_module_imports_numba():
    code = """
import sys, gymnasium, numpy as np, fastrl as rl
space = gymnasium.spaces.Discrete(2)
buffer = rl.PrioritizedReplayBuffer(4, space, space, gamma=0.9)
buffer.add(0, 0, 1.0, 1, False, False)
rl.discounted_returns(buffer.sample(2).reward, 0.9)
rl.td_update(np.zeros(2), 0, 1.0, 1, False, gamma=0.9, learning_rate=0.1)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.mark.parametrize("size", [1, 600])
@pytest.mark.parametrize("dtype", DTYPES[:-2])
def test_whole_numbers_are_stored_exactly_or_refused(dtype, size):
    buffer = uniform(1, NUMBER, extras={"x": ((size,), dtype)})
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for number, given in itertools.product([low - 1, low, 1, 0.5, 2**24 + 2, 2**60 + 1, high, high + 1], DTYPES):
        x = np.zeros(size, given)
        with contextlib.suppress(OverflowError):
            x[-1] = number
        if low <= x[-1].item() <= high and x[-1].item() % 1 == 0:
            buffer.add(0, 0, 0, 0, False, False, x=x)
            assert buffer.sample(1).x[0].tolist() == x.tolist()
        else:
            with pytest.raises(ValueError, match=r"x holds .* does not fit"):
                buffer.add(0, 0, 0, 0, False, False, x=x)


@pytest.mark.parametrize("size", [2, 600])
def test_floats_keep_infinities_but_never_overflow(size):
    for dtype, too_large in [("f2", 65520), ("f4", 1e39)]:
        buffer, x = uniform(1, NUMBER, extras={"x": ((size,), dtype)}), np.linspace(-3, 3, size)
        for last in (0.1, np.inf, np.nan):
            x[-1] = last
            buffer.add(0, 0, 0, 0, False, False, x=x)
            assert_array_equal(buffer.sample(1).x[0], x.astype(dtype))
        x[0] = too_large
        with pytest.raises(ValueError, match="does not fit"):
            buffer.add(0, 0, 0, 0, False, False, x=x)


def test_each_element_keeps_to_its_own_range():
    buffer, good = uniform(20, MultiDiscrete([2, 9], start=[0, 1])), np.tile([1, 9], (20, 1))
    buffer.extend(good, *np.zeros((2, 20)), good, *np.zeros((2, 20)))
    buffer.restore(buffer.state())
    for bad in (good[:, ::-1], good * [1, 0]):
        with pytest.raises(ValueError, match="outside its space"):
            buffer.extend(bad, *np.zeros((2, 20)), good, *np.zeros((2, 20)))


@pytest.mark.parametrize("alpha", [0, 0.3, 0.5, 0.999, 1])
@pytest.mark.parametrize("least", [0, 1e-310, 1e-300])
def test_masses_are_powers_of_priorities(least, alpha):
    buffer, priorities = prioritized(700, alpha=alpha, min_priority=0), np.r_[least, np.logspace(-300, 149, 699)]
    buffer.extend(*np.zeros((6, 700)))
    buffer.update_priorities(range(700), priorities)
    assert_allclose(buffer.state()["masses"], priorities**alpha, rtol=1e-12)


@pytest.mark.parametrize("copied", [False, True])
def test_restore_keeps_the_rows_only_if_told_to(copied):
    source, buffer = prioritized(items=9), prioritized()
    state = source.state()
    memory = np.empty(state["rows"].size + 64, np.uint8)
    rows = memory[-memory.ctypes.data % 64 :][: state["rows"].size].reshape(state["rows"].shape)
    rows[:] = state["rows"]
    buffer.restore(state | {"rows": rows}, copy=copied)
    assert np.shares_memory(rows, buffer.state(copy=False)["rows"]) != copied
    del memory, rows
    for each in (source, buffer):
        each.add(9, 1, 1, 10, False, False)
    assert contents(buffer) == contents(source)
