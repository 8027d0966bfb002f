import numpy as np

DTYPES: tuple[np.dtype, ...]
