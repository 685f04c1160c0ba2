"""Detect that a Dask frame changed between two passes.

Only totals over all partitions are compared. After a shuffle the row order is not reproducible,
so a later repartition can assign a row to a different partition in each pass.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from splinenet.errors import DataError
from splinenet.formula import Column
from splinenet.formula.reading import CompleteRows

_SUM_TOLERANCE = 1e-12  # for rounding, relative to an upper bound on the sum of absolute values


class Checksum(NamedTuple):
    """The count of complete rows, and the sums of their numeric columns.

    `square_sums` set the tolerance, and are computed in the first pass only.
    """

    size: int
    sums: dict[str, float]
    square_sums: dict[str, float]


def compute_checksum(
    rows: CompleteRows, columns: Mapping[str, Column], is_first_pass: bool
) -> Checksum:
    """Return the checksum of the numeric `columns` of `rows`."""
    sums, square_sums = {}, {}
    for name, column in columns.items():
        values = column.values.ravel()
        sums[name] = column.total if rows.kept is None else float(values.sum())
        if is_first_pass:
            square_sums[name] = float(np.einsum("i,i", values, values))
    return Checksum(rows.size, sums, square_sums)


def merge_checksums(left: Checksum, right: Checksum) -> Checksum:
    """Return the checksum of the rows of both."""
    sums, square_sums = Counter(left.sums), Counter(left.square_sums)
    sums.update(right.sums)
    square_sums.update(right.square_sums)
    return Checksum(left.size + right.size, dict(sums), dict(square_sums))


def verify_checksum(actual: Checksum, expected: Checksum) -> None:
    """Raise a `DataError` unless `actual` equals the checksum of the first pass."""
    if actual.size != expected.size:
        raise build_changed_error("The number of complete rows")
    for name, total in actual.sums.items():
        magnitude = math.sqrt(expected.size * expected.square_sums.get(name, 0.0))
        if abs(total - expected.sums.get(name, 0.0)) > _SUM_TOLERANCE * magnitude:
            raise build_changed_error(repr(name))


def build_changed_error(subject: str) -> DataError:
    """Return the error for data that differs between two passes."""
    return DataError(
        f"{subject} changed between two reads of the Dask frame; call gam() again if its files "
        "were rewritten, or persist() the frame if it is computed with random numbers."
    )
