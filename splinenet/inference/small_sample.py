"""The reference distributions of parametric coefficients and terms under a sandwich.

After Bell and McCaffrey: each unit's squared score is divided by the fraction of its variance that
the residuals retain, and the sum has Satterthwaite's degrees of freedom under the working model.
Those of a coefficient are then corrected for the third moment of the sum.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.data.source import Source, add_summaries
from splinenet.fitting.fit import Fit
from splinenet.inference import leverage
from splinenet.linalg.factorization import DenseCholesky, Factorization
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.sandwich import ContrastMoments, ReferenceTable, Sandwich
from splinenet.terms import Component

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
_MIN_RETAINED_FRACTION = 0.01  # of a unit's variance; below it the fit interpolates that unit
_MAX_INTERPOLATED_SHARE = 0.25  # of an estimate's variance, beyond which there is no test
_MIN_VARIANCE_RATIO = 1e-6  # of the sandwich to the model; less is separation or rounding error
_MAX_MOMENT_COLUMNS = 12  # `ContrastMoments` grow as the fourth power of the column count
_MIN_GROUP_COUNT = 3  # the scores of two groups are each other's negatives
_MAX_OUTLIER_COUNT, _MIN_OUTLIER_SQUARE = 4, 16  # more such rows are the tail of the distribution
_MAX_SHRINKAGE = 0.45  # more makes tests of very skewed counts reject under 2.5% at the 5% level
_MATCHED_SQUARE = 5.0  # a t ratio exceeds c about as often as E exp(-s V / 2), at s = 1.3 c^2
_NEWTON_STEP_COUNT = 6


def list_joint_components(posterior: Posterior) -> list[Component]:
    """Return the parametric components of several columns, which `ReferenceTable` lists last."""
    return [c for c in posterior.design.components if c.term.is_parametric and c.size > 1]


def build_parametric_contrasts(posterior: Posterior) -> Floats:
    """Return the matrix that maps the first coordinates of `coef` to the parametric `params`."""
    design, retained = posterior.design, posterior.reparameterization.retained_indices
    count = design.parametric_count
    return design.restore_params(np.eye(count)[:, retained[retained < count]])


def whiten_contrasts(hessian: Factorization, contrasts: Floats) -> Floats:
    """Return combinations of `contrasts` whose model covariance is the scale times the identity."""
    leading = slice(contrasts.shape[1])
    covariance = contrasts @ hessian.get_inverse_block(leading, leading) @ contrasts.T
    return compute_whitening(covariance).T @ contrasts


def _divide(numerator: Floats, denominator: Floats, default: float) -> Floats:
    out = np.full(numerator.shape, default)
    return np.divide(numerator, denominator, out=out, where=denominator > 0)


class _ShareSums(NamedTuple):
    """Sums over units, for each entry of a `ReferenceTable`.

    `variance` is the working model's. `estimate` is the sandwich's, and `corrected` is that with
    each unit's bias removed. All but `variance` and `estimate` leave out interpolated units.
    """

    variance: Floats
    informative_variance: Floats
    estimate: Floats
    corrected: Floats
    squared_norms: Floats
    squared_traces: Floats
    cubed_traces: Floats
    inflated_norms: Floats
    squared_inflated_norms: Floats
    basis_absorbed: Floats
    basis_quartic: Floats


def _sum_shares(shares: leverage.UnitShares, power: int) -> _ShareSums:
    retained = shares.variances - shares.absorbed
    is_informative = retained > _MIN_RETAINED_FRACTION * np.abs(shares.variances)
    inflations = shares.variances / np.where(is_informative, retained, np.inf)
    informative, inflated_norms = (
        shares.variances * is_informative,
        inflations * shares.squared_norms,
    )
    counts = shares.counts
    return _ShareSums(
        counts @ shares.variances,
        counts @ informative,
        counts / np.maximum(1 - shares.leverages, 1e-8) ** power @ shares.squared_scores,
        counts @ (shares.squared_scores * inflations),
        counts @ (shares.squared_norms * is_informative),
        counts @ informative**2,
        counts @ (informative**2 * informative),
        counts @ inflated_norms,
        counts @ inflated_norms**2,
        shares.basis_absorbed,
        shares.basis_covariances.T * counts @ shares.basis_covariances,
    )


def _correct_for_dominant_units(dfs: Floats, skewness_ratios: Floats) -> Floats:
    """Return the degrees of freedom that give a t ratio the right 5% point.

    Satterthwaite's `dfs` let a variance V approach zero as often as its few largest units do,
    although the many small ones keep it positive. V is taken as a constant plus a scaled
    chi-square, with `skewness_ratios` times the skewness of Satterthwaite's. The result is the df
    of the mean square that has the same E exp(-s V / 2).
    """
    square, dfs, ratios = _MATCHED_SQUARE, dfs.clip(1, 1e9), skewness_ratios.clip(1)
    target = square * (1 - 1 / ratios) + dfs / ratios**2 * np.log1p(square * ratios / dfs)
    for _ in range(_NEWTON_STEP_COUNT):
        logs = np.log1p(square / dfs)
        steps = (target - dfs * logs) / (logs - square / (square + dfs))
        dfs = dfs + steps * (dfs < 1e5 * square)  # with more, the step is rounding error
    return dfs


def _list_contrast_sets(posterior: Posterior) -> list[Floats]:
    """Return the contrasts of the coefficients, then the whitened ones of each joint component."""
    contrasts = build_parametric_contrasts(posterior)
    sets = (
        whiten_contrasts(posterior.hessian, contrasts[c.columns])
        for c in list_joint_components(posterior)
    )
    return [contrasts, *(each if len(each) else contrasts[:1] * 0 for each in sets)]  # or aliased


def _solve_contrasts(hessian: Factorization, sets: Sequence[Floats]) -> list[Floats]:
    leading = hessian.get_inverse_block(slice(None), slice(sets[0].shape[1]))
    return [leading @ each.T for each in sets]


def _stack_entries(values: Sequence[Floats]) -> Floats:
    """Return the coefficients' values followed by each term's total."""
    return np.append(values[0], [each.sum() for each in values[1:]])


def _compute_sandwich_variances(
    posterior: Posterior, sandwich: Sandwich, solved: Sequence[Floats]
) -> Floats:
    """Return the variance or trace of each entry, given H^-1 times its contrasts."""
    meat = sandwich.meat + posterior.scale * posterior.prior_information
    return _stack_entries([np.einsum("ij,ij->j", each, meat @ each) for each in solved])


def _factorize_sample(fit: Fit, sample: leverage.LeverageSample) -> Factorization:
    """Return the sample's own Hessian, under which a leverage of 1 stays exact."""
    posterior, coordinates = fit.posterior, fit.posterior.reparameterization
    if sample.is_complete or fit.design.is_absorbed:
        return posterior.hessian
    gram = (sample.rows.T @ (sample.rows * (1 / sample.probabilities[:, None]))).toarray()
    return DenseCholesky(coordinates.restrict_matrix(gram), posterior.penalty)


def _compute_winsorized_share(sample: leverage.LeverageSample) -> float:
    """Return the share of the residual variance that is not due to a few outliers."""
    squares, counts = sample.residuals**2, 1 / sample.probabilities
    if not (variance := np.average(squares, weights=counts)):
        return 1.0
    limit = max(_MIN_OUTLIER_SQUARE * variance, np.sort(squares)[-_MAX_OUTLIER_COUNT - 1 :][0])
    return float(np.average(np.minimum(squares, limit), weights=counts) / variance)


def _get_unit_indices(fit: Fit, sandwich: Sandwich, sample: leverage.LeverageSample) -> Ints | None:
    """Return the cluster of each row of the sample, or None if rows are independent."""
    if sandwich.group_count is not None:
        return sample.groups
    if sandwich.maxlags:  # the estimate is as noisy as one clustered by blocks of this length
        return sample.indices // max(round(fit.df_resid / sandwich.effective_count), 1)
    return None


def add_reference(
    fit: Fit, source: Source, sandwich: Sandwich, multiplier: float, *, trusts_model: bool
) -> Sandwich:
    """Return a one-way sandwich, whose meat includes `multiplier`, with its reference table.

    With `trusts_model`, the model's variance serves where the sandwich has no information.
    """
    posterior, coordinates = fit.posterior, fit.posterior.reparameterization
    if not fit.design.parametric_count:
        return replace(sandwich, reference=ReferenceTable(*np.empty((4, 0))))
    sets, sample = _list_contrast_sets(posterior), leverage.draw_leverage_sample(fit, source)
    hessian, units = _factorize_sample(fit, sample), _get_unit_indices(fit, sandwich, sample)
    solved = _solve_contrasts(hessian, sets)
    has_moments = 1 < len(sets[0]) <= _MAX_MOMENT_COLUMNS
    whitened = whiten_contrasts(hessian, sets[0]) if has_moments else sets[0][:0]
    directions, *terms, basis = map(
        coordinates.expand_rows, solved + _solve_contrasts(hessian, [whitened])
    )
    inverse = np.ascontiguousarray(
        coordinates.expand_matrix(hessian.get_inverse_block(slice(None)))
    )
    if units is None:
        blocks = leverage.iter_row_shares(sample, inverse, directions, terms, basis)
    else:
        blocks = leverage.iter_cluster_shares(
            sample, units, fit.scale, inverse, directions, terms, basis
        )
    power = LEVERAGE_POWERS.get(sandwich.kind, 0)
    sums: _ShareSums = reduce(add_summaries, (_sum_shares(each, power) for each in blocks))
    ranks = _stack_entries([np.ones(len(each)) for each in sets])
    prior = _stack_entries(
        [np.vecdot(each.T, each.T @ posterior.prior_information) for each in solved]
    )
    total, informative = sums.variance + prior, sums.informative_variance + prior

    # With skewed errors a small variance estimate comes with a biased estimate, so it is shrunk
    # towards the model's. The odds are twice the squared skewness of the estimate.
    cubes = np.pad(leverage.compute_third_cumulants(sample, directions), (0, len(terms)))
    odds = 2 * _divide(cubes**2, total**3, 0.0)
    shrinkages = np.minimum(odds / (1 + odds), _MAX_SHRINKAGE)
    corrected = _divide((sums.corrected + fit.scale * prior) * total, informative, 0.0)
    target = fit.scale * _compute_winsorized_share(sample) * total
    corrected += shrinkages * np.maximum(target - corrected, 0)
    factors = _divide(corrected, multiplier * sums.estimate + fit.scale * prior, 1.0)

    # Residuals correlate the units' scores. Among equal units that inflates each one's noise like
    # its variance; a unit that dominates the others has none to be correlated with.
    peer_counts = _divide(sums.inflated_norms**2, sums.squared_inflated_norms, 1.0) - 1
    inflations = _divide(sums.inflated_norms, sums.squared_norms, 1.0)
    inflations = 1 + peer_counts.clip(0, 1) * (inflations - 1)
    dfs = _divide(informative**2, inflations * sums.squared_norms, np.inf)
    ratios = _divide(sums.cubed_traces * informative, sums.squared_traces**2, 1.0)
    dfs = np.where(ranks == 1, _correct_for_dominant_units(dfs, ratios), dfs)
    dfs /= (1 - shrinkages) ** 2 if units is None else 1.0
    matrix_noise = inflations * (sums.squared_norms + sums.squared_traces)
    matrix_dfs = _divide((1 + 1 / ranks) * informative**2, matrix_noise, np.inf)

    is_missing = total - informative > _MAX_INTERPOLATED_SHARE * total
    is_missing |= (total > 0) & ((sandwich.group_count or np.inf) < _MIN_GROUP_COUNT)
    # Where the response is constant, as under separation, only the model gives a variance.
    variances = _compute_sandwich_variances(posterior, sandwich, solved)
    uses_model = is_missing | (variances < _MIN_VARIANCE_RATIO * fit.scale * total) | (factors <= 0)
    factors = np.where(uses_model, _divide(fit.scale * total, variances, 1.0), factors)
    table = ReferenceTable(
        np.where(is_missing & (not trusts_model), 0.0, factors),
        np.where(is_missing, np.inf, dfs).clip(1, ranks * sandwich.df),
        np.where(is_missing, np.inf, matrix_dfs).clip(1, sandwich.df),
        np.where(uses_model, 1.0, shrinkages),
    )
    projection = whitened @ solved[0][: whitened.shape[1]]
    moments = ContrastMoments(projection, sums.basis_absorbed, sums.basis_quartic, multiplier)
    return replace(sandwich, reference=table, contrast_moments=moments if has_moments else None)


def compute_contrast_corrections(sandwich: Sandwich, matrix: Floats) -> tuple[Floats, Floats]:
    """Return the variance factor and the degrees of freedom of each parametric contrast.

    They follow from its mean leverage h and its effective number of units n, as 1 / (1 - h) and
    n (1 - h). That is Bell and McCaffrey's result for a comparison of equal groups of units.
    """
    moments, table = sandwich.contrast_moments, sandwich.reference
    assert moments is not None and table is not None
    coordinates = matrix @ moments.projection.T
    coordinates /= np.linalg.norm(coordinates, axis=1, keepdims=True)
    left, right = np.triu_indices(coordinates.shape[1])
    products = coordinates[:, left] * coordinates[:, right] * (1 + (left != right))
    noise = np.einsum("ij,ij->i", products @ moments.quartic, products)
    leverages = np.einsum("ij,ij->i", coordinates @ moments.absorbed, coordinates)
    # The leverage bounds the share of interpolated units, which a coefficient with no test has.
    is_suspect = matrix[:, table.variance_factors[: matrix.shape[1]] == 0].any(axis=1)
    is_missing = leverages > np.where(
        is_suspect, _MAX_INTERPOLATED_SHARE, 1 - _MIN_RETAINED_FRACTION
    )
    retained = np.where(is_missing, np.nan, 1 - leverages)
    factors = retained ** (LEVERAGE_POWERS.get(sandwich.kind, 0) - 1) / moments.multiplier
    return factors, _divide(retained, noise, np.inf).clip(1, sandwich.df)


def combine_reference_tables(
    posterior: Posterior, two_way: Sandwich, ways: Sequence[Sandwich]
) -> ReferenceTable:
    """Return the table of a two-way sandwich, from those of its two `ways`.

    The corrected variance is at least that of each way, and has the noise of both.
    """
    solved = _solve_contrasts(posterior.hessian, _list_contrast_sets(posterior))
    joint = _compute_sandwich_variances(posterior, two_way, solved)
    parts = np.array([_compute_sandwich_variances(posterior, way, solved) for way in ways])
    factors, dfs, matrix_dfs, shrinkages = np.stack([np.array(way.reference) for way in ways], 1)
    corrected = np.maximum(
        joint + ((factors - 1) * parts).sum(axis=0), (factors * parts).max(axis=0)
    )
    weights = _divide(factors * parts, corrected, 1.0) ** 2

    def combine_dfs(values: Floats) -> Floats:
        combined = _divide(np.ones(len(joint)), (weights / values).sum(axis=0), np.inf)
        return combined.clip(values.min(axis=0), values.max(axis=0))

    return ReferenceTable(
        _divide(corrected, joint, 1.0) * factors.all(axis=0),
        combine_dfs(dfs),
        combine_dfs(matrix_dfs),
        shrinkages.max(axis=0),
    )
