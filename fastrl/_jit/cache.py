"""Machine code on disk, valid only for the sources that it was compiled from.

Numba's own cache hashes just the file of the cached function, so a changed helper would leave stale code behind. It
also numbers its data files in an index, which two processes on different processors can race for.
"""

import contextlib
import functools
import hashlib
import pickle
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parent.parent


@functools.cache
def source_fingerprint() -> str:
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()


class _Files(IndexDataCacheFile):
    """One file for each function and processor, replaced atomically. It opens with the fingerprint."""

    def _path(self, key: Any) -> Path:
        _, processor, _ = key
        variant = hashlib.sha256(repr((processor, numba.config.BOUNDSCHECK)).encode()).hexdigest()[:12]
        return Path(self._index_path).with_suffix(f".{variant}.nbc")

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), self._path(key).open("rb") as file:
            if file.readline().strip() == self._source_stamp:
                return pickle.load(file)
        return None

    def save(self, key: Any, data: Any) -> None:
        with self._open_for_write(self._path(key)) as file:
            file.write(self._source_stamp + b"\n" + self._dump(data))


class _PackageCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__qualname__}.{self._impl.filename_base.rpartition('.')[2]}"
        self._cache_file = _Files(self._cache_path, name, source_fingerprint().encode())

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own method first imports all that it needs to compile, SciPy included: a quarter of a warm start.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next start-up
            super().save_overload(signature, data)


def is_cacheable(function: Any) -> bool:
    """Only our own top-level functions are: the fingerprint cannot see what a user's function or a closure uses."""
    return Path(function.__code__.co_filename).is_relative_to(_PACKAGE) and "<locals>" not in function.__qualname__


def enable_cache(dispatcher: Any) -> None:
    with contextlib.suppress(RuntimeError):  # no folder can be written to: run uncached
        dispatcher._cache = _PackageCache(dispatcher.py_func)


source_fingerprint()  # now, so that it describes the sources that this process imports and not a later edit
