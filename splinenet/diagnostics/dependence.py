"""Checks for positive correlation between residuals.

Fitting makes the residuals of similar rows negatively correlated, the more so the higher the edf.
Each check compares with that expectation, I - H, and not with zero. It therefore still detects
correlated noise that a smooth has absorbed.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Ints
from splinenet.diagnostics.residuals import (
    Residuals,
    VarianceCheck,
    assign_bins,
    compute_inflations,
)
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch

_MIN_PAIR_COUNT = 10
_MAX_CORRELATION = 0.99
_MIN_PANEL_LEVEL_COUNT = 5  # a fixed factor with fewer levels is not taken to identify subjects
_MAX_PANEL_CHECK_COUNT = 12  # of pairs of a factor and a covariate; bounds the cost
_MIN_TIE_SIZE = 3  # the mean row count per distinct value at which a covariate defines groups


class Dependence(NamedTuple):
    """A check whose ratio is the factor by which correlation inflates the variance of a mean.

    Attributes
    ----------
    is_serial
        Whether adjacent rows are compared, or else all rows of a group.
    along
        The key of the covariate that orders the rows, or None for their own order.
    within
        The key whose values define the groups, or None.
    """

    is_serial: bool
    along: str | None
    within: str | None
    check: VarianceCheck


class PairSums(NamedTuple):
    """Sums over pairs of rows: of their products, the squares of those, and their variances."""

    products: float
    squares: float
    variances: float

    @classmethod
    def from_pairs(cls, products: Floats, variances: Floats) -> PairSums:
        squares = np.einsum("i,i", products, products)
        return cls(float(products.sum()), float(squares), float(variances.sum()))

    def check_correlation(self) -> VarianceCheck:
        """Test the self-normalized sum, which is valid under unequal variances."""
        if self.products <= 0:
            return VarianceCheck()
        correlation = min(self.products / self.variances, _MAX_CORRELATION)
        pvalue = float(special.ndtr(-self.products / self.squares**0.5))
        return VarianceCheck((1 + correlation) / (1 - correlation), pvalue)


def _check_pairs(values: Floats, squares: Floats, hats: Floats, pairs: Ints) -> VarianceCheck:
    """Check the rows at `pairs` against the next ones, with which they have the entries `hats`."""
    variances = (squares[:-1] + squares[1:]) / 2
    if len(pairs := pairs[np.isfinite(variances[pairs])]) < _MIN_PAIR_COUNT:
        return VarianceCheck()
    products = values[:-1] * values[1:] + hats * variances
    return PairSums.from_pairs(products[pairs], variances[pairs]).check_correlation()


def _check_serial(residuals: Residuals, order: Ints, codes: Ints | None = None) -> VarianceCheck:
    """Check the rows that are adjacent in `order`, within each level of `codes`."""
    pairs = np.arange(len(order) - 1)
    if codes is not None:
        order = order[codes[order].argsort(stable=True)]
        pairs = np.flatnonzero(np.diff(codes[order]) == 0)
    root = residuals.hat_root.take(order, axis=0)
    hats = np.einsum("ij,ij->i", root[:-1], root[1:])
    return _check_pairs(residuals.pearson[order], residuals.squares[order], hats, pairs)


def _check_detrended(residuals: Residuals, order: Ints, x: Floats) -> VarianceCheck:
    """Check adjacent rows about a line in each of some bins, which absorbs a misfit of the mean."""
    values, x = residuals.pearson[order], x[order]
    bins = assign_bins([x], [int(max(min(2 * len(x) ** 0.5, len(x) / 10), 1))])
    hats, leverages = np.zeros(len(x) - 1), np.zeros(len(x))
    x = x - x[bins.searchsorted(bins)]  # exactly zero in a bin of tied values
    for column in (np.ones(len(x)), x - np.bincount(bins, x)[bins] / np.bincount(bins)[bins]):
        column /= np.sqrt(np.bincount(bins, column**2))[bins].clip(1e-300)
        values = values - column * np.bincount(bins, column * values)[bins]
        hats, leverages = hats + column[:-1] * column[1:], leverages + column**2
    squares = values**2 * compute_inflations(leverages)
    return _check_pairs(values, squares, hats, np.flatnonzero(np.diff(bins) == 0))


def _check_groups(residuals: Residuals, codes: Ints) -> VarianceCheck:
    """Compare the groups' squared totals with their expectation, as a lack-of-fit test does."""
    weights = np.sqrt(residuals.information)
    sizes = np.bincount(codes, residuals.information)
    used = sizes > 0

    def sum_groups(values: Floats) -> Floats:
        return np.bincount(codes, weights * values)[used]

    fitted = sum(sum_groups(column) ** 2 for column in residuals.hat_root.T) / sizes[used]
    df = max(float(np.sum(1 - fitted)), 1.0)
    # A group whose residuals exceed the model's variance is compared with its own.
    variances = np.maximum(sizes[used], sum_groups(weights * np.nan_to_num(residuals.squares)))
    statistic = float(np.sum(sum_groups(residuals.pearson) ** 2 / variances))
    return VarianceCheck(max(statistic / df, 1.0), float(special.chdtrc(df, statistic)))


def _list_panel_factors(fit: Fit, factors: list[str]) -> list[str]:
    """Return the factors whose levels may each have a series of their own."""
    terms, levels = fit.design.terms, fit.encoding.levels
    keys = [term.group_key if term.is_random else term.level_key for term in terms]
    keys += [key for key in factors if len(levels[key]) >= _MIN_PANEL_LEVEL_COUNT]
    return [key for key in dict.fromkeys(keys) if key in factors]


def iter_dependence_checks(
    fit: Fit,
    sample: Batch,
    residuals: Residuals,
    covariates: dict[str, Floats],
    underfitted_keys: set[str],
    row_sums: PairSums,
) -> Iterator[Dependence]:
    """Check the row order, each of `covariates`, and each factor of the model.

    `underfitted_keys` are the covariates whose basis is too small. `row_sums` are the sums over
    all adjacent training rows, which a sample of them does not contain.
    """
    steps = np.diff(np.asarray(sample.response))
    if (steps >= 0).all() or (steps <= 0).all():  # sorting by the response correlates any residuals
        yield Dependence(True, None, None, VarianceCheck())
    elif sample.size < fit.nobs:
        yield Dependence(True, None, None, row_sums.check_correlation())
    else:
        yield Dependence(True, None, None, _check_serial(residuals, np.arange(sample.size)))
    # Ties are shuffled, so that correlation in row order is not attributed to a tied covariate.
    shuffled = np.random.default_rng(0).permutation(sample.size)
    orders = {key: shuffled[x[shuffled].argsort(stable=True)] for key, x in covariates.items()}
    for key, order in orders.items():
        if key in underfitted_keys:
            yield Dependence(True, key, None, _check_detrended(residuals, order, covariates[key]))
        else:
            yield Dependence(True, key, None, _check_serial(residuals, order))
        codes = np.zeros(sample.size, int)
        codes[order[1:]] = np.cumsum(np.diff(covariates[key][order]) != 0)
        if _MIN_TIE_SIZE * (codes[order[-1]] + 1) <= sample.size and key not in underfitted_keys:
            yield Dependence(False, None, key, _check_groups(residuals, codes))
    factors = [v.key for v in fit.encoding.variables if v.as_labels and v.key in sample.codes]
    for key in factors:
        if not fit.find_intercept_terms(key):
            yield Dependence(False, None, key, _check_groups(residuals, sample.codes[key] + 1))
    keys = [key for key in orders if key not in underfitted_keys]
    panels = product(_list_panel_factors(fit, factors), keys)
    for factor, key in islice(panels, _MAX_PANEL_CHECK_COUNT):
        check = _check_serial(residuals, orders[key], sample.codes[factor])
        yield Dependence(True, key, factor, check)
