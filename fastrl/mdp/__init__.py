"""Finite Markov decision processes, and the ways to state one."""

from .mdp import MDP
from .storage import Outcomes

__all__ = ["MDP", "Outcomes"]
