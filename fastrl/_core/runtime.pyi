import numpy as np

SYMBOLS: dict[str, int]

def address_of(array: np.ndarray) -> int: ...
