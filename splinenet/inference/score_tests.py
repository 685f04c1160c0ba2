"""Score tests that keep their level when a few rows or clusters have high leverage.

The residuals are those of the model without the tested directions, so a row cannot hide its own
error by fitting it. Each direction is studentized on its own, and no sandwich is inverted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.fitting.fit import Fit
from splinenet.inference.hypotheses import Hypothesis
from splinenet.inference.sign_flips import compute_flip_pvalue
from splinenet.inference.unit_scores import UnitScores, iter_unit_scores

# With 2/3, a t ratio has the skewness of a likelihood ratio's root. A small variance needs less,
# because its score also gets a continuity correction. The limit was chosen by simulation.
_INFLATION_WEIGHT, _DEFLATION_WEIGHT, _MAX_DEFLATION = 0.5, 2 / 3, 0.2
_SECONDARY_SHARE = 0.03
_NEGLIGIBLE_CHANGE = 1e-3  # see `UnitScores.squared_change`
_CONCLUSIVE_RATIO = 10.0  # a t ratio whose p-value is under 1e-22


def _compute_skewness(squares: Any, cubes: Any, count: float) -> float:
    return cubes * count**0.5 / squares**1.5 if squares > 1e-200 else 0.0


def _compute_ratios(sums: UnitScores, variances: Floats, row_count: int) -> Floats:
    """Return the t ratios for `variances`, the sums of squared scores, corrected for skewness.

    Skewed errors are mostly small and of one sign, as when a rare event is absent. If few rows
    inform a direction, their total is then often large beside their own squares. So each variance
    loses part of its regression on the total score, up to the variance pooled over all rows. For
    counts the slope is the score of one event, and a total that lacks events gets half of one.
    """
    weights, squares = np.maximum(sums.weights, 1e-300), sums.loadings**2
    between = np.minimum((1 / weights) @ squares, 1.0)  # the share of information between units
    design_skewness = np.einsum("ij,ij->j", squares, sums.loadings)
    design_skewness /= np.maximum(squares.sum(axis=0), weights.sum() / row_count) ** 1.5
    unit_squares, (row_squares, row_cubes) = sums.residuals @ sums.residuals, sums.row_moments
    standardized = sums.residuals / (unit_squares**0.5 or 1.0)
    cubes = standardized**2 * standardized
    skewness = between**1.5 * cubes.sum() * len(weights) ** 0.5
    skewness += (1 - between) ** 1.5 * _compute_skewness(row_squares, row_cubes, row_count)
    pooled = (between * unit_squares + (1 - between) * row_squares) / weights.sum()
    slopes, totals = skewness * design_skewness * np.sqrt(pooled), sums.scores.sum(axis=0)
    changes, deficits = -slopes * totals, np.maximum(pooled - variances, 0) + 1e-300
    continuity = (changes > 0) * np.abs(slopes) / 2 * deficits / (deficits + variances)
    inflation = _INFLATION_WEIGHT * changes.clip(0, deficits)
    inflation -= (-_DEFLATION_WEIGHT * changes).clip(0, _MAX_DEFLATION * variances)
    # A skewness that is due to a few units is imprecise, so the corrections are shrunk.
    precision = cubes.sum() ** 2 / (cubes.sum() ** 2 + cubes @ cubes or 1.0)
    totals = np.sign(totals) * np.maximum(np.abs(totals) - precision * continuity, 0)
    return totals / np.sqrt((variances + precision * inflation) * sums.variance_factor + 1e-300)


class FlipTest(NamedTuple):
    """A mean of squared t ratios, its p-value, and the df of a chi-square of the same variance."""

    statistic: float
    pvalue: float
    df: float


class StudentizedScores(NamedTuple):
    """Each direction's t ratio, its scores by unit, whose squares sum to 1, and its weight."""

    ratios: Floats
    scores: Floats
    weights: Floats

    @classmethod
    def from_sums(cls, sums: UnitScores, weights: Floats, row_count: int) -> StudentizedScores:
        variances = np.einsum("ij,ij->j", sums.scores, sums.scores)
        # A direction whose scores cancel within every unit has only rounding error.
        is_informed = variances > 1e-16 * sums.row_moments[0] / sums.weights.sum()
        ratios = np.where(is_informed, _compute_ratios(sums, variances, row_count), 0.0)
        return cls(ratios, sums.scores / np.sqrt(np.where(is_informed, variances, np.inf)), weights)

    def test_squares(self, weights: Floats) -> FlipTest:
        """Test the first directions, one for each of `weights`."""
        count = min(len(weights), len(self.ratios))  # a refit may have lost a direction
        weights = weights[:count] / weights[:count].sum()
        statistic = float(weights @ self.ratios[:count] ** 2)
        pvalue, variance = compute_flip_pvalue(statistic, self.scores[:, :count] * np.sqrt(weights))
        return FlipTest(np.nan if np.isnan(pvalue) else statistic, pvalue, 2 / variance)

    def test_all(self, *, favors_smooth: bool) -> FlipTest:
        """Test every direction, with `weights` or with equal ones.

        The other choice gets a small share of the level, so that no strong signal is missed.
        """
        equal, smooth = map(self.test_squares, (np.ones(len(self.weights)), self.weights))
        main, other = (smooth, equal) if favors_smooth else (equal, smooth)
        bound = min(1.0, other.pvalue / _SECONDARY_SHARE)
        return main._replace(pvalue=float(np.minimum(main.pvalue / (1 - _SECONDARY_SHARE), bound)))


class ScoreTest[Result](NamedTuple):
    """A hypothesis, and the function that maps its scores to a result with a `pvalue`."""

    hypothesis: Hypothesis
    evaluate: Callable[[StudentizedScores], Result]


def _iter_ways(
    fit: Fit, sources: Sequence[Source], hypotheses: Sequence[Hypothesis]
) -> Iterator[tuple[list[StudentizedScores], float]]:
    """Yield each hypothesis's scores under each way of clustering, and its `squared_change`."""
    ways = (iter_unit_scores(fit, source, hypotheses, way) for way, source in enumerate(sources))
    for hypothesis, *sums in zip(hypotheses, *ways):
        weights = hypothesis.weighted_directions[1]
        scores = [StudentizedScores.from_sums(each, weights, fit.nobs) for each in sums]
        yield scores, sums[0].squared_change


def iter_score_results(
    fit: Fit, sources: Sequence[Source], tests: Sequence[ScoreTest[Any]]
) -> Iterator[Any]:
    """Yield each test's result. Of `sources`, the ways of clustering, the largest p-value counts.

    The tests share a pass, with the fit's working weights. Where those of a null model differ and
    the result is not conclusive, that model is fitted, which takes a few more passes.
    """
    shared = _iter_ways(fit, sources, [test.hypothesis for test in tests])
    for (hypothesis, evaluate), (ways, squared_change) in zip(tests, shared):
        if (
            squared_change > _NEGLIGIBLE_CHANGE
            and min(np.abs(each.ratios).max(initial=0) for each in ways) < _CONCLUSIVE_RATIO
            and not (refit := hypothesis.refit_null(fit, sources[0])).is_empty
        ):
            null_fit = replace(fit, posterior=refit.profile.posterior)
            ((ways, _),) = _iter_ways(null_fit, sources, [refit])
        results = [evaluate(scores) for scores in ways]
        yield results[np.argmax([result.pvalue for result in results])]  # NaN is the largest
