"""A file that is not what it claims to be gets an error that names it, and never reaches a kernel."""

import contextlib
import copy
import io
import json
import zipfile

import numpy as np
import pytest
from every_agent import AGENTS

import fastrl as rl


def contents(path):
    with np.load(path) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("header").tobytes()), arrays


def write(path, header, arrays):
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@pytest.fixture
def saved(tmp_path):
    agent = AGENTS["dqn"](seed=0)
    agent.learn(100)
    agent.save(tmp_path / "run.npz")
    return tmp_path / "run.npz"


def assert_refused(path, words):
    with pytest.raises(ValueError, match=rf"run\.npz.*{words}"):
        rl.load(path)


def test_empty_cut_off_and_foreign_files(saved):
    whole = saved.read_bytes()
    for data, words in [(b"", "empty"), (whole[:-40], "cut off"), (whole[:10], "cut off"), (b"a,b\n1,2\n", "not a")]:
        saved.write_bytes(data)
        assert_refused(saved, words)
    for arrays in ({"weights": np.ones(3)}, {"header": np.ones(3)}):
        np.savez(saved, **arrays)
        assert_refused(saved, "not saved by fastrl")


def test_a_changed_byte_is_noticed_or_harmless(saved):
    whole, original = saved.read_bytes(), rl.load(saved)
    rng, n_refused = np.random.default_rng(0), 0
    for position in rng.integers(len(whole), size=150):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << rng.integers(8)]) + whole[position + 1 :])
        try:
            np.testing.assert_equal(rl.load(saved).network.params, original.network.params)
        except ValueError as error:
            assert "run.npz" in str(error)
            n_refused += 1
    assert n_refused > 75


def test_a_newer_format(saved):
    header, arrays = contents(saved)
    write(saved, header | {"fastrl_format": 2}, arrays)
    assert_refused(saved, "upgrade fastrl")


def test_pickled_objects(saved):
    header, arrays = contents(saved)
    write(saved, header, arrays | {"extra": np.array([print], object)})
    assert_refused(saved, "pickled")


def test_absurd_sizes(saved):
    header, arrays = contents(saved)
    declaration = io.BytesIO()
    np.lib.format.write_array_header_1_0(declaration, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("extra.npy", declaration.getvalue())
    assert_refused(saved, "declares the shape")

    np.savez_compressed(saved, header=np.zeros(10**7, np.uint8))
    assert_refused(saved, "declares more data")

    for name, size in [("hidden", ["tuple", [10**6] * 3]), ("buffer_size", 10**15), ("batch_size", 10**13)]:
        write(saved, header | {"arguments": header["arguments"] | {name: size}}, arrays)
        assert_refused(saved, "(most|limit|memory)")


def test_arrays_that_contradict_the_settings(saved):
    header, arrays = contents(saved)
    write(saved, header | {"arguments": header["arguments"] | {"hidden": ["tuple", [13]]}}, arrays)
    assert_refused(saved, "shape")
    write(saved, header, {name: array for name, array in arrays.items() if name != "run.record"})
    assert_refused(saved, "run.record is missing")
    write(saved, header, arrays | {"run.unknown": np.ones(1)})
    assert_refused(saved, "does not belong")


@pytest.mark.parametrize("name", ["os.system", "load", "MDP", "callbacks"])
def test_only_agents_can_be_named(saved, name):
    header, arrays = contents(saved)
    write(saved, header | {"class": name}, arrays)
    assert_refused(saved, "not one of fastrl's agents")


def damaged_states(header, arrays):
    """Each whole number, and each array that could hold an index, set in turn to values that are out of range."""
    for name, value in header["numbers"].items():
        for wrong in (not value,) if isinstance(value, bool) else (-5, 2**40) if isinstance(value, int) else (np.nan,):
            changed = copy.deepcopy(header)
            changed["numbers"][name] = wrong
            yield changed, arrays
    for name, array in arrays.items():
        if array.size and array.dtype.kind in "iub":
            for wrong in (-5, 2**30 + 99):
                yield header, arrays | {name: np.full(array.shape, wrong).astype(array.dtype)}
        elif array.size:
            yield header, arrays | {name: np.full_like(array, np.nan)}
        if array.ndim:
            yield header, arrays | {name: array[: len(array) // 2]}


@pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)
def test_any_damaged_state_is_refused_or_runs_safely(make, tmp_path):
    """A wrong index that got through would crash here, or raise IndexError under `make test-bounds`."""
    agent, path, n_refused = make(seed=0), tmp_path / "run.npz", 0
    agent.learn(131)
    agent.save(path)
    for header, arrays in damaged_states(*contents(path)):
        write(path, header, arrays)
        try:
            loaded = rl.load(path)
        except ValueError as error:
            assert "run.npz" in str(error)
            n_refused += 1
            continue
        with contextlib.suppress(FloatingPointError, ValueError):
            loaded.learn(80)
            loaded.evaluate(1, max_steps=5)
    assert n_refused > 5
