"""One pass over all training rows, for the checks that a sample cannot serve."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import ROW_KEY, SAMPLE_SIZE, Source, add_summaries
from splinenet.diagnostics.dependence import PairSums
from splinenet.diagnostics.residuals import compute_row_residuals
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch

_MAX_CANDIDATE_COUNT = 1_000
_MIN_CANDIDATE_DEVIANCE = 9.0  # in units of the scale; applies above `SAMPLE_SIZE` rows
_MAX_LEVERAGE = 1 - 1e-6  # above it, 1 - leverage is mostly rounding error


class RowScan(NamedTuple):
    """The summary of consecutive rows, at the fit's scale.

    `candidates` has a column for each of the rows with the largest deletion residuals: the
    squared deviance residual over 1 - leverage, the leverage, and the row's index.
    """

    first_residual: float
    last_residual: float
    pair_sums: PairSums
    candidates: Floats


def _select_candidates(candidates: Floats) -> Floats:
    return candidates[:, (-candidates[0]).argsort(stable=True)[:_MAX_CANDIDATE_COUNT]]


def _sum_adjacent(residuals: Floats) -> PairSums:
    return PairSums.from_pairs(residuals[:-1] * residuals[1:], residuals[1:] ** 2)


def _merge_scans(left: RowScan, right: RowScan) -> RowScan:
    boundary = _sum_adjacent(np.array([left.last_residual, right.first_residual]))
    return RowScan(
        left.first_residual,
        right.last_residual,
        reduce(add_summaries, (left.pair_sums, boundary, right.pair_sums)),
        _select_candidates(np.hstack([left.candidates, right.candidates])),
    )


def scan_rows(fit: Fit, source: Source) -> RowScan:
    """Return the summary of all rows. In a large table, few of them need their leverage."""
    compute_leverage, design = fit.posterior.make_leverage_function(), fit.design
    threshold = _MIN_CANDIDATE_DEVIANCE * fit.scale * (fit.nobs > SAMPLE_SIZE)

    def scan_batch(batch: Batch) -> RowScan:
        linear = np.concatenate([fit.compute_linear(*pair) for pair in design.iter_chunks(batch)])
        state = fit.family.evaluate_rows(batch, linear)
        pearson, deviances = compute_row_residuals(fit.family, state)
        rows = np.flatnonzero(deviances > threshold)
        parts = [compute_leverage(chunk) for _, chunk in design.iter_chunks(batch.take(rows))]
        leverages = np.concatenate([np.empty(0), *parts]) * state.information[rows]
        rows, leverages = rows[valid := leverages < _MAX_LEVERAGE], leverages[valid]
        indices = (
            batch.numeric[ROW_KEY][rows] if ROW_KEY in batch.numeric else batch.first_row + rows
        )
        candidates = np.array([deviances[rows] / fit.scale / (1 - leverages), leverages, indices])
        pearson *= fit.scale**-0.5
        sums = _sum_adjacent(pearson)
        return RowScan(pearson[0], pearson[-1], sums, _select_candidates(candidates))

    return source.reduce(scan_batch, _merge_scans)
