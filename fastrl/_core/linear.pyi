import numpy as np
from numpy.typing import NDArray

from .model import Model

_Floats = NDArray[np.float64]

def solve_paths(model: Model, pairs: NDArray[np.int64], gamma: float, b: _Floats) -> _Floats: ...

class Band:
    cost: float
    @staticmethod
    def factor(
        model: Model, pairs: NDArray[np.int64], gamma: float, max_cost: float, order: NDArray[np.int32] | None = None
    ) -> Band | None: ...
    def solve(self, b: _Floats, transposed: bool = False) -> _Floats: ...

class Split:
    diagonal: _Floats
    def __init__(self, prob: _Floats, column: NDArray[np.int32], row_start: NDArray[np.int64]) -> None: ...
    def forward(self, b: _Floats) -> _Floats: ...
    def backward(self, b: _Floats) -> _Floats: ...
