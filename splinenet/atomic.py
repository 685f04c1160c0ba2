"""Atomic file replacement, for saved models and saved networks."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splinenet.errors import OptionError, SplineNetError, read_path

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_TEMPORARY_PREFIX = ".splinenet-"


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, and rename that file to `path` if the block succeeds.

    The temporary path has the base name of `path`, because some writers select a format by the
    suffix. A symbolic link is followed, and an existing file's mode is preserved.
    """
    name = read_path(path)
    target = os.path.realpath(name)
    if exists := os.path.exists(target):
        _require_writable(target, name)
    try:
        parent = os.path.dirname(target)
        with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=parent) as directory:
            temporary = Path(directory, Path(name).name)
            yield temporary
            if (written := os.listdir(directory)) != [temporary.name]:
                raise SplineNetError(
                    f"save must write exactly its path, {temporary.name!r}, but wrote {written}."
                )
            if exists:
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
    except OSError as error:
        if error.errno and (not error.filename or _TEMPORARY_PREFIX in str(error.filename)):
            error.filename = name
        raise


def _require_writable(target: str, name: str) -> None:
    """Check the permission that a rename ignores. A file without write bits stops root too."""
    mode = os.stat(target).st_mode
    if not stat.S_ISREG(mode):
        raise OptionError(f"{name!r} is not a regular file; path must name a file to write.")
    if not (mode & _WRITE_BITS and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only", name)
