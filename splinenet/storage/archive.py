"""The bytes of a saved model: an uncompressed zip of a JSON document and one .npy per dtype."""

import io
import json
import os
from collections import Counter, defaultdict
from functools import cache
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from splinenet.errors import DataError

_DOCUMENT_NAME = "model.json"


def write_archive(path: Path, document: Any) -> None:
    """Write JSON data that may hold arrays. Equal documents give equal bytes."""
    parts, sizes, references = defaultdict[str, list[Any]](list), Counter[str](), dict[int, Any]()

    def register_array(array: np.ndarray) -> Any:
        if id(array) not in references:
            # BLAS rounds differently for another layout or alignment, so both are kept.
            name, order = f"{array.dtype.name}.npy", "F" if array.flags.fnc else "C"
            references[id(array)] = {"npy": [name, sizes[name], order, *array.shape]}
            padding = np.zeros(-array.nbytes % 16 // array.itemsize, array.dtype)
            parts[name] += [(array.T if order == "F" else array).ravel(), padding]
            sizes[name] += array.size + padding.size
        return references[id(array)]

    text = json.dumps(document, separators=(",", ":"), allow_nan=False, default=register_array)
    with ZipFile(path, "w") as archive:
        archive.writestr(ZipInfo(_DOCUMENT_NAME), text)
        for name, arrays in parts.items():
            header = {"descr": arrays[0].dtype.str, "fortran_order": False, "shape": (sizes[name],)}
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                member.writelines(array.data for array in arrays if array.size)


def _parse_vector(content: bytes) -> np.ndarray:
    """Read a .npy file. Unlike `np.load`, this allocates by its length and not by its header."""
    npy.read_magic(stream := io.BytesIO(content))
    dtype = npy.read_array_header_1_0(stream)[2]
    return np.frombuffer(content, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))


def read_archive(file: IO[bytes], name: str) -> Any:
    """Invert `write_archive`. Memory is bounded by a small multiple of the file's size."""
    prefix, foreign = file.read(2), "is not a model written by Results.save."
    if not b"PK".startswith(prefix):
        raise DataError(f"{name!r} {'looks like a pickle, and ' * (prefix[0] == 0x80)}{foreign}")
    try:
        archive = ZipFile(file)
    except BadZipFile as error:
        raise DataError(f"{name!r} is truncated or damaged; copy or save it again.") from error
    if _DOCUMENT_NAME not in archive.namelist():
        raise DataError(f"{name!r} {foreign}")
    if any(member.compress_type != ZIP_STORED for member in archive.filelist):
        raise ValueError("a member is compressed")
    if sum(member.compress_size for member in archive.filelist) > os.fstat(file.fileno()).st_size:
        raise ValueError("the members are larger than the archive")
    read_vector = cache(lambda member: _parse_vector(archive.read(member)))

    @cache
    def get_array(member: str, start: int, order: Any, *shape: int) -> np.ndarray:
        if min(start, *shape) < 0:
            raise ValueError("an array has a negative offset or size")
        return read_vector(member)[start : start + prod(shape)].reshape(shape, order=order)

    text = archive.read(_DOCUMENT_NAME)
    return json.loads(text, object_hook=lambda x: get_array(*x["npy"]) if "npy" in x else x)
