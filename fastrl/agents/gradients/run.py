"""The state that the loops of the policy-gradient agents share, and how they act."""

from ..._jit import call, compiled, inlined
from ...envs.interface import Env
from ...envs.run import Run
from .approximators import Approximator, compute_outputs, load_current
from .heads import Head
from .scaling import RewardScaler, update_reward_scale
from .steps import Steps, note_details, note_observation
from .trainees import Trainee

LEAST_FLOAT32_DISCOUNT = 1e-15


class GradientRun(Run):
    actor: Trainee
    acting: Approximator  # the actor's function without its optimiser
    head: Head
    has_critic: bool
    critic: Trainee
    taken: Steps
    unbiased: bool  # whether the term of step t is weighted by gamma^t
    reward_scaler: RewardScaler
    value_unit: float  # the reward that 1 in the critic's output stands for

    for_acting = ("acting", "head")

    def cut_episode(self) -> None:
        self.reward_scaler.sums[:] = 0


@inlined
def look(run: GradientRun, row: int) -> None:
    """Run the actor on the current observation, in `row`."""
    load_current(run.actor.function, row, run.env)
    compute_outputs(run.actor.function, row, 1)


@inlined
def choose(run: GradientRun, env: Env, row: int, place: int) -> int:
    """Draw an action from the actor's outputs in `row`, and begin the record of the step in `place`."""
    taken = run.taken
    action, taken.log_probs[place] = call(run.head.draw, run.head, run.actor.function, row, env, run.rng)
    taken.actions[place], taken.discounts[place] = action, flushed(env.discount) if run.unbiased else 1.0
    note_observation(taken, place, env)
    if len(env.control) or env.masked or taken.masked:
        note_details(taken, place, env)
    return action


@compiled
def adopt_reward_scale(run: GradientRun) -> None:
    """Make the steps of both optimisers independent of the rewards' unit, while returns and errors keep that unit.

    A network's outputs can travel only so far, so they are multiplied by the scale. A table holds the values.
    """
    gain = run.actor.gain = update_reward_scale(run.reward_scaler)
    if run.has_critic:
        run.critic.gain = gain
        if run.critic.function.is_network:
            run.value_unit = run.reward_scaler.scale
        else:
            run.critic.pace = 1 / gain


@inlined
def flushed(discount: float) -> float:
    """0 for a discount so small that it would only make float32 products denormal, and slow."""
    return discount if discount > LEAST_FLOAT32_DISCOUNT else 0.0
