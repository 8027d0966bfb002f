from typing import Any

import numpy as np

class Reader:
    def __init__(self, layout: Any) -> None: ...
    def read(self, value: Any, row: np.ndarray, /) -> bool: ...
