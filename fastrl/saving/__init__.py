"""Agents and models as files. docs/experiments.md has the format."""

from typing import Any

from .. import _archive
from .._files import PathLike


def load(path: PathLike, env: Any = None, *, agent_class: type | None = None, **functions: Any) -> Any:
    """The agent or the MDP that was saved at `path`. Nothing in the file is run, and no module that it names imported.

    An agent needs `env` if its environment was your own code, and `agent_class` if its class is your own. An
    argument that was a function and could not be saved as a table, such as a `policy`, is passed again by its name.
    """
    source = None
    if env is not None:
        from ..envs.registry import Source

        source = Source(env)
    with _archive.reading(path) as (header, arrays):
        if header["kind"] == "mdp":
            if env is not None:
                raise ValueError("it holds an MDP, which takes no env")
            from ..mdp import from_plain

            return from_plain(header["mdp"], arrays)
        from .agents import load_agent  # a model alone needs no Numba

        return load_agent(header, arrays, source, agent_class, functions)
