"""Classic reinforcement learning at the speed of the processor, on NumPy arrays."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so that planning and replay never wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
