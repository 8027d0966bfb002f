from typing import Any

import numpy as np

SYMBOLS: dict[str, int]

def address_of(array: np.ndarray) -> int: ...
def bind(
    owner: dict[str, Any], name: str, position: int, value: object, address: int, shape: tuple[int, ...] = ()
) -> None: ...
