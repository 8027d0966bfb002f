"""REINFORCE with a step for each minibatch of an update's terms."""

from typing import Any

import numpy as np

from ... import kernels
from ..._jit import Index, compiled, vector_at
from ...envs.run import out_of_time, proceed, step
from .approximators import compute_outputs, load_steps, share_inputs
from .monte_carlo import EpisodicRun, count_episode, note_spans, set_policy_deltas
from .run import adopt_reward_scale, choose, look
from .scaling import note_inputs, note_reward, update_input_scale
from .steps import check_range, shuffle
from .trainees import estimate_values, learn_from_deltas, value_errors


class MinibatchRun(EpisodicRun):
    """Keeps every step of an update's episodes, then takes a step for each minibatch of them."""

    episode_start: Index
    batch_size: Index
    terms_due: Index

    changing = ("episode_start", "terms_due")

    def __init__(self, **fields: Any) -> None:
        super().__init__(loop=_loop, **fields)

    def cut_episode(self) -> None:
        super().cut_episode()
        self.length = self.episode_start

    def prepare(self) -> None:
        super().prepare()
        if self.length == len(self.taken):
            self.taken.grow()  # type: ignore[attr-defined]

    def check(self) -> None:
        super().check()
        check_range("a count of steps", np.array([self.length, self.terms_due]), len(self.taken) + 1)
        check_range("the start of the episode under way", self.episode_start, self.length + 1)


@compiled
def _loop(run: MinibatchRun) -> None:
    taken = run.taken
    while (not run.terms_due or _catch_up(run)) and run.length < len(taken.order) and proceed(run):
        t = run.length
        look(run, 0)
        taken.rewards[t], terminated, truncated = step(run, choose(run, run.env, 0, t))
        taken.terminated[t] = terminated or truncated
        note_reward(run.reward_scaler, 0, taken.rewards[t], taken.terminated[t])
        run.length += 1
        if terminated or truncated:
            if run.horizon:
                note_spans(run, run.episode_start, run.length)
            run.episode_start = run.length
            if count_episode(run, truncated):
                _begin_pass(run)


@compiled
def _begin_pass(run: MinibatchRun) -> None:
    taken, count = run.taken, run.length
    rewards, ends = vector_at(taken.rewards, 0, count), vector_at(taken.terminated, 0, count)
    kernels.discounted_returns(rewards, run.gamma, ends, out=vector_at(taken.returns, 0, count))
    shuffle(taken, count, run.rng)
    if run.has_critic:
        estimate_values(run.critic.function, taken, vector_at(taken.order, 0, count), taken.advantages)
    for t in range(count):
        taken.advantages[t] = taken.returns[t] - (
            run.value_unit * taken.spans[t] * taken.advantages[t] if run.has_critic else 0.0
        )
    if run.reward_scaler.active:
        adopt_reward_scale(run)
    if run.acting.scaler.active:
        note_inputs(run.acting.scaler, taken, count)
    run.terms_due = count
    run.length = run.episode_start = 0


@compiled
def _catch_up(run: MinibatchRun) -> bool:
    """Learn from the terms that are due. Returns False if Python needs a turn first."""
    actor, share = run.actor.function, 1 / run.episodes_per_update
    while run.terms_due:
        rows = min(run.batch_size, run.terms_due)
        run.terms_due -= rows
        picks = vector_at(run.taken.order, run.terms_due, rows)
        load_steps(actor, run.taken, picks)
        compute_outputs(actor, 0, rows)
        set_policy_deltas(run, picks, share)
        learn_from_deltas(run.actor, rows, run.steps)
        if run.has_critic:
            share_inputs(run.critic.function, actor, rows)
            value_errors(run.critic.function, run.taken, picks, run.value_unit, share)
            learn_from_deltas(run.critic, rows, run.steps)
        if not run.terms_due and run.acting.scaler.active:
            update_input_scale(run.acting.scaler, run.taken.encoding)
        if out_of_time(run):
            return False
    return True
