"""Adam (Kingma and Ba), on a network's flat parameters."""

import math
from typing import Any

import numpy as np

from .. import _checks
from .._jit import Struct, Vector32, aligned_zeros, compiled
from .mlp import Parameters

# The moments of a weight that gets no gradient decay into denormal numbers, which many processors handle a hundred
# times slower. Below these sizes they are set to 0; with the default eps they could not have moved a weight.
NEGLIGIBLE = np.float32(1e-17)
NEGLIGIBLE_SQUARE = np.float32(1e-34)
ZERO = np.float32(0)
# Within these, a step stays finite in float32.
_RANGES = {"learning_rate": (0, 1e30), "beta1": (0, 1 - 1e-7), "beta2": (0, 1 - 1e-7), "eps": (1e-15, 1e30)}


class Adam(Struct):
    """Moves `network.params` against `network.grads`, after scaling a gradient down to any `max_grad_norm`."""

    network: Parameters
    mean: Vector32
    mean_square: Vector32
    learning_rate: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float
    beta1_power: float
    beta2_power: float

    def __init__(
        self,
        network: Parameters,
        *,
        learning_rate: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        max_grad_norm: float | None = None,
    ) -> None:
        if not isinstance(network, Parameters):
            raise TypeError(f"network must be one of rl.nn's, such as an MLP, not {type(network).__name__}")
        if np.shape(np.array(betas, object)) != (2,):
            raise TypeError(f"betas must be two numbers, such as (0.9, 0.999), not {betas!r}")
        super().__init__(network=network, beta1_power=1.0, beta2_power=1.0)
        self.learning_rate, (self.beta1, self.beta2), self.eps = learning_rate, betas, eps
        self.max_grad_norm = max_grad_norm  # type: ignore[assignment]
        self.rebind(
            mean=aligned_zeros(network.params.size, np.float32),
            mean_square=aligned_zeros(network.params.size, np.float32),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """Settings may be changed between steps, and are checked then as well."""
        if name in _RANGES:
            value = _checks.number(f"each of betas ({name})" if "beta" in name else name, value, *_RANGES[name])
        elif name == "max_grad_norm":
            value = math.inf if value is None or value == math.inf else _checks.positive(name, value)
        super().__setattr__(name, value)

    def step(self) -> None:
        """Take one step. A gradient that is not finite raises FloatingPointError and changes nothing."""
        adam_step(self, self.learning_rate)


@compiled(fastmath={"reassoc", "contract"})
def _sum_of_squares(values: Vector32) -> float:
    total = ZERO
    for i in range(len(values)):
        value = ZERO if abs(values[i]) < NEGLIGIBLE else values[i]
        total += value * value
    return float(total)


@compiled(fastmath={"contract"})
def adam_step(adam: Adam, learning_rate: float) -> None:
    """`Adam.step` for compiled code."""
    params, grads, mean, mean_square = adam.network.params, adam.network.grads, adam.mean, adam.mean_square
    if len(params) != len(mean):
        raise ValueError("this Adam was made for a network of another size: make a new one")
    norm = math.sqrt(_sum_of_squares(grads))
    if not math.isfinite(norm):
        raise FloatingPointError(
            "the gradient is no longer finite: try a lower learning_rate, or scale the rewards and observations down"
        )
    # Past 1e-20 a power no longer shows in the corrections, and would go on to become denormal.
    adam.beta1_power = max(adam.beta1_power * adam.beta1, 1e-20)
    adam.beta2_power = max(adam.beta2_power * adam.beta2, 1e-20)
    correction = math.sqrt(1 - adam.beta2_power)
    step_size, eps = np.float32(learning_rate * correction / (1 - adam.beta1_power)), np.float32(adam.eps * correction)
    clip = np.float32(adam.max_grad_norm / norm if norm > adam.max_grad_norm else 1.0)
    beta1, beta2 = np.float32(adam.beta1), np.float32(adam.beta2)
    rest1, rest2 = np.float32(1 - adam.beta1), np.float32(1 - adam.beta2)
    for i in range(len(params)):
        grad = grads[i] * clip
        grad = ZERO if abs(grad) < NEGLIGIBLE else grad
        first = beta1 * mean[i] + rest1 * grad
        second = beta2 * mean_square[i] + rest2 * grad * grad
        mean[i] = ZERO if abs(first) < NEGLIGIBLE else first
        mean_square[i] = ZERO if second < NEGLIGIBLE_SQUARE else second
        params[i] -= step_size * first / (np.sqrt(second) + eps)
