"""The Newey-West meat, with Bartlett's weights, for rows in time order."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.families import RowState
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk


class _PartialMeat(NamedTuple):
    """The meat of consecutive rows, and the scores of their first and last `maxlags` rows."""

    meat: Floats
    head: Floats
    tail: Floats


def _merge_meats(maxlags: int, left: _PartialMeat, right: _PartialMeat) -> _PartialMeat:
    lags = np.arange(len(left.tail), 0, -1)[:, None] + np.arange(len(right.head))
    cross = left.tail.T @ (np.maximum(1 - lags / (maxlags + 1), 0) @ right.head)
    head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
    meat = left.meat + right.meat + cross + cross.T
    return _PartialMeat(meat, head[:maxlags], tail[max(len(tail) - maxlags, 0) :])


def compute_hac_meat(
    design: Design, source: Source, states: Callable[[Batch, DesignChunk], RowState], maxlags: int
) -> Floats:
    """Return the meat in design coordinates, for lags up to `maxlags`."""
    merge = partial(_merge_meats, maxlags)

    def summarize_chunk(part: Batch, rows: DesignChunk) -> _PartialMeat:
        scores = states(part, rows).score

        def compute_scores(indices: slice) -> Floats:
            subset = DesignChunk(rows.starts[:, indices].copy(), rows.values[:, indices].copy())
            return subset.to_dense(design.size) * scores[indices, None]

        return _PartialMeat(
            rows.compute_lagged_gram(scores, maxlags + 1, design.size),
            compute_scores(slice(maxlags)),
            compute_scores(slice(max(rows.size - maxlags, 0), None)),
        )

    def summarize_batch(batch: Batch) -> _PartialMeat:
        return reduce(merge, (summarize_chunk(*chunk) for chunk in design.iter_chunks(batch)))

    return source.reduce(summarize_batch, merge, summary_size=design.size**2).meat
