"""The random numbers of the learning loops: SplitMix64, one word of state that inlines to a few instructions."""

from typing import Any

import numpy as np

from .. import _checks
from .inlining import inlined
from .intrinsics import as_index
from .structs import Struct

STEP, MIX1, MIX2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


class Random(Struct):
    state: int

    changing = ("state",)


def draw_seeds(seed: Any, count: int) -> list[int]:
    """Independent seeds from anything that `np.random.default_rng` takes."""
    bits = _checks.generator(seed).bit_generator
    return [bits.random_raw() >> 1 for _ in range(count)]  # one at a time, since an array would release the GIL


@inlined
def uniform(rng: Random) -> float:
    """A number in [0, 1), with 53 random bits."""
    z = np.uint64(rng.state) + STEP
    rng.state = np.int64(z)  # type: ignore[assignment]
    z = (z ^ (z >> np.uint64(30))) * MIX1
    z = (z ^ (z >> np.uint64(27))) * MIX2
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inlined
def below(rng: Random, bound: int) -> int:
    """A whole number in [0, bound). Rounding cannot carry the product up to `bound`."""
    return as_index(int(uniform(rng) * bound))
