import numpy as np
from numpy.typing import NDArray

from .model import Model

def backup(
    model: Model, values: NDArray[np.float64], gamma: float
) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
