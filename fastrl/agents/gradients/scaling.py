"""Running statistics that bring observations and rewards to a scale of about 1."""

import math

import numpy as np

from ..._jit import Ints, Struct, Vector, Vector32, as_index, compiled, inlined
from ...nn.lanes import load, maximum, minimum, store
from ...nn.vectors import LANES
from ...spaces import Encoding
from .steps import Steps

INPUT_LIMIT = np.float32(10)
LEAST_VARIANCE = 1e-16


class InputScaler(Struct):
    """Gives each real input mean 0 and variance 1 over the steps so far, within INPUT_LIMIT. One-hot inputs pass."""

    active: bool
    places: Ints  # the input of each component of the observation
    count: float
    mean: Vector
    squares: Vector  # the sum of squared distances from the mean
    shift: Vector32
    scale: Vector32

    def __init__(self, encoding: Encoding, active: bool) -> None:
        widths = np.maximum(encoding.counts, 1) if active else np.zeros(0, np.int64)
        super().__init__(
            active=active,
            places=np.cumsum(widths) - widths,
            mean=np.zeros(len(widths)),
            squares=np.zeros(len(widths)),
            shift=np.zeros(widths.sum(), np.float32),
            scale=np.ones(widths.sum(), np.float32),
        )


@compiled
def note_inputs(scaler: InputScaler, steps: Steps, count: int) -> None:
    """Take in the first `count` observations, by Welford's method. The scale stays until it is updated."""
    mean, squares = scaler.mean, scaler.squares
    for row in range(count):
        share = 1 / (scaler.count + row + 1)
        for i in range(len(mean)):
            gap = steps.obs[row, i] - mean[i]
            mean[i] += share * gap
            squares[i] += (1 - share) * gap * gap
    scaler.count += count


@compiled
def update_input_scale(scaler: InputScaler, encoding: Encoding) -> None:
    mean, squares = scaler.mean, scaler.squares
    for i in range(len(mean)):
        if not encoding.counts[i]:
            place = as_index(scaler.places[i])
            scaler.shift[place] = mean[i]
            scaler.scale[place] = 1 / math.sqrt(squares[i] / scaler.count + LEAST_VARIANCE)


@inlined
def scale_inputs(scaler: InputScaler, inputs: Vector32, out: Vector32) -> None:
    for i in range(0, len(inputs), LANES):
        scaled = (load(inputs, i) - load(scaler.shift, i)) * load(scaler.scale, i)
        store(out, i, minimum(maximum(scaled, -INPUT_LIMIT), INPUT_LIMIT))


class RewardScaler(Struct):
    """Measures rewards by the root mean square of their discounted sum, over the steps where that is not 0.

    Unlike the standard deviation, that cannot be near 0 while rewards are not, so no reward has to be clipped.
    """

    active: bool
    gamma: float
    sums: Vector  # of the episode under way in each environment
    count: float
    squares: float
    scale: float  # 0 until there has been a reward


@inlined
def note_reward(scaler: RewardScaler, env: int, reward: float, ended: bool) -> None:
    total = scaler.gamma * scaler.sums[env] + reward
    scaler.squares += total * total
    scaler.count += total != 0
    scaler.sums[env] = 0.0 if ended | (abs(total) < 1e-100) else total


@compiled
def update_reward_scale(scaler: RewardScaler) -> float:
    """Returns the factor that normalises a reward."""
    if not math.isfinite(scaler.squares):
        raise FloatingPointError("the rewards are too large to normalise: scale them down")
    scaler.scale = math.sqrt(scaler.squares / scaler.count) if scaler.count else 0.0
    return 1 / scaler.scale if scaler.scale else 1.0
