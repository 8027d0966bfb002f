"""The state that the loops of the policy-gradient agents share, and how they act."""

from ..._jit import call, inlined
from ...envs.interface import Env
from ...envs.run import Run
from .approximators import Approximator, compute_outputs, load_current, outputs_of
from .heads import Head
from .steps import Steps, note_choice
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

    for_acting = ("acting", "head")


@inlined
def choose(run: GradientRun, env: Env, row: int, place: int) -> int:
    """Draw an action from the actor's outputs in `row`, and begin the record of the step in `place`."""
    action, log_prob = call(run.head.draw, run.head, outputs_of(run.actor.function)[row], env, run.rng)
    note_choice(run.taken, place, env, action)
    run.taken.log_probs[place] = log_prob
    run.taken.discounts[place] = flushed(env.discount) if run.unbiased else 1.0
    return action


@inlined
def look_and_choose(run: GradientRun, row: int, place: int) -> int:
    load_current(run.actor.function, row, run.env)
    compute_outputs(run.actor.function, row, 1)
    return choose(run, run.env, row, place)


@inlined
def flushed(discount: float) -> float:
    """0 for a discount so small that it would only make float32 products denormal, and slow."""
    return discount if discount > LEAST_FLOAT32_DISCOUNT else 0.0
