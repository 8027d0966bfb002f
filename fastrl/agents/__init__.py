"""Agents: the base class and what it shares, then a package for each family with a file for each algorithm."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
