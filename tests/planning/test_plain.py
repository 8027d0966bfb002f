"""An MDP as plain data, and back."""

import enum
import json
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_equal

import fastrl as rl
from fastrl import MDP
from fastrl.mdp import from_plain, to_plain

pytestmark = pytest.mark.filterwarnings("error")
LABELS = [None, True, 2**70, -0.5, np.inf, "é\ud800", b"\xff", (), (1, ("a", np.int64(2))), frozenset({1, "a", (b"",)})]


def ring(states):
    following = dict(zip(states, [*states[1:], states[0]], strict=True))
    return MDP.from_function(lambda s, a: [(1, following[s], len(a))], actions=["go", "run"], states=states)


def dense(**options):
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(12), (12, 3)).astype(np.float32)
    return MDP.from_arrays(P, rng.normal(size=P.shape), mask=np.arange(36).reshape(12, 3) % 5 > 0, **options)


MODELS = {
    "dense": dense,
    "dense with endings": lambda: dense(terminal=[0, 5], start=3, max_steps=7),
    "only terminal states": lambda: dense(terminal=range(12)),
    "cliff": lambda: MDP.from_gymnasium("CliffWalkingSlippery-v1"),
    "maze": lambda: rl.envs.maze("S.#\nS.G", slip=0.1),
    "labels": lambda: ring(LABELS),
    "range": lambda: ring(range(30, 0, -7)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_bit_for_bit(name, tmp_path):
    mdp = MODELS[name]()
    settings, arrays = to_plain(mdp)
    np.savez(tmp_path / "mdp.npz", **arrays)
    with np.load(tmp_path / "mdp.npz", allow_pickle=False) as file:
        again = from_plain(json.loads(json.dumps(settings, allow_nan=False)), file)
    for field in ("states", "actions", "max_steps", "observation_space", "action_space"):
        assert getattr(again, field) == getattr(mdp, field)
    assert list(map(type, again.states)) == list(map(type, mdp.states))
    assert_equal(*[(*m.outcomes(), m.terminal, m.start_probs, m.mask, rl.solve(m, 0.9).q) for m in (mdp, again)])


def test_other_labels_are_refused_or_dropped():
    mdp = ring(list(enum.IntEnum("Light", "RED GREEN")))
    with pytest.raises(TypeError, match=r"RED.*drop_other_labels"):
        to_plain(mdp)
    again = from_plain(*to_plain(mdp, drop_other_labels=True))
    assert (again.states, again.actions) == (range(2), ("go", "run"))


def text(string):
    return np.frombuffer(string.encode(), np.uint8)


@pytest.mark.parametrize(
    ("settings", "arrays", "message"),
    [
        ({"states": [0, 10**9, 1]}, {"states": None}, "pair_start must have 1,000,000,001 entries"),
        ({"states": [0, 10**30, 1]}, {"states": None}, "too large"),
        ({"actions": [0, 10**9, 1]}, {"actions": None}, "between 1 and 10,000,000 actions"),
        ({"max_steps": "many"}, {}, "max_steps"),
        ({"colour": 1}, {}, "settings must be"),
        ({}, {"prob": None}, "prob is missing"),
        ({}, {"column": np.zeros(3)}, "column must be a vector of int32"),
        ({}, {"actions": text("[1,2,3,3]")}, "3 is listed twice"),
        ({}, {"actions": text('[{"eval":"1"}]')}, "unknown kind"),
        ({}, {"actions": text("[" * 10**5)}, "while decoding a JSON array"),
    ],
)
def test_bad_data_is_refused(settings, arrays, message):
    good_settings, good_arrays = to_plain(MODELS["maze"]())
    arrays = {name: array for name, array in (good_arrays | arrays).items() if array is not None}
    with pytest.raises(ValueError, match=f"not valid: .*{message}"):
        from_plain(good_settings | settings, arrays)


@pytest.mark.parametrize("name", ["dense with endings", "cliff", "maze"])
def test_damage_is_refused_or_leaves_a_sound_model(name):
    settings, arrays = to_plain(MODELS[name]())
    rng, accepted = np.random.default_rng(0), []
    for key in [*arrays] * 12:
        damaged = arrays[key].copy()
        damaged.view(np.uint8)[rng.integers(damaged.nbytes)] ^= 1 << rng.integers(8)
        with pytest.raises(ValueError, match="not valid"):
            from_plain(settings, arrays | {key: arrays[key][:-1]})
        with suppress(ValueError):
            accepted.append(from_plain(settings, arrays | {key: damaged}))
    assert accepted
    for mdp in accepted:
        first, next_state, prob, _, _ = mdp.outcomes()
        assert 0 <= next_state.min() <= next_state.max() < mdp.n_states
        assert np.add.reduceat(prob, np.unique(first)[:-1]) == pytest.approx(1, abs=1e-12)
