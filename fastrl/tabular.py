"""Temporal-difference updates of a table that the caller owns. See docs/kernels.md."""

from fastrl._core.edge import q_learning_update, sarsa_update, td_update

__all__ = ["q_learning_update", "sarsa_update", "td_update"]
