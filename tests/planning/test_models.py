"""The ways to state a model, and the ways to state it wrongly."""

import itertools
import pickle
import tracemalloc
import weakref

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastrl as rl
from fastrl import MDP

pytestmark = pytest.mark.filterwarnings("error")


def arrays(S=12, A=3, density=0.3):
    rng = np.random.default_rng(0)
    P = rng.random((S, A, S)) * (rng.random((S, A, S)) < density)
    P[:, :, 1] += 0.1
    return P / P.sum(axis=2, keepdims=True), rng.normal(size=(S, A, S))


def layouts(P, R, mask, **common):
    S, A, _ = P.shape
    flat_P, flat_R, mean = P.reshape(-1, S), R.reshape(-1, S), (P * R).sum(axis=2)
    by_action = [[sp.csc_matrix(x[:, a]) for a in range(A)] for x in (P, R)]
    for p, r in [
        (P, R),
        (P.tolist(), mean.tolist()),
        (np.asfortranarray(P), mean),
        (sp.csr_array(flat_P), R),
        by_action,
    ]:
        yield MDP.from_arrays(p, r, mask=mask, **common)
    for kind in (sp.csr_matrix, sp.coo_array, sp.lil_array, sp.dok_array, sp.bsr_array):
        yield MDP.from_arrays(kind(flat_P), kind(flat_R), mask=mask.astype(int), **common)
    yield MDP.from_arrays(P.swapaxes(0, 1), R.swapaxes(0, 1), action_first=True, mask=mask, **common)
    yield MDP.from_arrays(P, np.where(mask, mean, -np.inf), **common)
    s, a = np.random.default_rng(0).permutation(np.argwhere(mask)).T
    yield MDP.from_pairs(s, a, P[s, a], mean[s, a], **common)
    yield MDP.from_pairs(s.tolist(), a.astype(np.uint8), sp.csr_array(P[s, a]), R[s, a], **common)
    s, a, t = np.random.default_rng(0).permutation(np.argwhere(P * mask[..., None])).T
    yield MDP.from_transitions(s, a, t, P[s, a, t], R[s, a, t], **common)
    yield MDP.from_function(
        lambda s, a: zip(P[s, a], range(S), R[s, a], strict=True),
        actions=lambda s: np.flatnonzero(mask[s])[::-1],
        states=range(S),
        **common,
    )


@pytest.mark.parametrize("terminal", [[], [2, 5]])
@pytest.mark.parametrize("density", [0.2, 0.7, 1])
def test_every_way_in_gives_the_same_model(density, terminal):
    P, R = arrays(density=density)
    mask = np.arange(36).reshape(12, 3) % 5 > 0
    values, live = np.random.default_rng(1).normal(size=12), ~np.isin(np.arange(12), terminal)
    q = np.where(mask, (P * (R + 0.9 * values * live)).sum(axis=2), -np.inf) * live[:, None].astype(float).clip(1e-300)
    before = P.copy(), R.copy()
    for mdp in layouts(P, R, mask, terminal=terminal):
        mdp = pickle.loads(pickle.dumps(mdp))
        new_values, policy = rl.bellman_backup(mdp, values, 0.9)
        assert_allclose(new_values, q.max(axis=1) * live, atol=1e-12)
        assert_array_equal(policy, q.argmax(axis=1) * live)
        assert_array_equal(mdp.mask, mask | ~live[:, None])
        assert_allclose(mdp.start_probs, live / live.sum())
        first, next_state, prob, reward, terminated = mdp.outcomes()
        drawn = sp.csr_array((prob, next_state, first), shape=(36, 12)).toarray().reshape(P.shape)
        assert_allclose(drawn, P * (mask & live[:, None])[..., None])
        assert prob @ reward == pytest.approx((drawn * R).sum()) and prob.min() > 0
        assert_array_equal(terminated, ~live[next_state])
    assert_array_equal(before, (P, R))


def test_a_model_shares_nothing_with_its_caller():
    P, R, terminal = sp.csr_array(np.full((2, 2), 0.5)), np.array([[0.0], [2.0]]), np.zeros(2, bool)
    mdp = MDP.from_arrays(P, R, terminal=terminal)
    P.indices[:], P.data[:], R[:], terminal[:] = 10**9, 7, 7, True
    assert_allclose(rl.solve(mdp, 0.99).values, [99, 101])
    assert not mdp.terminal.any() and not mdp.terminal.flags.writeable
    assert weakref.ref(mdp)() in {mdp}


def test_memory_follows_the_nonzeros():
    n = 200_000
    P = sp.csr_array((np.ones(n), (np.arange(n) + 1) % n, np.arange(n + 1)))
    tracemalloc.start()
    mdp = MDP.from_arrays([P, P.T], [2 * P, P.T])
    best = rl.solve(mdp, 0.99)
    assert_allclose([best.q[:, 0], rl.evaluate_policy(mdp, best.policy, 0.99).values], 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * n


def test_float32_rows_are_accepted():
    outcomes = MDP.from_arrays(np.full((10, 1, 10), 0.1, np.float32), np.zeros(10)).outcomes()
    assert_allclose(outcomes.prob.reshape(10, 10).sum(axis=1), 1, rtol=1e-15)


@pytest.mark.parametrize("convert", [np.array, lambda P: sp.csr_array(P.reshape(-1, 2))])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.4], "sum to 0.9"),
        ([1.5, -0.5], "-0.5"),
        ([np.nan, 1], "nan"),
        ([np.inf, 0], "inf"),
        ([0, 0], "sum to 0"),
    ],
)
def test_a_bad_row_is_named(convert, row, message):
    P = np.full((2, 3, 2), 0.5)
    P[1, 2] = row
    with pytest.raises(ValueError, match=f"state 1, action 2 .*{message}"):
        MDP.from_arrays(convert(P), [0, 0])


def corrupt(kind, field, value):
    P = kind(np.full((2, 2), 0.5))
    getattr(P, field)[1] = value
    return P


HALVES = np.full((2, 3, 2), 0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MDP.from_arrays(corrupt(sp.csr_array, "indices", 9), [0, 0]), "state 0, action 0 leads to state 9"),
        (lambda: MDP.from_arrays(corrupt(sp.csr_array, "indices", -1), np.ones((2, 1, 2))), "leads to state -1"),
        (lambda: MDP.from_arrays([corrupt(sp.csr_array, "indices", 9)] * 2, [0, 0]), "leads to state 9"),
        (lambda: MDP.from_arrays(corrupt(sp.csr_array, "indptr", 10**9), [0, 0]), "corrupt"),
        (lambda: MDP.from_arrays(corrupt(sp.csc_array, "indices", 10**9), [0, 0]), "corrupt"),
        (lambda: MDP.from_arrays(corrupt(sp.coo_array, "row", 10**9), [0, 0]), "corrupt"),
        (lambda: MDP.from_arrays(HALVES.swapaxes(0, 1), [0, 0]), "action_first=True"),
        (lambda: MDP.from_arrays([np.eye(2), np.eye(2)], [0, 0]), "ambiguous"),
        (lambda: MDP.from_arrays(HALVES, np.zeros((3, 2))), "R must have shape"),
        (lambda: MDP.from_arrays(HALVES, [0, np.nan]), "state 1, action 0 has a reward of nan"),
        (lambda: MDP.from_arrays(HALVES, [0, 0], mask=[[1, 1, 1], [0, 0, 0]]), "state 1 has no allowed action"),
        (lambda: MDP.from_arrays(HALVES, [0, 0], terminal=[2]), "2 is not one of the model's states"),
        (lambda: MDP.from_arrays(HALVES, [0, 0], start_probs=[0.5, 0.4]), "sums to 0.9"),
        (lambda: MDP.from_arrays(HALVES, [0, 0], start=0, start_probs=[1, 0]), "not both"),
        (lambda: MDP.from_pairs([0, 1, 1], [0, 4, 4], HALVES[0], [0] * 3), "state 1, action 4 is given twice"),
        (lambda: MDP.from_pairs([0, 1, 2], [0, 0, 0], HALVES[0], [0] * 3), "state 2, action 0 is out of range"),
        (lambda: MDP.from_transitions(["a"], ["go"], ["b"], [1], [0]), "state 'b' has no allowed action"),
        (
            lambda: MDP.from_transitions(["a"] * 2, ["go"] * 2, ["a"] * 2, [1, 1], [0, 0]),
            "'a', action 'go' .* sum to 2",
        ),
        (lambda: MDP.from_transitions([0], [0], [np.nan], [1], [0]), "next_state has a missing value"),
        (lambda: MDP.from_transitions([0], [0], [0], [1], [0, 0]), "reward must have shape"),
        (lambda: MDP.from_transitions([0], [0], [0], [1], [0], states=[0, 0]), "state 0 is listed twice"),
        (
            lambda: MDP.from_function(lambda s, a: [(1, s + 1, 0)], actions=[0], start=0, max_states=999),
            "max_states=999",
        ),
        (lambda: MDP.from_function(print, actions=[0], states=itertools.count(), max_states=999), "max_states"),
        (lambda: MDP.from_function(lambda s, a: [(1, 5, 0)], actions="x", states=[0]), "action 'x' leads to 5"),
        (lambda: MDP.from_function(lambda s, a: [(1, s)], actions="x", start=0), "state 0, action 'x' gave"),
        (lambda: MDP.from_function(lambda s, a: [(1, s, 0)], actions=lambda s: "xx", start=0), "'x' is given twice"),
        (lambda: MDP.from_function(print, actions=[0]), "give states"),
        (lambda: MDP.from_gymnasium(gym.make("Taxi-v4", fickle_passenger=True)), "fickle_passenger"),
        (lambda: MDP.from_gymnasium(gym.wrappers.TransformReward(gym.make("Taxi-v4"), abs)), "TransformReward"),
        (lambda: MDP.from_gymnasium("CartPole-v1"), "no transition table"),
    ],
)
def test_bad_models_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_labels_from_a_data_frame():
    rows = [
        ("worn", "run", "worn", 0.5, 4, False),
        ("new", "run", "worn", 1, 10, False),
        ("worn", "sell", None, 1, 6, True),
        ("worn", "run", "scrap", 0.5, 0, False),
    ]
    frame = pd.DataFrame(rows, index=[7, 3, 5, 1])
    mdp = MDP.from_transitions(*[frame[column] for column in frame], terminal="scrap", start="new")
    assert (mdp.states, mdp.actions) == (("new", "scrap", "worn"), ("run", "sell"))
    table = rl.policy_iteration(mdp, 1).table()
    assert table == [("new", "run", pytest.approx(16)), ("scrap", None, 0), ("worn", "sell", pytest.approx(6))]
    assert list(pd.DataFrame(table)) == ["state", "action", "value"]
    mixed = mdp.policy({"new": "run", "worn": {"run": 0.5, "sell": 0.5}})
    assert rl.evaluate_policy(mdp, mixed, 1).value("worn") == pytest.approx(4 / 0.75)
    with pytest.raises(ValueError, match="'sell' in state 'new'"):
        mdp.policy(lambda state: "sell")


def test_reachable_states_are_found():
    def outcomes(state, action):
        yield 0, "never", 0
        yield 1, state - action, -1, state - action <= 0

    mdp = MDP.from_function(outcomes, actions=[4, 2], start=6)
    assert (mdp.states, mdp.actions, mdp.terminal.tolist()) == ((-2, 0, 2, 4, 6), (4, 2), [1, 1, 0, 0, 0])
    assert rl.solve(mdp, 1).value(6) == pytest.approx(-2)
    assert MDP.from_function(outcomes, actions=[2], start=6, terminal=lambda s: s < 5).states == (4, 6)
    assert MDP.from_function(lambda s, a: [(1, "end", 0)], actions=[0], start=(0, 1)).states == ((0, 1), "end")


def test_slippery_cliff_keeps_each_outcome_s_reward():
    mdp = MDP.from_gymnasium("CliffWalkingSlippery-v1")
    first, next_state, _, reward, _ = mdp.outcomes()
    up_from_start = slice(first[36 * 4], first[36 * 4 + 1])
    assert sorted(reward[up_from_start][next_state[up_from_start] == 36]) == [-100, -1]
    assert rl.solve(mdp, 0).q[36, 0] == pytest.approx(-34)


def test_gymnasium_spaces_start_and_limit_carry_over():
    class Offset(gym.Env):
        def __init__(self):
            self.observation_space, self.action_space = (
                gym.spaces.Discrete(2, start=10),
                gym.spaces.Discrete(2, start=-1),
            )
            self.P = {s: {a: [(1.0, 11 + a, a, False)] for a in (-1, 0)} for s in (10, 11)}

    mdp = MDP.from_gymnasium(Offset())
    assert (mdp.observation_space, mdp.action_space) == (Offset().observation_space, Offset().action_space)
    assert mdp.outcomes().next_state.tolist() == [0, 1, 0, 1] and rl.solve(mdp, 0.5).action(10) == 0
    lake = MDP.from_gymnasium("FrozenLake-v1")
    assert (lake.max_steps, lake.start_probs[0]) == (100, 1)


@pytest.mark.parametrize("text", ["S#.\n..G", "\r\n   s#.\r\n   ..g  \r\n\r\n", "\ufeff\tS#.\n\t..G\n"])
def test_maze_text(text):
    maze = rl.envs.maze(text)
    assert maze.states == ((0, 0), (0, 2), (1, 0), (1, 1), (1, 2))
    best = rl.solve(maze, 1)
    assert (best.value((0, 0)), best.action((0, 0)), maze.start_probs[0]) == (pytest.approx(-3), "down", 1)


def test_maze_slip():
    assert rl.solve(rl.envs.maze("SG", slip=0.2), 1).value((0, 0)) == pytest.approx(-1 / 0.8)


@pytest.mark.parametrize(("text", "message"), [("\nS.\n..G", "line 3"), ("S.\nxG", "line 2.*'x'"), ("S.", "no goal")])
def test_bad_maze_text(text, message):
    with pytest.raises(ValueError, match=message):
        rl.envs.maze(text)


def test_what_is_given_by_label_is_read_by_label():
    P, backwards = np.full((3, 1, 3), 1 / 3), [2, 1, 0]
    for terminal in (pd.Series([True, False, False], backwards), {0: False, 2: True}, pd.Series([2]), np.array(2)):
        assert MDP.from_arrays(P, [0, 0, 0], terminal=terminal).terminal.tolist() == [False, False, True]
    for values in (pd.Series([7, 0, 0], backwards), {2: 7}):
        plan = rl.backward_induction(MDP.from_arrays(P, [0, 0, 0]), 0, terminal_values=values)
        assert plan.values.tolist() == [[0, 0, 7]]
    with pytest.raises(ValueError, match="label 1 is given twice"):
        MDP.from_arrays(P, [0, 0, 0], start_probs=pd.Series([0.5, 0.5], [1, 1]))
    # An index that only counts the rows names no state.
    mdp = MDP.from_transitions(
        ["a"], [0], ["b"], [1], [0], terminal=pd.Series([False, True]), start_probs=pd.Series([1, 0])
    )
    assert mdp.terminal.tolist() == [False, True] and mdp.start_probs.tolist() == [1, 0]


def test_a_masked_array_is_refused():
    with pytest.raises(ValueError, match="R is a masked array"):
        MDP.from_arrays(np.ones((1, 2, 1)), np.ma.masked_array([[0, 9]], [[False, True]]))


@pytest.mark.parametrize("grow", [lambda s: (*s, 0), lambda s: (s,), lambda s: (s[0] * 16,)])
def test_labels_that_grow_for_ever_are_refused(grow):
    with pytest.raises(ValueError, match="keep growing"):
        MDP.from_function(lambda s, a: [(1, grow(s), 0)], actions=[0], start=(1,))


def test_an_error_in_the_users_function_names_the_state():
    def outcomes(state, action):
        yield 1, state - 1, 1 / state

    with pytest.raises(ZeroDivisionError, match="outcomes of state 0, action 'go'"):
        MDP.from_function(outcomes, actions=["go"], start=2)
    with pytest.raises(TypeError, match="actions of state 2"):
        MDP.from_function(outcomes, actions=lambda state: None, start=2)


def test_corrupt_matrices_that_scipy_does_not_check():
    columns, lists = sp.csc_array((2, 2)), sp.lil_array(np.eye(2))
    columns.indptr[1] = 10**6
    lists.data[1] += [0.0] * 1000
    for matrix in (columns, lists):
        with pytest.raises(ValueError, match="corrupt"):
            MDP.from_arrays(matrix, [0, 0])
