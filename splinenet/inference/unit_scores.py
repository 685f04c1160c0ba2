"""The scores of null models, summed within units that are independent of each other.

A unit is a row, a cluster or a block of consecutive rows. One pass serves any number of tests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel, make_read_only
from splinenet.data.source import Source, add_summaries
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.inference.hypotheses import Hypothesis
from splinenet.linalg.chunks import pad_columns
from splinenet.splines.kernels import LANES

# Beyond the first count, units are merged into the second, which keeps them independent and their
# sums in the cache. Both are primes, so that they share no period with the data.
_MAX_UNIT_COUNT, _MERGED_UNIT_COUNT = 5_003, 1_009
_MAX_LEVERAGE_UNITS = 503  # each costs a solve, and the factor that they give needs little accuracy
_LEVERAGE_FREE_UNITS = 100  # per degree of freedom of the null model, which then absorbs under 1%
_MIN_RETAINED_FRACTION = 0.25  # of a unit's variance; bounds the factor of one that is interpolated
_MAX_PASS_SIZE = 4_000_000


class UnitScores(NamedTuple):
    """Sums over rows, for the null model's score r, the information w and a direction's value z.

    Attributes
    ----------
    scores, loadings
        Of z r and of z w, by unit and direction.
    residuals, weights
        Of r and of w, by unit.
    row_moments
        Of r^2 and of r^3.
    variance_factor
        The variance of a total score over the expected sum of its units' squares, which is smaller
        because the null model fits part of each unit's error.
    squared_change
        The mean squared difference between the predictors of the fit and the null model, weighted
        by each row's information on the test. It is zero for least squares, whose w is constant.
    """

    scores: Floats
    loadings: Floats
    residuals: Floats
    weights: Floats
    row_moments: Floats
    variance_factor: float
    squared_change: float


class _BatchSums(NamedTuple):
    """The first fields of `UnitScores`, and three sums for one typical direction.

    They are X'Wz and z'Wz by unit, and z'Wz weighted by the squared change of the predictor.
    """

    scores: Floats
    loadings: Floats
    residuals: Floats
    weights: Floats
    row_moments: Floats
    products: Floats
    information: Floats
    squared_change: float


@dataclass(frozen=True)
class _Units:
    """The groups of a batch, or else its blocks of `block_size` rows, merged into `count` units.

    They are merged further into `leverage_count` units, or none if leverage is negligible.
    """

    count: int
    leverage_count: int
    block_size: int

    @classmethod
    def from_fit(cls, fit: Fit, way: int) -> _Units:
        sandwich, size = fit.posterior.sandwich, 1
        count = (sandwich.group_count, sandwich.second_group_count)[way] if sandwich else None
        if count is None:
            # The squared sums of blocks weight each lag as Bartlett's kernel does, on average.
            size += 0 if sandwich is None else sandwich.maxlags or 0
            count = -(-fit.nobs // size)
        leverage_count = min(count, _MAX_LEVERAGE_UNITS) * (count < _LEVERAGE_FREE_UNITS * fit.edf)
        return cls(count if count <= _MAX_UNIT_COUNT else _MERGED_UNIT_COUNT, leverage_count, size)

    def assign_rows(self, batch: Batch) -> Ints:
        if batch.groups is not None:
            return batch.groups % np.int32(self.count)
        first, skipped = divmod(batch.first_row, self.block_size)
        block_count = (skipped + batch.size) // self.block_size + 1
        indices = np.resize(np.roll(np.arange(self.count, dtype=np.int32), -first), block_count)
        return indices.repeat(self.block_size)[skipped : skipped + batch.size]


@compile_kernel
def _add_residuals(
    scores: Floats, weights: Floats, differences: Floats, units: Ints, out: Floats, sums: Floats
) -> tuple[float, float]:
    """Write the null model's scores to `out`, and add them to their units' `sums`.

    Return the sums of their squares and of their cubes.
    """
    squares = cubes = 0.0
    for i in range(len(out)):
        out[i] = residual = scores[i] + weights[i] * differences[i]
        sums[np.uintp(units[i])] += residual
        squares += residual * residual
        cubes += residual * residual * residual
    return squares, cubes


def _compute_variance_factor(hypothesis: Hypothesis, sums: _BatchSums) -> float:
    if not sums.products.size:
        return 1.0
    products = np.column_stack([sums.products.T, sums.products.sum(axis=0)])
    absorbed = hypothesis.compute_absorbed_squares(products)
    total, retained = sums.information.sum(), sums.information - absorbed[:-1]
    if min(variance := total - absorbed[-1], retained.sum()) <= 1e-9 * total:
        return 1.0  # the scores cancel within every unit, and there is no test to correct
    # As in CR2, each unit counts by its observed squares: the working model may understate them.
    squares = sums.scores**2
    shares = squares @ (1 / np.arange(1, squares.shape[1] + 1) ** 2)
    shares = np.bincount(np.arange(len(shares)) % len(retained), shares + 1e-300)
    retained = np.maximum(retained, _MIN_RETAINED_FRACTION * sums.information) + 1e-300
    return float(variance / total * np.average(sums.information / retained, weights=shares))


def _sum_unit_scores(
    fit: Fit, source: Source, units: _Units, hypotheses: Sequence[Hypothesis]
) -> list[_BatchSums]:
    design = fit.design
    columns = [each.profile.expand_directions(each.weighted_directions[0]) for each in hypotheses]
    expand_rows = fit.posterior.reparameterization.expand_rows
    changes = [pad_columns(expand_rows(each.removed_coef)) for each in hypotheses]
    typical = [pad_columns(each @ (1 / np.arange(1, each.shape[1] + 1))) for each in columns]

    def sum_batch(batch: Batch) -> list[_BatchSums]:
        shape, count = (units.count, design.size + LANES), len(columns)
        totals, scores = np.zeros(shape), np.zeros((count, *shape))
        products = np.zeros((count, units.leverage_count, shape[1]))
        moments, squared_changes = np.zeros((count, 2)), np.zeros(count)
        information = np.zeros((count, units.leverage_count or 1))
        unit_residuals, unit_weights = np.zeros((count, units.count)), np.zeros(units.count)
        for part, chunk in design.iter_chunks(batch):
            state, indices = fit.evaluate_rows(part, chunk), units.assign_rows(part)
            weights, residuals = np.ascontiguousarray(state.information), np.empty(part.size)
            arrays = make_read_only(state.score), make_read_only(weights)
            merged = indices % np.int32(units.leverage_count) if units.leverage_count else None
            chunk.add_transposed(weights, totals, indices)
            unit_weights += np.bincount(indices, weights, units.count)
            for i, change in enumerate(changes):
                differences = chunk.multiply_vector(change)
                moments[i] += _add_residuals(
                    *arrays, differences, indices, residuals, unit_residuals[i]
                )
                chunk.add_transposed(residuals, scores[i], indices)
                if merged is None and fit.family.is_least_squares:
                    continue
                loadings = weights * (values := chunk.multiply_vector(typical[i]))
                shares = loadings * values
                if merged is None:
                    information[i] += shares.sum()
                else:
                    information[i] += np.bincount(merged, shares, units.leverage_count)
                    chunk.add_transposed(loadings, products[i], merged)
                if not fit.family.is_least_squares:
                    squared_changes[i] += np.einsum("i,i", shares, differences**2)
        return [
            _BatchSums(
                scores[i, :, :-LANES] @ each,
                totals[:, :-LANES] @ each,
                unit_residuals[i],
                unit_weights,
                moments[i],
                products[i, :, :-LANES],
                information[i],
                squared_changes[i],
            )
            for i, each in enumerate(columns)
        ]

    return source.reduce(
        sum_batch,
        lambda left, right: list(map(add_summaries, left, right)),
        summary_size=units.count * design.size,
    )


def iter_unit_scores(
    fit: Fit, source: Source, hypotheses: Sequence[Hypothesis], way: int = 0
) -> Iterator[UnitScores]:
    """Yield the sums for each hypothesis, whose null model is one Newton step from the fit.

    `way` is the index of the clustering that `source` has. Each pass takes as many hypotheses as
    fit in a fixed amount of memory.
    """
    units = _Units.from_fit(fit, way)
    step = max(_MAX_PASS_SIZE // (units.count * fit.design.size), 1)
    for subset in batched(hypotheses, step, strict=False):
        for hypothesis, sums in zip(subset, _sum_unit_scores(fit, source, units, subset)):
            # The intercept absorbs this much of errors that are constant within each unit.
            min_factor = units.count / max(units.count - 1, 1)
            factor = max(_compute_variance_factor(hypothesis, sums), min_factor)
            yield UnitScores(
                *sums[:5], factor, sums.squared_change / (sums.information.sum() or 1.0)
            )
