"""Build with `python setup.py build_ext --inplace`, then run `python main.py`."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import fastrl

# Cython searches sys.path for .pxd files, but an editable install of fastrl may not be on it.
setup(ext_modules=cythonize("learner.pyx", include_path=[str(Path(fastrl.__file__).parents[1])]), py_modules=[])
