"""Encoded rows in the array format that the kernels read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from splinenet.arrays import Floats, Ints


@dataclass(frozen=True)
class Batch:
    """Complete rows, as finite, contiguous one-dimensional arrays of length `size`.

    `numeric` arrays are float64 and may be read-only views of the caller's data. `codes` and
    `groups` are int32. A code of -1 contributes nothing to the design. `response` is None at
    prediction, and `offset` is the sum of all offsets. Within `Source.reduce`, `first_row` is the
    index of the batch's first row in the source.

    In a source of time series, ``lags[j]`` has the row j + 1 positions before each row. A whitened
    row is the sum of the row and its lags, each times its own `multipliers`. A design's columns are
    multiplied by `column_mask`, which is padded like any vector of coefficients.
    """

    size: int
    numeric: dict[str, Floats]
    codes: dict[str, Ints]
    response: Floats | None = None
    weights: Floats | None = None
    offset: Floats | None = None
    groups: Ints | None = None
    first_row: int = 0
    lags: tuple[Batch, ...] = ()
    multipliers: Floats | None = None
    column_mask: Floats | None = None

    def take(self, rows: slice | Ints) -> Batch:
        """Return the selected rows; a slice returns views."""
        indices = range(self.size)[rows] if isinstance(rows, slice) else rows
        return Batch(
            len(indices),
            {key: values[rows] for key, values in self.numeric.items()},
            {key: values[rows] for key, values in self.codes.items()},
            None if self.response is None else self.response[rows],
            None if self.weights is None else self.weights[rows],
            None if self.offset is None else self.offset[rows],
            None if self.groups is None else self.groups[rows],
            self.first_row + indices.start if isinstance(indices, range) else 0,
            tuple(lagged.take(rows) for lagged in self.lags),
            None if self.multipliers is None else self.multipliers[rows],
            self.column_mask,
        )


def concatenate_batches(*batches: Batch) -> Batch:
    """Return the rows of batches that have the same keys, in order."""

    def concatenate_fields(values: Sequence[Any]) -> Any:
        if isinstance(values[0], Mapping):
            return {key: concatenate_fields([each[key] for each in values]) for key in values[0]}
        if isinstance(values[0], tuple):
            return tuple(map(concatenate_batches, *values))
        if isinstance(values[0], np.ndarray):
            return np.concatenate(values)
        return None if values[0] is None else sum(values)

    return Batch(**concatenate_fields([vars(batch) for batch in batches]))
