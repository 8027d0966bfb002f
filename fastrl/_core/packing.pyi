from typing import Any

import numpy as np
from numpy.typing import NDArray

class BadRow(Exception): ...

def pack(
    rows: NDArray[np.int64],
    indptr: NDArray[np.integer],
    indices: NDArray[np.integer] | None,
    data: NDArray[np.float64],
    rewards: NDArray[np.float64] | None,
    terminated: NDArray[np.uint8] | None,
    terminal: NDArray[np.uint8],
    keep_dense: bool,
) -> tuple[tuple[Any, Any, Any, Any, bool], Any, Any]: ...
