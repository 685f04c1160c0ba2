"""The moments of whitened rows, as a function of the autoregressive coefficients.

For multipliers c and the row x_j at lag j, the outer product of sum_j c_j x_j is

    sum(c) sum_j c_j x_j x_j' - sum_(j < k) c_j c_k (x_j - x_k)(x_j - x_k)'.

Rows with the same gaps share c, so their sums of these terms serve every c. The differences keep
their precision when the correlation is near 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import combinations_with_replacement
from operator import add
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Mask
from splinenet.data.series import TimeSeries, compute_gaps, count_steps
from splinenet.data.source import MemorySource, add_summaries
from splinenet.design.design import Design
from splinenet.design.whitened import RowSubtractor, WhitenedDesign
from splinenet.families import Family
from splinenet.fitting.autoregression import Autoregression, compute_filter
from splinenet.fitting.least_squares import LeastSquaresObjective
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.moments import MomentAccumulator, Moments, compute_linear_moments
from splinenet.fitting.whitening import compute_row_filter, filter_rows
from splinenet.formula import Batch
from splinenet.formula.serial import SerialSpec
from splinenet.linalg.chunks import DesignChunk, pad_columns

_MAX_STORED_SIZE = 30_000_000  # elements in all the terms' Gram matrices
_CANCELLATION = 1e-5  # a sum of squares under this share of the total has too few correct digits
_MIN_SHARED_ROWS = 2_000  # with fewer, evaluating each lag again is as quick

type _Pattern = tuple[float, ...]  # a column of `count_steps`
type _Key = tuple[_Pattern, int, int]  # with the lags j <= k


class FilteredMoments(NamedTuple):
    """The moments of whitened rows, and the log determinant of the errors' correlation matrix."""

    moments: Moments
    log_determinant: float


def _list_lag_pairs(pattern: _Pattern) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(np.count_nonzero(pattern) + 1), 2))


def _merge_terms(left: dict[_Key, Moments], right: dict[_Key, Moments]) -> dict[_Key, Moments]:
    shared = {key: add_summaries(left[key], right[key]) for key in left if key in right}
    return left | right | shared


@dataclass(frozen=True, eq=False)
class _TermPass:
    """Sums the terms of each of `patterns`, the first of which is the most frequent."""

    design: Design
    start: Floats
    spec: SerialSpec
    step: float
    patterns: Sequence[_Pattern]

    def sum_batch(self, batch: Batch) -> dict[_Key, Moments]:
        steps = count_steps(compute_gaps(self.spec, batch), self.step, True)
        masks = [(steps == np.array(pattern)[:, None]).all(axis=0) for pattern in self.patterns]
        terms: dict[_Key, Moments] = {}
        if batch.size >= _MIN_SHARED_ROWS and masks[0].mean() > 0.5:
            terms, is_summed = self._sum_frequent(batch, masks[0])
            masks[0] &= ~is_summed
        for pattern, mask in zip(self.patterns, masks):
            if mask.any():
                found = self._sum_pattern(batch.take(np.flatnonzero(mask)), pattern)
                terms = _merge_terms(terms, found)
        return terms

    def _sum_rows(self, design: Design, rows: Batch) -> Moments:
        return compute_linear_moments(design, MemorySource(rows), self.start)

    def _sum_pattern(self, batch: Batch, pattern: _Pattern) -> dict[_Key, Moments]:
        rows = [replace(each, lags=()) for each in (batch, *batch.lags)]
        differenced = WhitenedDesign.from_design(self.design, 1)
        return {
            (pattern, j, k): self._sum_rows(self.design, rows[j])
            if j == k
            else self._sum_rows(
                differenced, filter_rows(replace(rows[j], lags=(rows[k],)), (1, -1))
            )
            for j, k in _list_lag_pairs(pattern)
        }

    def _sum_frequent(self, batch: Batch, mask: Mask) -> tuple[dict[_Key, Moments], Mask]:
        """Sum most rows of the first pattern, evaluating each row once. Also return which rows.

        The lags of those rows are in their own chunk. The squares at any lag are those of all
        rows, less a few.
        """
        design, pattern, lag_count = self.design, self.patterns[0], len(batch.lags)
        batch, mask, coef = replace(batch, lags=()), mask.copy(), pad_columns(self.start)
        pairs, differenced = _list_lag_pairs(pattern), WhitenedDesign.from_design(design, 1)
        sums = {
            (j, k): MomentAccumulator(differenced, batch.size, False) for j, k in pairs if j < k
        }
        squares, first = MomentAccumulator(design, batch.size, True), 0
        subtractor = RowSubtractor()
        for part, chunk in design.iter_chunks(batch):
            assert part.response is not None
            residuals = part.response - chunk.multiply_vector(coef)
            residuals -= 0.0 if part.offset is None else part.offset
            weights = np.ones(part.size) if part.weights is None else part.weights
            _add_residuals(squares, chunk, weights, residuals)
            is_summed = mask[first : (first := first + part.size)]
            roots = None if part.weights is None else np.sqrt(weights)
            is_summed &= subtractor.load_chunk(chunk, roots, lag_count)
            residuals *= 1.0 if roots is None else roots
            for j, k in sums if is_summed.any() else ():
                later, earlier = (slice(lag_count - lag, part.size - lag) for lag in (j, k))
                rows = subtractor.subtract_rows(later, earlier)
                changes = residuals[later] - residuals[earlier]
                _add_residuals(sums[j, k], rows, is_summed[lag_count:].astype(float), changes)
        terms = {(pattern, j, k): each.get_moments() for (j, k), each in sums.items()}
        total = squares.get_moments()
        for lag in (j for j, k in pairs if j == k):
            others = np.flatnonzero(np.append(~mask[lag:], np.ones(lag, bool)))
            excess = self._sum_rows(design, batch.take(others))
            terms[pattern, lag, lag] = add_summaries(total, _negate_moments(excess))
        return terms, mask


def _negate_moments(moments: Moments) -> Moments:
    return Moments(-1.0 * moments.gram, -moments.score, -moments.rss, -moments.totals)


def _add_residuals(
    sums: MomentAccumulator, chunk: DesignChunk, weights: Floats, residuals: Floats
) -> None:
    weighted = weights * residuals
    sums.add_chunk(chunk, weights, weighted, float(np.einsum("i,i", weighted, residuals)))


def _sum_whitened(
    design: Design, start: Floats, process: Autoregression, batch: Batch
) -> FilteredMoments:
    multipliers = compute_row_filter(process, batch)
    whitened = MemorySource(filter_rows(batch, list(multipliers)))
    moments = compute_linear_moments(design, whitened, start)
    return FilteredMoments(moments, -2 * float(np.log(multipliers[0]).sum()))


@dataclass(frozen=True, eq=False)
class WhitenedMoments:
    """Moments about the coefficients `start`: one pass in all, or with many gaps one per value.

    Their `totals` are those of the original columns, on which the smooths are centered.
    """

    design: Design
    series: TimeSeries
    start: Floats

    @classmethod
    def from_family(cls, design: Design, series: TimeSeries, family: Family) -> WhitenedMoments:
        """Take the moments about the start that `LeastSquaresObjective` expects."""
        objective = LeastSquaresObjective(design, MomentCache(series.source), family, "reml", None)
        return cls(design, series, objective.compute_constant_coef())

    @cached_property
    def _terms(self) -> dict[_Key, Moments] | None:
        series, size = self.series, self.design.gram_size
        count = sum(len(_list_lag_pairs(pattern)) for pattern in series.patterns or ())
        if not 0 < count * size <= _MAX_STORED_SIZE:
            return None
        counts = series.patterns or {}
        patterns = sorted(counts, key=counts.__getitem__, reverse=True)
        summer = _TermPass(self.design, self.start, series.spec, series.step, patterns)
        return series.source.reduce(summer.sum_batch, _merge_terms, summary_size=size)

    @cached_property
    def _totals(self) -> Floats:
        if self._terms is None:
            return compute_linear_moments(self.design, self.series.source, self.start).totals
        return np.sum([each.totals for (_, _, k), each in self._terms.items() if not k], axis=0)

    def _sum_squares(self, coef: Floats, j: int, k: int) -> float:
        terms = (each for key, each in (self._terms or {}).items() if key[1:] == (j, k))
        return sum(each.shift_coef(coef - self.start).rss for each in terms)

    def compute_deviance(self, coef: Floats) -> float | None:
        """Return the sum of squares without whitening, unless that needs a pass over the rows."""
        deviance = self._sum_squares(coef, 0, 0)
        return deviance if deviance > _CANCELLATION * self._sum_squares(self.start, 0, 0) else None

    def guess_correlation(self, coef: Floats) -> float | None:
        """Return the lag-1 correlation of the residuals at `coef`, if there are no gaps."""
        is_regular = all(max(pattern) <= 1 for pattern in self.series.patterns or ())
        if not is_regular or (total := self._sum_squares(coef, 1, 1)) <= 0:
            return None
        return 1 - self._sum_squares(coef, 0, 1) / (2 * total)

    def compute_moments(self, process: Autoregression) -> FilteredMoments:
        if (terms := self._terms) is None:
            design = WhitenedDesign.from_design(self.design, process.lag_count)
            summarize = partial(_sum_whitened, design, self.start, process)
            moments, determinant = self.series.source.reduce(
                summarize, summary_size=design.gram_size
            )
            return FilteredMoments(moments._replace(totals=self._totals), determinant)
        counts = self.series.patterns or {}
        filters = dict(zip(counts, compute_filter(process.params, np.array([*counts]).T).T))
        weights = [
            c[j] * (c.sum() if j == k else -c[k]) for key, j, k in terms for c in [filters[key]]
        ]
        gram, score, rss = (
            reduce(add, (weight * each[field] for weight, each in zip(weights, terms.values())))
            for field in range(3)
        )
        determinant = -2 * sum(count * np.log(filters[key][0]) for key, count in counts.items())
        return FilteredMoments(Moments(gram, score, rss, self._totals), float(determinant))
