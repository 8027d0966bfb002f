import numpy as np
from numpy.typing import NDArray

from .model import Model

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int64]

def backup(model: Model, values: _Floats, gamma: float, new_values: _Floats, actions: _Ints) -> None: ...
def q_values(model: Model, values: _Floats, gamma: float) -> _Floats: ...
def advantage_range(model: Model, values: _Floats, gamma: float) -> tuple[_Floats, _Floats]: ...
def inner(x: _Floats, y: _Floats) -> np.float64: ...

class Sweeper:
    model: Model
    gamma: float
    low: float
    high: float
    size: float
    switched: int
    values: _Floats
    previous: _Floats
    pairs: _Ints
    def __init__(
        self,
        model: Model,
        gamma: float,
        values: _Floats | None = None,
        pairs: _Ints | None = None,
        rewards: _Floats | None = None,
    ) -> None: ...
    def improve(self) -> None: ...
    def follow(self, sweeps: int = 1) -> None: ...
    def shift(self, amount: float) -> None: ...
    def gauss_seidel(self, order: NDArray[np.int32], follows: int = 0) -> int: ...
