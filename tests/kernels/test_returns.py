import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl

# Every path through the kernels, and the edges of their tiles
SHAPES = [
    (1,),
    (3,),
    (513,),
    (1100,),
    (33_000,),
    (1, 5),
    (300, 2),
    (140, 7),
    (70, 9),
    (33, 64),
    (140, 65),
    (23, 600),
    (2, 1030),
]


def rollout(shape, dtype=np.float64, ends=0.03):
    rng = np.random.default_rng(shape)
    rewards, values, next_values = rng.standard_normal((3, *shape)).astype(dtype)
    return rewards, values, next_values, {"terminated": rng.random(shape) < ends, "truncated": rng.random(shape) < ends}


def naive_lambda(rewards, next_values, gamma, lam, terminated, truncated):
    out, next_values = np.zeros(rewards.shape), next_values.astype(float)
    for t in reversed(range(len(rewards))):
        ahead = next_values[t]
        if t + 1 < len(rewards):
            ahead = np.where(truncated[t], ahead, (1 - lam) * ahead + lam * out[t + 1])
        out[t] = rewards[t] + gamma * np.where(terminated[t], 0, ahead)
    return out


def naive_gae(rewards, values, next_values, gamma, lam, terminated, truncated):
    out = rewards + gamma * np.where(terminated, 0, next_values.astype(float)) - values
    for t in reversed(range(len(rewards) - 1)):
        out[t] += gamma * lam * np.where(terminated[t] | truncated[t], 0, out[t + 1])
    return out


def naive_n_step(rewards, next_values, gamma, n_step, terminated, truncated):
    out = one_step = rewards + gamma * np.where(terminated, 0, next_values.astype(float))
    for _ in range(min(n_step, len(rewards)) - 1):
        out = np.r_[
            np.where((terminated | truncated)[:-1], one_step[:-1], rewards[:-1] + gamma * out[1:]), one_step[-1:]
        ]
    return out


def all_returns(rewards, values, next_values, gamma=0.9, **options):
    return [
        rl.discounted_returns(rewards, gamma, next_values=next_values, **options),
        rl.gae(rewards, values, next_values, gamma, 0.8, **options),
        rl.lambda_returns(rewards, next_values, gamma, 0.8, **options),
        *(rl.n_step_returns(rewards, next_values, gamma, n_step, **options) for n_step in (3, 11, 50)),
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_matches_its_recurrence(shape, dtype):
    rewards, values, next_values, flags = rollout(shape, dtype)

    def check(result, expected):
        assert result.dtype == dtype
        assert_allclose(result, expected, rtol=0, atol=1e-5 if dtype == np.float32 else 1e-12)

    for gamma, lam in [(0.9, 0.8), (1, 1), (0, 0.5), (0.99, 0)]:
        result = rl.discounted_returns(rewards, gamma, next_values=next_values, **flags)
        check(result, naive_lambda(rewards, next_values, gamma, 1, **flags))
        check(rl.discounted_returns(rewards, gamma, **flags), naive_lambda(rewards, 0 * values, gamma, 1, **flags))
        for ours, naive, arguments in [
            (rl.gae, naive_gae, (rewards, values, next_values, gamma, lam)),
            (rl.lambda_returns, naive_lambda, (rewards, next_values, gamma, lam)),
        ]:
            check(ours(*arguments, **flags), naive(*arguments, **flags))
    for n_step in [1, 2, 8, 9, 11, 48, 49, 139, 10**12]:
        arguments = rewards, next_values, 0.97, n_step
        check(rl.n_step_returns(*arguments, **flags), naive_n_step(*arguments, **flags))


@pytest.mark.parametrize("shape", SHAPES)
def test_identities(shape):
    rewards, values, next_values, flags = rollout(shape)
    next_values[:-1] = np.where(flags["truncated"][:-1], next_values[:-1], values[1:])
    returns = rl.discounted_returns(rewards, 0.9, next_values=next_values, **flags)
    assert_allclose(rl.gae(rewards, values, next_values, 0.9, 1, **flags), returns - values, atol=1e-12)
    targets = rl.lambda_returns(rewards, next_values, 0.9, 0.7, **flags)
    assert_allclose(rl.gae(rewards, values, next_values, 0.9, 0.7, **flags), targets - values, atol=1e-12)
    one_step = rl.n_step_returns(rewards, next_values, 0.9, 1, **flags)
    assert_allclose(rl.lambda_returns(rewards, next_values, 0.9, 0, **flags), one_step, atol=1e-12)


def test_truncation_bootstraps_and_termination_does_not():
    rewards, next_values = [1, 1, 100], [0, 10, 0]
    for terminated, truncated, expected in [
        ([0, 0, 1], [0, 1, 0], [4, 6, 100]),
        ([0, 1, 1], [0, 0, 0], [1.5, 1, 100]),
        ([0, 1, 1], [0, 1, 0], [1.5, 1, 100]),
    ]:
        flags = {"terminated": terminated, "truncated": truncated}
        assert_array_equal(rl.gae(rewards, [0, 0, 0], next_values, 0.5, 1, **flags), expected)
        assert_array_equal(rl.lambda_returns(rewards, next_values, 0.5, 1, **flags), expected)
        assert_array_equal(rl.n_step_returns(rewards, next_values, 0.5, 2, **flags), expected)
        assert_array_equal(rl.discounted_returns(rewards, 0.5, next_values=next_values, **flags), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_last_value_is_enough_without_truncation(shape):
    rewards, values, next_values, flags = rollout(shape)
    next_values[:-1] = values[1:]
    flags["truncated"][:-1] &= flags["terminated"][:-1]
    for function in (
        lambda later: rl.gae(rewards, values, later, 0.9, 0.8, **flags),
        lambda later: rl.discounted_returns(rewards, 0.9, next_values=later, **flags),
    ):
        assert_array_equal(function(next_values[-1]), function(next_values))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_nan_is_named_unless_it_is_not_used(shape, dtype):
    rewards, values, next_values, flags = rollout(shape, dtype, ends=0)
    step = len(rewards) // 2
    flags["truncated"][step] = True
    calls = [
        lambda: rl.gae(rewards, values, next_values, 0.9, 0.8, **flags),
        lambda: rl.discounted_returns(rewards, 0.9, next_values=next_values, **flags),
        lambda: rl.lambda_returns(rewards, next_values, 0.9, 0.8, **flags),
        lambda: rl.n_step_returns(rewards, next_values, 0.9, 3, **flags),
        lambda: rl.n_step_returns(rewards, next_values, 0.9, 50, **flags),
    ]
    for name, array in {"rewards": rewards, "values": values, "next_values": next_values}.items():
        array.reshape(len(array), -1)[step, -1] = np.nan
        for call in calls[: 1 if name == "values" else None]:
            with pytest.raises(ValueError, match=f"^{name} holds NaN at step {step}$"):
                call()
        array[step] = 0
    next_values[step], flags["terminated"][step] = np.nan, True
    assert all(np.isfinite(call()).all() for call in calls)


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
@pytest.mark.parametrize("shape", SHAPES[1:])
def test_nothing_crosses_an_episodes_end(shape, flag):
    rewards, values, next_values, flags = rollout(shape, ends=0)
    cut = (len(rewards) + 1) // 2
    flags[flag][cut - 1] = True
    clean = all_returns(rewards, values, next_values, **flags)
    rewards[cut:] = values[cut:] = next_values[cut - (flag == "terminated") :] = np.inf
    for result, expected in zip(all_returns(rewards, values, next_values, **flags), clean, strict=True):
        assert_allclose(result[:cut], expected[:cut], atol=1e-12)


@pytest.mark.parametrize("width", [1, 64])
def test_float32_keeps_its_precision_over_long_horizons(width):
    rewards = np.full((30_000, width), 0.1, np.float32)
    assert_allclose(rl.discounted_returns(rewards, 1)[0], 3000, rtol=1e-6)


def test_rewards_as_people_have_them():
    read_only = np.ones(3)
    read_only.flags.writeable = False
    dtypes = [bool, "i1", "u2", int, "u8", "f2", ">f8", np.longdouble, object]
    for rewards in [[1, 1, 1], np.ones(6)[::-2], read_only, *(np.ones(3, dtype) for dtype in dtypes)]:
        assert_array_equal(rl.discounted_returns(rewards, 0.5), [1.75, 1.5, 1])
        assert_array_equal(rewards, [1, 1, 1])
    assert rl.discounted_returns([], 0.5).shape == (0,)
    assert rl.discounted_returns(np.ones((4, 0)), 0.5).shape == (4, 0)


def test_tensors_go_in_as_they_are():
    torch = pytest.importorskip("torch")
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        rewards = torch.ones(3, dtype=dtype, requires_grad=True)
        assert_array_equal(rl.discounted_returns(rewards, 0.5), [1.75, 1.5, 1])
        assert_array_equal(rl.discounted_returns([*rewards[:2], 1], 0.5), [1.75, 1.5, 1])
    values = torch.zeros(2, requires_grad=True)
    rl.td_update(values, torch.tensor([1]), rewards[:1], [0], torch.tensor([True]), gamma=1, learning_rate=0.5)
    assert values.tolist() == [0, 0.5]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_numeric_flags_and_fortran_order(dtype):
    rewards, values, next_values, flags = rollout((40, 70))
    numeric = {name: np.asfortranarray(flag, dtype) for name, flag in flags.items()}
    expected = all_returns(rewards, values, next_values, **flags)
    assert_array_equal(all_returns(np.asfortranarray(rewards), values, next_values, **numeric), expected)
    with pytest.raises(ValueError, match="terminated must be True, False, 0 or 1, not 2"):
        rl.discounted_returns([1, 1], 0.5, terminated=np.array([0, 2], dtype))


@pytest.mark.parametrize("shape", [(700,), (40, 70)])
def test_out_may_be_strided_or_an_input(shape):
    for which in range(5):
        for place in range(5):
            rewards, values, _, flags = rollout(shape)
            both = np.r_[values, values[:1]]
            arguments = rewards, both[:-1], both[1:]
            expected = all_returns(*arguments, **flags)[which]
            out = [*arguments, np.empty((*shape, 2))[..., 0], np.empty(shape, np.float32)][place]
            function, args, options = [
                (rl.discounted_returns, (rewards, 0.9), {"next_values": both[1:]}),
                (rl.gae, (*arguments, 0.9, 0.8), {}),
                (rl.lambda_returns, (rewards, both[1:], 0.9, 0.8), {}),
                (rl.n_step_returns, (rewards, both[1:], 0.9, 3), {}),
                (rl.n_step_returns, (rewards, both[1:], 0.9, 11), {}),
            ][which]
            assert function(*args, out=out, **options, **flags) is out
            assert_allclose(out, expected, atol=1e-5)


def test_a_refusal_keeps_an_input_that_is_also_out():
    rewards = np.ones(3)
    with pytest.raises(ValueError, match="values holds NaN at step 1"):
        rl.gae(rewards, [0, np.nan, 0], 0, 0.9, 0.9, out=rewards)
    assert_array_equal(rewards, 1)
    rewards[1:] = np.inf, -np.inf
    assert_array_equal(rl.discounted_returns(rewards, 0.9, out=rewards), [np.nan, np.nan, -np.inf])


ONES = np.ones((4, 2))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"gamma": 1.1}, ValueError, "gamma"),
        ({"lam": np.nan}, ValueError, "lam"),
        ({"gamma": "0.9"}, TypeError, "gamma"),
        ({"rewards": 1.0}, ValueError, "rewards must have shape"),
        ({"rewards": np.ones((4, 2, 1))}, ValueError, "rewards must have shape"),
        ({"rewards": [[1], [1, 2]]}, ValueError, "rewards must be a rectangular"),
        ({"rewards": ONES * 1j}, TypeError, "rewards"),
        ({"values": None}, TypeError, "values"),
        ({"values": np.ones((4, 1))}, ValueError, r"values must have the shape of rewards, \(4, 2\), not \(4, 1\)"),
        ({"next_values": np.ones(4)}, ValueError, "next_values must have the shape"),
        ({"next_values": 0.0}, ValueError, "next_values must have the shape"),
        ({"next_values": np.ones(2), "truncated": np.eye(4, 2, -2)}, ValueError, "step 2 is truncated"),
        ({"terminated": np.zeros(4)}, ValueError, "terminated must have the shape"),
        ({"truncated": ONES / 2}, ValueError, "truncated"),
        ({"out": np.ones((2, 4))}, ValueError, "out must have the shape"),
        ({"out": ONES.astype(int)}, TypeError, "out"),
        ({"out": ONES.tolist()}, TypeError, "out"),
        ({"out": np.broadcast_to(1.0, (4, 2))}, ValueError, "read-only"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        rl.gae(**{"rewards": ONES, "values": ONES, "next_values": ONES, "gamma": 0.9, "lam": 0.9} | change)


def work(seed):
    return rl.discounted_returns(np.random.default_rng(seed).random(200_000), 0.99).sum()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_workers_give_the_serial_result():
    serial = [work(seed) for seed in range(4)]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(work, range(4))) == serial
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map_async(work, range(4)).get(60) == serial
