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
def update_input_scale(scaler: InputScaler, steps: Steps, count: int) -> None:
    """Take in the first `count` observations, by Welford's method."""
    mean, squares = scaler.mean, scaler.squares
    for row in range(count):
        share = 1 / (scaler.count + row + 1)
        for i in range(len(mean)):
            gap = steps.obs[row, i] - mean[i]
            mean[i] += share * gap
            squares[i] += (1 - share) * gap * gap
    scaler.count += count
    for i in range(len(mean)):
        if not steps.encoding.counts[i]:
            place = as_index(scaler.places[i])
            scaler.shift[place] = mean[i]
            scaler.scale[place] = 1 / math.sqrt(squares[i] / scaler.count + LEAST_VARIANCE)


@inlined
def scale_inputs(scaler: InputScaler, inputs: Vector32, out: Vector32) -> None:
    for i in range(0, len(inputs), LANES):
        scaled = (load(inputs, i) - load(scaler.shift, i)) * load(scaler.scale, i)
        store(out, i, minimum(maximum(scaled, -INPUT_LIMIT), INPUT_LIMIT))


class RewardScaler(Struct):
    """Divides rewards by the root mean square of their discounted sum.

    Unlike the standard deviation, that cannot be near 0 while rewards are not, so no reward has to be clipped.
    """

    active: bool
    sums: Vector  # of the episode under way in each environment
    count: float
    squares: float


@compiled
def scale_rewards(scaler: RewardScaler, steps: Steps, count: int, gamma: float) -> None:
    """Take in the first `count` rewards, which go round the environments, and scale them in place."""
    sums, squares = scaler.sums, scaler.squares
    for first in range(0, count, len(sums)):
        for env in range(len(sums)):
            row = as_index(first + env)
            total = gamma * sums[env] + steps.rewards[row]
            squares += total * total
            sums[env] = 0.0 if steps.terminated[row] | steps.truncated[row] | (abs(total) < 1e-100) else total
    if not math.isfinite(squares):
        raise FloatingPointError("the rewards are too large to normalise: scale them down")
    scaler.squares = squares
    scaler.count += count
    scale = math.sqrt(scaler.count / squares) if squares else 1.0
    for row in range(count):
        steps.rewards[row] *= scale
