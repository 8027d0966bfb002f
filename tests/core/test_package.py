"""Layers, lazy loading, and the cache of machine code."""

import ast
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

import fastrl as rl

PACKAGE = Path(rl.__file__).parent
LAYERS = [
    {"_core", "_checks", "_extras", "_files", "_progress"},
    {"_jit", "_archive"},
    {"mdp", "replay", "returns", "tabular", "spaces", "schedules", "plot"},
    {"planning", "envs", "nn", "kernels", "features"},
    {"saving"},
    {"agents"},
    {"experiments", "callbacks"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(source):
    package = ".".join(source.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("fastrl."))


def test_imports_point_down():
    upward = [
        f"{source.relative_to(PACKAGE)} imports {part}"
        for source in PACKAGE.rglob("*.py")
        if (own := source.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for part in imported_parts(source)
        if HEIGHTS[part] > HEIGHTS[own]
    ]
    assert not upward


def test_every_public_name_loads_and_is_documented():
    for module in (rl, rl.agents, rl.callbacks, rl.envs, rl.features, rl.kernels, rl.nn, rl.plot, rl.schedules):
        assert not [name for name in module.__all__ if not getattr(module, name).__doc__]


def test_planning_and_replay_never_import_numba(python):
    code = """
        import sys
        from gymnasium.spaces import Discrete
        import fastrl as rl

        rl.solve(rl.MDP.from_gymnasium("FrozenLake-v1"), 0.9)
        maze = rl.envs.maze("S.G")
        maze.save("maze.npz")
        rl.evaluate_policy(rl.load("maze.npz"), rl.value_iteration(maze, 0.9).policy, 0.9)
        rl.discounted_returns([1, 1], 0.5)
        buffer = rl.ReplayBuffer(4, Discrete(2), Discrete(2), gamma=0.9)
        buffer.add(0, 0, 1.0, 1, False, False)
        buffer.sample(2)
        print(sorted({"numba", "llvmlite"} & set(sys.modules)))
    """
    assert python(code) == "[]"


def test_agents_and_a_small_solve_start_without_the_slow_imports(python):
    code = """
        import sys
        import fastrl as rl

        rl.DQN("CartPole-v1", learning_starts=10).learn(20, progress=False)
        rl.QLearning("FrozenLake-v1").learn(20, progress=False)
        rl.solve(rl.make("FrozenLake-v1"), 0.9)
        print(sorted({"scipy.sparse", "matplotlib", "pandas", "joblib", "onnx", "torch", "jax"} & set(sys.modules)))
    """
    assert python(code) == "[]"


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with no cache, and a helper module with a cached caller. `python` imports this copy."""
    copy = shutil.copytree(PACKAGE, tmp_path / "fastrl", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "helper.py").write_text("from ._jit import inlined\n@inlined\ndef answer():\n    return 1\n")
    (copy / "caller.py").write_text(
        "from ._jit import compiled\nfrom .helper import answer\n@compiled\ndef ask() -> int:\n    return answer()\n"
    )
    return copy


ASK = "from fastrl.caller import ask; print(ask(), len(ask.machine_code.dispatcher.stats.cache_hits))"


def test_cached_code_is_used_until_a_helper_changes(installed, python):
    def ask():
        return python(ASK, NUMBA_CACHE_DIR="", PYTHONDONTWRITEBYTECODE="1")

    assert [ask(), ask()] == ["1 0", "1 1"]
    (installed / "helper.py").write_text((installed / "helper.py").read_text().replace("1", "2"))
    assert ask() == "2 0"


def test_a_read_only_install_and_home_work_uncached(installed, python, tmp_path):
    # Permissions do not stop root, but a file in the place of each folder stops everyone.
    for folder in [installed, *(path for path in installed.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    home = os.devnull
    code = f"{ASK}; import fastrl as rl; print(len(rl.QLearning(rl.envs.maze('SG')).learn(episodes=3)))"
    assert python(code, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="").split() == ["1", "0", "3"]
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("matplotlib.pyplot", lambda results, path: results.plot()),
        ("pandas", lambda results, path: results.to_frame()),
        ("onnx", lambda results, path: results.best_agent.export_onnx(path)),
    ],
)
def test_a_missing_extra_says_what_to_install(package, call, monkeypatch, tmp_path):
    results = rl.sweep(rl.QLearning, "FrozenLake-v1", seeds=1, episodes=3)
    monkeypatch.setitem(importlib.sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package.partition('.')[0]}"):
        call(results, tmp_path / "policy.onnx")
