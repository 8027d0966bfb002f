"""Finite Markov decision processes, and the ways to state one."""

from .mdp import MDP
from .plain import from_plain, to_plain
from .storage import Outcomes

__all__ = ["MDP", "Outcomes", "from_plain", "to_plain"]
