"""Files that earlier versions saved still open, whole.

When the format's number goes up, run this module to add a folder for it. Never change the older folders.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from every_agent import AGENTS

import fastrl as rl
from fastrl._archive import FORMAT

SAVED = Path(__file__).with_name("saved")
AGENT_FILES = sorted(set(SAVED.glob("*/*.npz")) - set(SAVED.glob("*/mdp.npz")))


def observed(agent):
    """What a user can see of an agent, and that rounding on another processor does not change."""
    episodes = agent.evaluate(2, seed=0, max_steps=5, sample=False)
    return [type(agent).__name__, agent.steps, agent.episodes.lengths.tolist(), episodes.returns.round(2).tolist()]


@pytest.mark.parametrize("path", AGENT_FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_agent_opens_acts_and_learns(path, tmp_path):
    agent = rl.load(path)
    assert observed(agent) == json.loads(path.with_name("expected.json").read_text())[path.stem]
    agent.save(tmp_path / "again.npz")
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        for name in (name for name in old if name.startswith("run.")):
            np.testing.assert_equal(new[name], old[name], err_msg=name)
    if path.stem != "acting_only":
        agent.learn(100)
        assert agent.steps == 250


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_saved_model_opens(version):
    mdp = rl.load(SAVED / f"format-{version}" / "mdp.npz")
    assert rl.solve(mdp, 1.0).value((0, 0)) == pytest.approx(-4)


def test_every_kind_of_agent_has_a_file():
    classes = {
        item for name in rl.__all__ if isinstance(item := getattr(rl, name), type) and issubclass(item, rl.Agent)
    }
    assert {type(rl.load(path)) for path in AGENT_FILES} == classes - {rl.Agent}


if __name__ == "__main__":
    folder, expected = SAVED / f"format-{FORMAT}", {}
    folder.mkdir(parents=True)
    rl.envs.maze("S.\n#.\nG.").save(folder / "mdp.npz")
    # Taxi's model would be most of the folder.
    for name, make in (AGENTS | {"acting_only": AGENTS["dqn"]}).items():
        agent = make.func("FrozenLake-v1", seed=0, **make.keywords) if make.args[0] == "Taxi-v4" else make(seed=0)
        agent.learn(150)
        agent.save(folder / f"{name}.npz", acting_only=name == "acting_only")
        expected[name] = observed(rl.load(folder / f"{name}.npz"))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
