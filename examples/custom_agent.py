"""A DQN variant of your own: mellowmax (Asadi and Littman, 2017) in place of the max in the target.

Only the update is new. Exploration, replay, encoders, progress and Ctrl-C are DQN's, and it all runs compiled.
"""

import math

import fastrl as rl
from fastrl.agents.pieces import (
    Learner,
    action_values,
    cleared_deltas,
    compiled,
    descend,
    draw_batch,
    load_inputs,
    predict,
)


class MellowLearner(Learner):
    sharpness: float


@compiled
def mellow_update(learner: MellowLearner, step: int) -> None:
    batch, online, target, rows = learner.memory, learner.online, learner.target.function, len(learner.memory.ids)
    draw_batch(batch, step)
    load_inputs(target, batch.next_obs)
    next_q, _ = action_values(target, rows)
    load_inputs(online, batch.obs)
    q, deltas = predict(online, rows), cleared_deltas(online)
    for row in range(rows):
        best, total, count = -math.inf, 0.0, 0
        for action in range(online.n_actions):
            if batch.next_allowed[row, action]:
                best = max(best, next_q[row, action])
        for action in range(online.n_actions):
            if batch.next_allowed[row, action]:
                total += math.exp(learner.sharpness * (next_q[row, action] - best))
                count += 1
        next_value = best + math.log(total / count) / learner.sharpness

        value = q[row, batch.action[row]]
        error = value - (batch.reward[row] + batch.discount[row] * next_value)
        learner.fit.predicted[row], learner.fit.errors[row] = value, error
        deltas[row, batch.action[row]] = batch.weight[row] * error
    descend(learner, step)


class MellowDQN(rl.DQN):
    def __init__(self, env, *, sharpness=10.0, **options):
        self.sharpness = sharpness
        super().__init__(env, **options)

    def make_learner(self, **fields):
        return MellowLearner(update=mellow_update, sharpness=self.sharpness, **fields)


if __name__ == "__main__":
    agent = MellowDQN("CartPole-v1", n_step=3, seed=0)
    agent.learn(30_000, progress=True)
    print(f"mean return of the greedy policy: {agent.evaluate(20).returns.mean():.0f}")
