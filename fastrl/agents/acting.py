"""Asking a policy about observations that come from Python."""

from typing import Any

import numpy as np

from .._jit import FlagTable, Ints, Matrix, Random, call, compiled
from ..envs.interface import Env, Policy, Senses, recall_mask
from ..spaces import standardise


class Asker(Senses):
    """Senses that are filled from arrays, with random numbers of their own, so that asking never disturbs training."""

    rng: Random

    def __init__(self, env: Env, rng: Random) -> None:
        super().__init__(env.encoding, env.action_space, env.masks, rng=rng)

    def act(self, policy: Policy, obs: Any, mask: Any) -> Any:
        actions, controls, batched = self._ask(policy, obs, mask, len(self.control))
        space = self.action_space
        if len(self.control):
            chosen = np.clip(controls.reshape(-1, *space.shape), space.low, space.high).astype(space.dtype)
            return chosen if batched else chosen[0]
        return actions + space.start if batched else int(actions[0]) + int(space.start)

    def details(self, policy: Policy, obs: Any, mask: Any) -> Any:
        """What the policy leaves in `probs`, or in `control` (unclipped), for one observation or a batch."""
        _, details, batched = self._ask(policy, obs, mask, len(self.control) or self.n_actions)
        return details if batched else details[0]

    def _ask(self, policy: Policy, obs: Any, mask: Any, n_details: int) -> tuple[Ints, Matrix, bool]:
        rows, batched = self.encoding.rows(obs)
        actions, details = np.empty(len(rows), np.int64), np.empty((len(rows), n_details))
        masks = self._as_masks(mask, len(rows))
        _act(self, policy, rows, masks, actions, details)
        return actions, details, batched

    def table(self, policy: Policy, stochastic: bool) -> Any:
        """The action index in every state, or the probabilities if the policy is `stochastic`."""
        self.encoding.require_states("a policy", "act")
        rows, n_states = self.encoding.every_row(), self.encoding.n_states
        actions, probs = np.empty(n_states, np.int64), np.empty((n_states, self.n_actions if stochastic else 0))
        _act(self, policy, rows, _NO_MASKS, actions, probs)
        return probs if stochastic else actions

    def _as_masks(self, mask: Any, n_rows: int) -> FlagTable:
        """One row for each observation, or one for them all."""
        if mask is None:
            return _NO_MASKS
        given = np.asarray(mask)
        if given.shape not in ((self.n_actions,), (n_rows, self.n_actions)):
            raise ValueError(
                f"mask must have shape ({self.n_actions},) or (batch, {self.n_actions}), not {given.shape}"
            )
        masks = given.astype(bool, order="C")
        if given.dtype != bool and np.count_nonzero(masks != given):
            raise ValueError("mask must hold only 0 and 1")
        return masks.reshape(-1, self.n_actions)


_NO_MASKS = np.empty((0, 0), bool)


@compiled
def _act(asker: Asker, policy: Policy, rows: Matrix, masks: FlagTable, actions: Ints, details: Matrix) -> None:
    """Choose for each row. `details` gets a continuous action, or as many of the probabilities as it has columns."""
    detail = asker.control if len(asker.control) else asker.probs
    asker.masked = len(masks) > 0 or len(asker.masks.forbidden) > 0
    for row in range(len(rows)):
        for i in range(len(asker.obs)):
            asker.obs[i] = rows[row, i]
        asker.state = standardise(asker.encoding, asker.obs)
        if len(masks):
            n_allowed = 0
            for action in range(asker.n_actions):
                asker.allowed[action] = masks[row % len(masks), action]
                n_allowed += asker.allowed[action]
            if not n_allowed:
                raise ValueError("mask must allow at least one action for each observation")
        elif asker.masked:
            recall_mask(asker)
        actions[row] = call(policy.choose, policy, asker, asker.rng)
        for i in range(details.shape[1]):
            details[row, i] = detail[i]
