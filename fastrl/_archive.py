"""Files: an uncompressed .npz of plain arrays, of which `header` is JSON. docs/experiments.md has the format."""

import contextlib
import json
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._files import PathLike, replacing

FORMAT = 1
Arrays = dict[str, np.ndarray]

_LOCAL_HEADER = struct.Struct("<26x2H")  # of a zip entry: the lengths of the name and the extra field that follow it
_CACHE_LINE = 64  # a replay buffer can keep rows that begin at one, and so save a copy
_CHUNK_BYTES = 2**18  # still in the cache when its checksum is taken


def write(path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    text = json.dumps({"fastrl_format": FORMAT, "kind": kind, **header})
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """A file's header and arrays. Whatever goes wrong with them in the block is a ValueError that names the file."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield _read(file)
        except ImportError:  # no fault of the file's
            raise
        except Exception as error:
            cause = error if type(error) is ValueError else f"it is damaged ({type(error).__name__}: {error})"
            raise ValueError(f"cannot load '{os.fspath(path)}': {cause}") from error


def _read(file: Any) -> tuple[dict[str, Any], Arrays]:
    size = os.fstat(file.fileno()).st_size
    if not zipfile.is_zipfile(file):
        raise ValueError("it is cut off, or is not a .npz file" if size else "it is empty")
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        if "header" not in entries:
            raise ValueError("it was not saved by fastrl")
        if sum(entry.file_size for entry in entries.values()) > size:
            raise ValueError("it declares more data than it holds; fastrl's files are not compressed")
        header = _parse_header(_read_array(file, entries.pop("header")))
        return header, {name: _read_array(file, entry) for name, entry in entries.items()}


def _parse_header(array: np.ndarray) -> dict[str, Any]:
    try:
        header = json.loads(array.tobytes())
        version = header["fastrl_format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("it was not saved by fastrl, or its header is damaged") from error
    if type(version) is not int or version < 1:
        raise ValueError(f"its format is {version!r}, which no fastrl has written")
    if version > FORMAT:
        raise ValueError(f"it has format {version}, and this fastrl reads up to {FORMAT}: upgrade fastrl")
    return header


def _read_array(file: Any, entry: zipfile.ZipInfo) -> np.ndarray:
    """Straight from the file: `np.load` copies the data once more, and allocates whatever size an array declares."""
    file.seek(entry.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    if entry.compress_type != zipfile.ZIP_STORED or np.lib.format.read_magic(file) != (1, 0):
        raise ValueError(f"{entry.filename} is not a plain array")
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError(f"{entry.filename} holds pickled objects, which fastrl never loads")
    n_header, count = file.tell() - start, math.prod(shape)
    if n_header + count * dtype.itemsize != entry.file_size or count > entry.file_size:
        raise ValueError(f"{entry.filename} declares the shape {shape}, but holds {entry.file_size:,} bytes")

    file.seek(start)
    checksum, memory = zlib.crc32(file.read(n_header)), np.empty(count * dtype.itemsize + _CACHE_LINE, np.uint8)
    data = memory[-memory.ctypes.data % _CACHE_LINE :][: count * dtype.itemsize]
    for first in range(0, len(data), _CHUNK_BYTES):
        chunk = data[first : first + _CHUNK_BYTES]
        checksum = zlib.crc32(chunk[: file.readinto(chunk)].data, checksum)
    if checksum != entry.CRC:
        raise ValueError(f"it is damaged: {entry.filename} does not match its checksum")
    if dtype.kind == "b" and data.max(initial=0) > 1:
        raise ValueError(f"{entry.filename} holds a flag that is not 0 or 1")
    return data.view(dtype).reshape(shape, order="F" if by_column else "C")
