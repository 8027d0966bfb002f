"""An agent as a header and arrays: its class, its arguments, its environment and its state."""

import importlib
from typing import Any

import numpy as np

from .. import _archive, _checks
from .._archive import Arrays
from .._files import PathLike
from .._jit import Struct
from ..envs.interface import Env, check_same_spaces
from ..envs.python import PythonEnv
from ..envs.registry import Source
from ..envs.run import Run
from ..schedules import Schedule
from . import environments
from .state import Keep, State, read_state, write_state
from .values import pack, unpack

_PACKAGE = importlib.import_module(__name__.partition(".")[0])
# What is needed to record the episode under way as truncated, and to learn from its last step.
_EPISODE = {"obs", "state", "elapsed", "under_way", "episode_return", "discounted_return"}
_CODE = ["code", None]  # stands for an argument that `load` must be given again


def _keep(agent: Any, *, acting_only: bool, masks: bool, same_env: bool = True) -> Keep:
    run: Run = agent._run

    def keep(struct: Struct, name: str) -> bool:
        if isinstance(struct, Env):
            if name == "masks":
                return masks and (same_env or isinstance(agent.env, environments.Absent))
            return not acting_only and (same_env or name in _EPISODE)
        if acting_only and struct is run and run.for_acting is not None:
            return name in ("env", "steps", *run.for_acting) or isinstance(getattr(run, name), Schedule)
        return not (acting_only and name in struct.listed("for_learning"))

    return keep


def _roots(agent: Any) -> dict[str, Struct]:
    return {"run": agent._run, "draws": agent._draws}


def snapshot(agent: Any, acting_only: bool = False) -> tuple[dict[str, Any], Arrays]:
    """All that an agent has beyond its arguments. The arrays are live."""
    masks = any(env.masked for env in agent._run.environments())
    acting_only = acting_only or agent._acting_only
    state = read_state(_roots(agent), _keep(agent, acting_only=acting_only, masks=masks))
    if not acting_only:
        state["run.record"] = agent._run.history().rows  # without its spare rows
    arrays = {path: value for path, value in state.items() if isinstance(value, np.ndarray)}
    numbers = {path: value for path, value in state.items() if path not in arrays}
    return {"acting_only": acting_only, "masks": masks, "numbers": numbers}, arrays


def resume(agent: Any, header: dict[str, Any], arrays: Arrays, same_env: bool = True) -> None:
    """Give a new agent a `snapshot`."""
    state: State = header["numbers"] | {path: a for path, a in arrays.items() if path.startswith(("run.", "draws."))}
    agent._acting_only = _checks.flag("acting_only", header["acting_only"])
    keep = _keep(agent, acting_only=agent._acting_only, masks=header["masks"], same_env=same_env)
    for struct in write_state(_roots(agent), keep, state, exactly=same_env):
        if isinstance(struct, Env) and not same_env:
            Env.check(struct)
        elif struct is not agent._run or not agent._acting_only:  # such a run never enters its loop
            struct.check()
    agent._run.needs_cut |= not same_env


def save_agent(agent: Any, path: PathLike, acting_only: bool) -> None:
    header, arrays = snapshot(agent, acting_only)
    parameters = _checks.parameters_of(type(agent).__init__)
    # Defaults are written out, so that a later change of one does not change a saved agent.
    arguments = {item.name: item.default for item in parameters if item.default is not item.empty} | agent._arguments
    # A user's subclass may pass others to its base itself, and would not accept them.
    arguments |= {name: value for name, value in agent._settled.items() if name in arguments}
    values: Arrays = {}
    header |= {
        "class": _name_of(type(agent)),
        "arguments": {name: _pack_argument(name, value, values) for name, value in arguments.items()},
        "env": environments.describe(agent._source, agent._run.env, values),
    }
    _archive.write(path, "agent", header, arrays | values)


def _pack_argument(name: str, value: Any, arrays: Arrays) -> Any:
    is_code = (callable(value) and not isinstance(value, Schedule)) or hasattr(value, "make_policy")
    return _CODE if is_code else pack(None if name == "seed" else value, arrays)


def seed_for_resuming(header: dict[str, Any]) -> list[int]:
    """It reaches only an environment whose random state could not be saved, which must not repeat its old draws."""
    return [header["numbers"][name] % 2**64 for name in ("draws.evaluation_seed", "run.steps")]


def load_agent(
    header: dict[str, Any], arrays: Arrays, source: Source | None, agent_class: type | None, functions: dict[str, Any]
) -> Any:
    if header["kind"] != "agent":
        raise ValueError(f"it holds {header['kind']!r}, not an agent or an MDP")
    cls = _class_named(header["class"]) if agent_class is None else agent_class
    if _name_of(cls).rpartition(".")[2] != header["class"].rpartition(".")[2]:
        raise ValueError(f"it holds a {header['class']}, not a {cls.__name__}")
    needed = {name for name, value in header["arguments"].items() if value == _CODE}
    if needed != set(functions):
        raise ValueError(f"the functions that it needs as keywords are {sorted(needed)}, not {sorted(functions)}")
    arguments = {name: unpack(value, arrays) for name, value in header["arguments"].items() if name not in needed}
    if "seed" in arguments:
        arguments["seed"] = seed_for_resuming(header)

    described, absent = header["env"], environments.Absent(header["env"], arrays)
    if source is not None:
        check_same_spaces(PythonEnv(absent, 0), source.open(0))
    env = environments.recreate(described, arrays) if source is None else source.argument
    if env is None and not header["acting_only"]:
        raise ValueError("its environment was your own code or was changed by it: pass it as env")
    agent = cls(absent.copy if env is None else env, **arguments, **functions)
    same_env = type(agent._run.env).__name__ == described["run_by"] and (
        source is None or environments.is_same(described, arrays, agent.env)
    )
    resume(agent, header, arrays, same_env)
    return agent


def _name_of(cls: type) -> str:
    """A public name for one of fastrl's agents, and a dotted one for any other."""
    ours = cls.__name__ in _PACKAGE.__all__ and getattr(_PACKAGE, cls.__name__) is cls
    return cls.__name__ if ours else f"{cls.__module__}.{cls.__name__}"


def _class_named(name: str) -> type:
    cls = getattr(_PACKAGE, name) if name in _PACKAGE.__all__ else None
    if not isinstance(cls, type) or not hasattr(cls, "make_policy"):
        raise ValueError(f"{name!r} is not one of fastrl's agents: pass the class as agent_class")
    return cls
