"""Sandwich covariances: the variance of the score, taken from the residuals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.errors import LimitError, OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.inference.absorption import absorb_levels, copy_resized_sandwiches
from splinenet.inference.clusters import compute_cluster_meat, count_groups
from splinenet.inference.lags import compute_hac_meat
from splinenet.inference.small_sample import (
    LEVERAGE_POWERS,
    add_reference,
    combine_reference_tables,
)
from splinenet.linalg.chunks import CrossProducts, DesignChunk
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.sandwich import Sandwich
from splinenet.threads import limit_blas_threads

MAX_LAGS = 2_000


def require_options(cov_type: str, groups: Any, maxlags: int | None, row_count: int) -> None:
    """Refuse options that do not go together, before any fitting."""
    require_choice("cov_type", cov_type, ("nonrobust", *LEVERAGE_POWERS, "cluster", "HAC"))
    if (cov_type == "cluster") != (groups is not None):
        raise OptionError(
            'cov_type="cluster" and groups=, a column\'s name or one label per row, go together; '
            "give both or neither."
        )
    if maxlags is None:
        return
    if cov_type != "HAC":
        raise OptionError(f'maxlags= belongs to cov_type="HAC", got cov_type="{cov_type}".')
    if not isinstance(maxlags, Integral) or not 0 <= maxlags < row_count:
        raise OptionError(
            f"maxlags must be a whole number from 0 to {row_count - 1}, got {maxlags!r}."
        )
    if maxlags > MAX_LAGS:
        raise LimitError(
            f'maxlags may be at most {MAX_LAGS:,}, got {maxlags:,}; use cov_type="cluster" with '
            "long blocks of rows as the groups."
        )


class _WeightedSums(NamedTuple):
    """X'DX, and the sum and the sum of squares of the rows' squared Pearson residuals."""

    gram: Floats
    total: float
    squares: float


def _compute_weighted_gram(
    fit: Fit, source: Source, weigh_rows: Callable[[Batch, DesignChunk], tuple[Floats, Floats]]
) -> _WeightedSums:
    def sum_batch(batch: Batch) -> _WeightedSums:
        products = CrossProducts(fit.design.size, batch.size * fit.design.segment_count**2 // 2)
        total = squares = 0.0
        for part, chunk in fit.design.iter_chunks(batch):
            weights, shares = weigh_rows(part, chunk)
            products.add_chunk(chunk, weights, weights)
            total, squares = total + shares.sum(), squares + np.einsum("i,i", shares, shares)
        return _WeightedSums(products.get_totals()[0], total, squares)

    return source.reduce(sum_batch, summary_size=fit.design.size**2)


def _compute_row_meat(fit: Fit, source: Source, power: int) -> _WeightedSums:
    compute_leverage = fit.posterior.make_leverage_function() if power else None

    def weigh_rows(part: Batch, chunk: DesignChunk) -> tuple[Floats, Floats]:
        state = fit.evaluate_rows(part, chunk)
        squares = state.score**2
        if compute_leverage is not None:
            squares /= np.maximum(1 - compute_leverage(chunk) * state.information, 1e-8) ** power
        return squares, squares / (fit.scale * np.maximum(state.information, 1e-300))

    return _compute_weighted_gram(fit, source, weigh_rows)


def _adjust_for_observed_information(fit: Fit, source: Source, meat: Floats) -> Floats:
    """Return the meat that gives the observed information's sandwich with the expected bread.

    The expected information is right only if the model for the mean is.
    """

    def weigh_rows(part: Batch, chunk: DesignChunk) -> tuple[Floats, Floats]:
        state = fit.evaluate_rows(part, chunk)
        return fit.family.compute_observed_information(state) - state.information, np.empty(0)

    hessian, gram = fit.posterior.hessian, _compute_weighted_gram(fit, source, weigh_rows).gram
    excess = fit.posterior.reparameterization.restrict_matrix(gram)
    units = np.sqrt(hessian.inverse_diagonal)
    change = np.eye(len(meat)) + units[:, None] * hessian.solve(excess).T / units
    inverse = np.linalg.inv(change) * units / units[:, None]
    return inverse @ meat @ inverse.T


def _compute_multiplier(fit: Fit, kind: str, group_count: int | None = None) -> float:
    """Return statsmodels' small-sample factor of the meat."""
    row_count, df = fit.nobs, max(fit.df_resid, 1.0)
    if group_count is not None:
        return group_count / (group_count - 1) * (row_count - 1) / df
    return row_count / df if kind == "HC1" else 1.0


def _estimate_sandwich(fit: Fit, source: Source, kind: str, maxlags: int | None) -> Sandwich:
    """Return a sandwich whose meat is in the design's columns."""
    row_count, df = fit.nobs, max(fit.df_resid, 1.0)
    if kind == "cluster":
        meat, group_count = compute_cluster_meat(fit, source)
        meat *= _compute_multiplier(fit, kind, group_count)
        return Sandwich(kind, meat, group_count - 1, group_count - 1, group_count=group_count)
    if kind == "HAC":
        maxlags = min(int(row_count**0.5), 100) if maxlags is None else int(maxlags)
        meat = compute_hac_meat(fit.design, source, fit.evaluate_rows, maxlags)
        # The sum of the squared Bartlett weights is the length of one independent block.
        count = df / (1 + maxlags * (2 * maxlags + 1) / (3 * (maxlags + 1)))
        return Sandwich(kind, meat, max(count, 1.0), count, row_count / df, maxlags=maxlags)
    meat, total, squares = _compute_row_meat(fit, source, LEVERAGE_POWERS[kind])
    meat *= _compute_multiplier(fit, kind)
    count = float(total**2 / squares) if squares else df
    return Sandwich(kind, meat, df, count, row_count / df if kind == "HC0" else 1.0)


def add_sandwich(fit: Fit, source: Source, kind: str, maxlags: int | None) -> Fit:
    """Return the fit with a robust covariance. For clusters, `source` must have groups."""
    with limit_blas_threads(fit.design.dense_size):
        sandwich = _estimate_sandwich(fit, source, kind, maxlags)
        meat = fit.posterior.reparameterization.restrict_matrix(sandwich.meat)
        if not fit.family.is_canonical:
            meat = _adjust_for_observed_information(fit, source, meat)
    sandwich = replace(sandwich, meat=(meat + meat.T) / 2)
    return replace(fit, posterior=replace(fit.posterior, sandwich=sandwich))


def _get_sandwich(fit: Fit) -> Sandwich:
    assert fit.posterior.sandwich is not None
    return fit.posterior.sandwich


def _add_reference(fit: Fit, source: Source, sandwich: Sandwich) -> Sandwich:
    """Return a one-way sandwich with its reference table."""
    multiplier = _compute_multiplier(fit, sandwich.kind, sandwich.group_count)
    # Separation gives rows a leverage of 1, and there the model's variance is already enormous.
    trusts_model = sandwich is fit.test_sandwich or (fit.separated and sandwich.group_count is None)
    return add_reference(fit, source, sandwich, multiplier, trusts_model=trusts_model)


def _clip_negative_eigenvalues(posterior: Posterior, meat: Floats) -> Floats:
    """Return the nearest positive semi-definite meat, in the metric of the Hessian.

    In that metric the result does not depend on the units or the coding of the covariates.
    """
    root = posterior.hessian.transform_normals(np.eye(len(meat)))
    values, vectors = np.linalg.eigh(root.T @ meat @ root)
    negative = root @ vectors[:, values < 0] * np.sqrt(-values[values < 0])
    negative = posterior.hessian.multiply_gram(negative) + posterior.penalty[:, None] * negative
    return meat + negative @ negative.T


def _estimate_two_way(fit: Fit, first: Source, second: Source, pairs: Source) -> Sandwich:
    """Return Cameron, Gelbach and Miller's sandwich: the two ways less their intersections."""
    ways = [
        _add_reference(fit, source, _get_sandwich(add_sandwich(fit, source, "cluster", None)))
        for source in (first, second)
    ]
    # With one row in each intersection, HC1 is the same meat and takes one pass.
    kind = "HC1" if count_groups(pairs) == fit.nobs else "cluster"
    meat = ways[0].meat + ways[1].meat - _get_sandwich(add_sandwich(fit, pairs, kind, None)).meat
    sandwich = replace(
        min(ways, key=lambda way: way.df),
        meat=_clip_negative_eigenvalues(fit.posterior, meat),
        group_count=ways[0].group_count,
        second_group_count=ways[1].group_count,
        contrast_moments=None,
    )
    return replace(sandwich, reference=combine_reference_tables(fit.posterior, sandwich, ways))


def apply_cov_type(fit: Fit, sources: Sequence[Source], cov_type: str, maxlags: int | None) -> Fit:
    """Return the fit with the requested covariance.

    `sources` has one source, or for two-way clustering each way and then their intersections.

    The variance of overdispersed counts usually grows faster than their mean, and one dispersion
    for all rows then makes a null term significant about twice as often as it should be. So their
    coefficients and terms are tested with a sandwich.
    """
    if fit.posterior.joint is not None and (cov_type != "nonrobust" or fit.uses_quasi_likelihood):
        absorbed = apply_cov_type(*absorb_levels(fit, sources), cov_type, maxlags)
        return copy_resized_sandwiches(absorbed, fit)
    if len(sources) > 1:
        with limit_blas_threads(fit.design.dense_size):
            sandwich = _estimate_two_way(fit, *sources)
        return replace(fit, posterior=replace(fit.posterior, sandwich=sandwich))
    if cov_type != "nonrobust":
        return add_sandwich(fit, sources[0], cov_type, maxlags)
    if fit.uses_quasi_likelihood:
        return replace(fit, test_sandwich=_get_sandwich(add_sandwich(fit, sources[0], "HC3", None)))
    return fit


def add_test_reference(fit: Fit, get_source: Callable[[], Source]) -> Fit:
    """Return the fit with the reference table of its one-way sandwich, which `fit()` defers."""
    if (sandwich := fit.test_posterior.sandwich) is None or sandwich.reference is not None:
        return fit
    with limit_blas_threads(fit.design.dense_size):
        if fit.posterior.joint is not None:
            absorbed, (source,) = absorb_levels(fit, [get_source()])
            return copy_resized_sandwiches(add_test_reference(absorbed, lambda: source), fit)
        sandwich = _add_reference(fit, get_source(), sandwich)
    if fit.test_sandwich is not None:
        return replace(fit, test_sandwich=sandwich)
    return replace(fit, posterior=replace(fit.posterior, sandwich=sandwich))
