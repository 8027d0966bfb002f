"""DQN's loops: learning from an environment, learning from replay alone, and acting."""

from collections.abc import Sequence

from ..._jit import Index, Matrix32, Random, Vector32, call, compiled, inlined, uniform
from ...envs.interface import NO_LIMIT, Env, Policy, Senses
from ...envs.random_actions import any_action
from ...envs.run import Run, out_of_time, proceed, step
from ...schedules import Schedule, value_at
from ..choices import epsilon_greedy, fair_greedy, greedy
from .frames import push_frame
from .learner import Learner
from .memory import note_observation, remember
from .q_function import QFunction, inputs_of, score
from .target import refresh


class DQNRun(Run):
    learner: Learner
    recent: Vector32  # the network's input for the current step
    epsilon: Schedule
    optimism: Schedule
    learning_starts: int
    train_freq: int
    gradient_steps: int
    target_update_interval: int
    stores_singly: bool  # whether steps from elsewhere get one-step targets, whatever the `n_step`
    updates_due: int
    offline_updates: int
    asked: QFunction  # for questions from Python

    changing = ("stores_singly", "updates_due", "offline_updates")
    for_acting = ("asked",)

    def cut_episode(self) -> None:
        self.learner.memory.buffer.truncate()

    def check(self) -> None:
        super().check()
        if not (0 <= self.updates_due <= self.gradient_steps and 0 <= self.offline_updates <= NO_LIMIT):
            raise ValueError("a count of updates is out of range")


@inlined
def _scores(function: QFunction, history: Vector32, optimism: float) -> Vector32:
    inputs = inputs_of(function)[0]
    for i in range(len(history)):
        inputs[i] = history[i]
    return score(function, 1, optimism)[0][0]


@compiled
def learn_online(run: DQNRun) -> None:
    env, learner = run.env, run.learner
    while _catch_up(run) and proceed(run):
        push_frame(learner.online.frames, env, run.recent)
        if uniform(run.rng) < value_at(run.epsilon, run.steps):
            action = any_action(env, run.rng)
        else:
            action = fair_greedy(_scores(learner.online, run.recent, value_at(run.optimism, run.steps)), env, run.rng)
        note_observation(learner.memory, env)
        reward, terminated, truncated = step(run, action)
        remember(learner.memory, env, action, reward, terminated, truncated)
        if run.steps > run.learning_starts:
            if run.steps % run.target_update_interval == 0:
                refresh(learner.target, learner.online.network.params)
            if run.steps % run.train_freq == 0:
                run.updates_due = run.gradient_steps


@inlined
def _catch_up(run: DQNRun) -> bool:
    """Make the updates that are due. Returns False if Python needs a turn first."""
    while run.updates_due:
        call(run.learner.update, run.learner, run.steps + run.offline_updates)
        run.updates_due -= 1
        if out_of_time(run):
            return False
    return True


class OfflineRun(Run):
    """A run whose steps are updates of another run's learner."""

    owner: DQNRun

    def __init__(self, owner: DQNRun) -> None:
        super().__init__(loop=_learn_offline, env=owner.env, owner=owner)

    def environments(self) -> Sequence[Env]:
        return ()


@compiled
def _learn_offline(run: OfflineRun) -> None:
    owner, learner = run.owner, run.owner.learner
    while run.steps < run.step_limit and not out_of_time(run):
        call(learner.update, learner, owner.steps + owner.offline_updates)
        run.steps += 1
        owner.offline_updates += 1
        if owner.offline_updates % owner.target_update_interval == 0:
            refresh(learner.target, learner.online.network.params)
    run.finished = run.steps >= run.step_limit


class DQNPolicy(Policy):
    """It keeps its own stack of the frames that it is shown."""

    run: DQNRun
    function: QFunction
    recent: Vector32
    sample: bool


@inlined
def _pick(run: DQNRun, scores: Vector32, sample: bool, senses: Senses, rng: Random) -> int:
    return epsilon_greedy(scores, senses, value_at(run.epsilon, run.steps), rng) if sample else greedy(scores, senses)


@compiled
def choose(policy: DQNPolicy, senses: Senses, rng: Random) -> int:
    run = policy.run
    push_frame(policy.function.frames, senses, policy.recent)
    scores = _scores(policy.function, policy.recent, value_at(run.optimism, run.steps) if policy.sample else 0.0)
    return _pick(run, scores, policy.sample, senses, rng)


class ScoredPolicy(Policy):
    """Chooses from scores that are already computed, a row for each question."""

    run: DQNRun
    scores: Matrix32
    row: Index
    sample: bool


@compiled
def choose_scored(policy: ScoredPolicy, senses: Senses, rng: Random) -> int:
    policy.row += 1
    return _pick(policy.run, policy.scores[policy.row - 1], policy.sample, senses, rng)
