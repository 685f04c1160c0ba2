"""The binomial response ``cbind(successes, failures)``."""

import numpy as np

from splinenet.arrays import Floats
from splinenet.errors import DataError
from splinenet.formula.columns import Column
from splinenet.formula.reading import CompleteRows


def split_trials(
    column: Column, weights: Floats | None, rows: CompleteRows
) -> tuple[Floats, Floats | None]:
    """Return the response and the weights; for `cbind`, the proportions and the trials."""
    if column.kind.name != "matrix":
        return column.values, weights
    for row, side in np.argwhere(column.values.T < 0)[:1]:
        raise DataError(
            f"cbind() has {column.values[side, row]:g} {column.labels[side]} at "
            f"{rows.describe_row(row)}, and a count must not be negative."
        )
    trials = column.values.sum(axis=0)
    return column.values[0] / trials, trials if weights is None else trials * weights
