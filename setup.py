"""Build each csrc/NAME.pyx as fastrl._core.NAME. Everything else is declared in pyproject.toml."""

import os
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

CHECK_BOUNDS = os.environ.get("FASTRL_BOUNDSCHECK") == "1"

extensions = [
    Extension(
        f"fastrl._core.{source.stem}",
        [str(source)],
        include_dirs=["csrc", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        # Nothing reads errno or the floating-point flags, and ignoring them lets loops with a choice vectorise.
        extra_compile_args=["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno"],
    )
    for source in sorted(Path("csrc").glob("*.pyx"))
]
directives = {"boundscheck": CHECK_BOUNDS, "initializedcheck": CHECK_BOUNDS, "wraparound": False, "cdivision": True}

setup(
    ext_modules=cythonize(extensions, build_dir="build", include_path=[".", "csrc"], compiler_directives=directives),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
