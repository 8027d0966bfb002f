"""The public pieces from which an algorithm of your own is built. See docs/dqn.md and examples/custom_agent.py."""

from .._jit import Flags, Ints, Matrix32, Random, Struct, Vector32, compiled, inlined, uniform
from ..envs.interface import Policy, Senses
from ..envs.run import Run, out_of_time, proceed, step
from ..nn import Tape, adam_step, backward, forward, tape_deltas, tape_inputs, tape_outputs
from ..schedules import value_at
from ..spaces import encode
from .choices import epsilon_greedy, greedy
from .deep_q.learner import Learner, descend, dqn_update
from .deep_q.memory import draw_batch
from .deep_q.q_function import action_values, cleared_deltas, load_inputs, predict
from .deep_q.target import look_ahead

__all__ = [
    "Flags", "Ints", "Learner", "Matrix32", "Policy", "Random", "Run", "Senses", "Struct", "Tape", "Vector32",
    "action_values", "adam_step", "backward", "cleared_deltas", "compiled", "descend", "dqn_update", "draw_batch",
    "encode", "epsilon_greedy", "forward", "greedy", "inlined", "load_inputs", "look_ahead", "out_of_time", "predict",
    "proceed", "step", "tape_deltas", "tape_inputs", "tape_outputs", "uniform", "value_at",
]  # fmt: skip
