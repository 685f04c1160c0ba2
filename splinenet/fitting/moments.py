"""The pass over the rows that a linear fit needs, and the sums that it leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.formula.batch import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.splines.kernels import LANES


class Moments(NamedTuple):
    """X'WX, X'Wr and r'Wr for residuals r, and the plain column sums X'1 if they were asked for.

    `gram` is an array, or `BlockSums` if the design has an eliminated factor.
    """

    gram: Any
    score: Floats
    rss: float
    totals: Floats

    def shift_coef(self, change: Floats) -> Moments:
        """Return the moments of r - X `change`."""
        moved = self.gram @ change
        rss = self.rss + change @ (moved - 2 * self.score)
        return Moments(self.gram, self.score - moved, float(rss), self.totals)


class MomentAccumulator:
    """Collects `Moments` over the chunks of one batch."""

    def __init__(self, design: Design, row_count: int, with_totals: bool) -> None:
        self.products = design.make_cross_products(row_count)
        self.totals = np.zeros(design.size + LANES)
        self.with_totals = with_totals
        self.rss = 0.0

    def add_chunk(
        self, rows: DesignChunk, weights: Floats, weighted_residuals: Floats, rss: float
    ) -> None:
        self.products.add_chunk(rows, weights, weighted_residuals)
        if self.with_totals:
            rows.add_transposed(np.ones(rows.size), self.totals)
        self.rss += rss

    def get_moments(self) -> Moments:
        gram, score = self.products.get_totals()
        return Moments(gram, score, self.rss, self.totals[:-LANES])


def compute_linear_moments(
    design: Design,
    source: Source,
    start: Floats | None,
    get_response: Callable[[Batch], Floats] | None = None,
) -> Moments:
    """Return the moments of y - offset - X `start` under the prior weights, with the totals.

    `get_response` replaces y - offset.
    """
    has_intercept = design.has_intercept
    padded = pad_columns(np.zeros(design.size) if start is None else start)
    is_constant = not padded[int(has_intercept) :].any()

    def sum_batch(batch: Batch) -> Moments:
        # Unweighted, the intercept's row of the Gram matrix holds the column sums.
        has_totals = batch.weights is None and has_intercept and design.layout is None
        sums = MomentAccumulator(design, batch.size, not has_totals)
        for part, rows in design.iter_chunks(batch):
            response = part.response if get_response is None else get_response(part)
            assert response is not None
            residuals = response - (padded[0] if is_constant else rows.multiply_vector(padded))
            if part.offset is not None and get_response is None:
                residuals -= part.offset
            if part.weights is None:
                weights, weighted = np.ones(part.size), residuals
            else:
                weights, weighted = part.weights, part.weights * residuals
            sums.add_chunk(rows, weights, weighted, float(np.einsum("i,i", weighted, residuals)))
        moments = sums.get_moments()
        return moments if sums.with_totals else moments._replace(totals=moments.gram[0].copy())

    return source.reduce(sum_batch, summary_size=design.gram_size)
