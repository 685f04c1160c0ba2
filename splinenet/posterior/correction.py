"""The covariance that is missing when a fit's smoothing parameters and knots are taken as known.

The corrected covariance is the mean squared distance of the true coefficients from their estimate,
over the posterior of each smoothing parameter. Wood, Pya and Säfken's correction is a Laplace
approximation to it, which vanishes at an infinite estimate; quadrature does not. A penalized curve
also gets the choice of its prior, the error of approximating the truth by a spline on its knots,
and the bias at its ends.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Ints
from splinenet.linalg.factorization import DenseCholesky
from splinenet.posterior.estimate import Estimate
from splinenet.posterior.evidence import CurveData, Evidence, Mode, is_curved
from splinenet.posterior.profile import Profile
from splinenet.splines.curvature import Curvature
from splinenet.splines.penalty import compute_derivative_jumps
from splinenet.terms import Component

# The quadrature in log lambda runs from this far below the reference value to this far above the
# value that leaves at most one degree of freedom. A longer range below would multiply the variance
# inside a gap in the data beyond what double precision can hold beside the rest.
_LOG_RANGE_BELOW, _LOG_RANGE_ABOVE, _LOG_STEP = 12.0, 8.0, 0.1
_MIN_NODE_WEIGHT = 1e-9
# A larger component's coordinates are treated as uncorrelated, which indicators nearly are.
_MAX_DECOMPOSED_SIZE, _MAX_DECOMPOSED_INDICATORS = 500, 100
# The approximation error's standard deviation per unit of the coefficients' jump at a knot. The
# Bernoulli polynomials give about 0.1; the rest is for jumps that the knots are too far apart to
# resolve. An end interval has a knot on one side only. Both were calibrated by simulation.
_APPROXIMATION_FACTOR, _END_FACTOR = 0.2, 4.0
# Limits on one knot's squared error over its noise variance. Beside a gap in the data, jumps are
# large because the knots are uneven, and an error above the limit would have enlarged the basis.
_MAX_CHI_SQUARED, _MAX_END_CHI_SQUARED = 2.0, 100.0
_MAX_EVIDENCE_DEFICIT = 5.0  # a prior that far below the fitted one has a negligible weight
_GAP_FACTOR = 4.0  # of the gap width; with no limit at all, a gap's variance would swamp the rest
_BOUNDARY_FACTOR = 3.0  # an end slope's squared bias over its variance, calibrated by simulation
_MAX_BOUNDARY_CHI_SQUARED = 1.0  # beside an outlying covariate, the end's bias spans all rows


class Correction(NamedTuple):
    """The matrix ``root @ root.T + diag(variances)``, in the solver's coordinates."""

    root: Floats
    variances: Floats


class _Directions(NamedTuple):
    """Uncorrelated directions whose posterior precision is 1 at a reference smoothing parameter.

    At r times the reference it is 1 + (r - 1) `penalty_shares`. `information` is the data's part
    of it, and `scores` are the scores at zero.
    """

    penalty_shares: Floats
    information: Floats
    scores: Floats


class _Penalty(NamedTuple):
    """One penalty of a component at a reference smoothing parameter, and the sum of its others.

    The fitted value may be effectively infinite, where the data's part of the precision is lost to
    rounding, so the reference is the smaller of it and a value that leaves at most 1 edf. Those two
    are `fitted_ratio` and `flat_ratio` times the reference.
    """

    diagonal: Floats
    others: Floats
    fitted_ratio: float
    flat_ratio: float


def _list_penalties(posterior: Estimate, indices: Ints, information: Floats) -> list[_Penalty]:
    """Return the penalties on `indices`, whose Gram matrix has the diagonal `information`."""
    diagonals, penalties = posterior.reparameterization.penalties[:, indices], []
    for row in np.flatnonzero(diagonals.any(axis=1)):
        diagonal, fitted = diagonals[row], posterior.smoothing[row]
        if (flat := np.sum(information[diagonal > 0] / diagonal[diagonal > 0])) > 0:
            others = np.delete(posterior.smoothing, row) @ np.delete(diagonals, row, axis=0)
            reference = min(fitted, flat)
            penalties.append(
                _Penalty(reference * diagonal, others, fitted / reference, flat / reference)
            )
    return penalties


def _integrate_smoothing(
    penalty: _Penalty, directions: _Directions, scale: float
) -> tuple[Floats, Floats]:
    """Return each direction's added variance, and a root of the mean squared shift of its estimate.

    The prior is uniform in the root of the edf that the penalty can remove. It is proper, has no
    units, and is uniform in the effect's standard deviation where that is near zero.
    """
    shares, information, scores = directions
    last = np.log(penalty.flat_ratio) + _LOG_RANGE_ABOVE
    ratios = np.exp(np.arange(-_LOG_RANGE_BELOW, last, _LOG_STEP))[:, None]
    variances = 1 / (1 - shares + ratios * shares)
    fitted_variances = 1 / (1 - shares + penalty.fitted_ratio * shares)
    active = penalty.diagonal > 0
    prior_shares = penalty.diagonal[active] / (penalty.diagonal + penalty.others)[active]
    # Twice the log restricted likelihood, less its value at the reference.
    likelihoods = (
        np.log(1 - prior_shares + ratios * prior_shares).sum(axis=1)
        + np.log(variances).sum(axis=1)
        - (ratios[:, 0] - 1) * (variances @ (shares * scores**2)) / scale
    )
    root_edfs = np.sqrt(variances @ information)
    masses = -np.gradient(root_edfs)
    masses[-1] += root_edfs[-1]  # all larger penalties give the same fit
    weights = special.softmax(likelihoods / 2 + np.log(masses.clip(np.finfo(float).tiny)))
    changes, weights = (
        variances[weights > _MIN_NODE_WEIGHT] - fitted_variances,
        weights[weights > _MIN_NODE_WEIGHT],
    )
    shifts = np.sqrt(weights)[:, None] * changes * scores
    return scale * (weights @ changes).clip(0), np.linalg.qr(shifts, mode="r").T


def _compute_smoothing_root(profile: Profile, penalty: _Penalty) -> Floats:
    """Return a root of one smoothing parameter's correction, in the profile's coordinates."""
    hessian = DenseCholesky(profile.information, penalty.diagonal + penalty.others)
    whitening = hessian.transform_normals(np.eye(len(profile.indices)))
    shares, rotation = np.linalg.eigh((whitening.T * penalty.diagonal) @ whitening)
    rank = np.count_nonzero(penalty.diagonal)
    vectors, shares = whitening @ rotation[:, -rank:], shares[-rank:].clip(0, 1)
    information = np.sum(vectors * (profile.information @ vectors), axis=0).clip(0, 1 - shares)
    variances, shifts = _integrate_smoothing(
        penalty, _Directions(shares, information, profile.score @ vectors), profile.posterior.scale
    )
    return np.hstack([vectors * np.sqrt(variances), vectors @ shifts])


def _limit_errors(profile: Profile, errors: Floats, limits: Floats | float) -> Floats:
    """Scale down each column of `errors` whose chi-squared statistic exceeds its limit."""
    chi_squared = np.sum(errors * (profile.information @ errors), axis=0) / profile.posterior.scale
    return errors * np.sqrt(limits / np.maximum(chi_squared, limits))


def _compute_approximation_root(profile: Profile, component: Component) -> Floats:
    """Return a root of the covariance of a curve's approximation error.

    Near a knot the error is proportional to the jump of the highest derivative there. It is given
    the direction of that jump, the most oscillatory one that the basis has. It is negligible
    unless the knots smooth more than the penalty does, as with a small `k`.
    """
    posterior, indices, bases = profile.posterior, profile.indices, component.term.bases
    is_curve = len(bases) == 1 and bases[0].interval_count > 1
    if not is_curve or (component.term.margins[0].has_default_size and not bases[0].is_reduced):
        return np.empty((len(indices), 0))
    jumps = compute_derivative_jumps(bases[0])
    jumps /= np.linalg.norm(jumps, axis=1, keepdims=True)
    jumps = jumps @ profile.get_block(component)
    # A jump can change sign at a knot where the error on both sides is large.
    squares = np.pad((jumps @ posterior.coef[indices]) ** 2, 1, "reflect")
    variances = _APPROXIMATION_FACTOR**2 * np.convolve(squares, [0.25, 0.5, 0.25], "valid")
    limits = np.full(len(jumps), _MAX_CHI_SQUARED)
    if not bases[0].periodic:
        variances[[0, -1]] *= _END_FACTOR**2
        limits[[0, -1]] = _MAX_END_CHI_SQUARED
    return _limit_errors(profile, jumps.T * np.sqrt(variances), limits)


def _compute_boundary_root(profile: Profile, component: Component) -> Floats:
    """Return the possible bias at each end of a curve, as columns.

    The prior shrinks the curvature at an end, where real curves often bend most. The bias has the
    shape of the curve's covariance with its slope there.
    """
    posterior, indices, bases = profile.posterior, profile.indices, component.term.bases
    if len(bases) != 1 or bases[0].periodic or bases[0].penalty_order != 2:
        return np.empty((len(indices), 0))
    slopes = np.zeros((len(posterior.coef), 2))
    block = posterior.reparameterization.get_block(posterior.design.components.index(component))
    slopes[posterior.get_indices(component)] = np.diff(block, axis=0)[[0, -1]].T
    shapes = posterior.hessian.solve(slopes)
    variances = np.sum(slopes * shapes, axis=0).clip(np.finfo(float).tiny)
    sizes = np.sqrt(_BOUNDARY_FACTOR * posterior.scale) / np.sqrt(variances)
    return _limit_errors(profile, shapes[indices] * sizes, _MAX_BOUNDARY_CHI_SQUARED)


def _list_priors(profile: Profile, component: Component) -> list[tuple[Evidence, Mode]]:
    """Return the plain, the correlated and the adaptive prior, and one with more flexible gaps."""
    curvature = Curvature(basis := component.term.bases[0])
    curves = [CurveData.from_profile(profile, component, curvature)]
    fitted = (evidence := Evidence(curvature, curves)).evaluate_fitted()
    if not np.isfinite(fitted.log_evidence):
        return []
    is_plain, is_adaptive = not fitted.free[0], fitted.free.all()
    target = fitted.log_evidence - _MAX_EVIDENCE_DEFICIT
    plain = fitted if is_plain else evidence.find_plain(fitted)
    correlated = evidence.find_correlated(plain, target) if is_plain or is_adaptive else fitted
    adaptive = fitted if is_adaptive else evidence.find_adaptive(correlated, target)
    priors = [(evidence, mode) for mode in (plain, correlated, adaptive)]
    if basis.prior and basis.prior.gap_width < np.inf:
        prior = basis.prior._replace(gap_width=_GAP_FACTOR * basis.prior.gap_width)
        flexible = Evidence(Curvature(replace(basis, prior=prior)), curves)
        priors.append((flexible, flexible.evaluate_fitted()))
    return priors


def _compute_prior_root(profile: Profile, component: Component, added: Floats) -> Floats:
    """Return a root of what averaging over a curve's priors adds, beyond the root `added`."""
    posterior, indices = profile.posterior, profile.indices
    if not (priors := _list_priors(profile, component)):
        return added[:, :0]
    weights = special.softmax([mode.log_evidence for _, mode in priors])
    errors = [
        weight**0.5 * evidence.compute_error_root(mode, posterior.coef[indices])
        for (evidence, mode), weight in zip(priors, weights)
        if weight > _MIN_NODE_WEIGHT
    ]
    # In units of the fit's own covariance, only the directions with more variance are kept.
    hessian = DenseCholesky(profile.information, posterior.penalty[indices])
    errors, added = (hessian.lower.T @ x / posterior.scale**0.5 for x in (np.hstack(errors), added))
    variances, axes = np.linalg.eigh(errors @ errors.T - added @ added.T)
    excess = np.sqrt(posterior.scale * (variances[variances > 1] - 1))
    return hessian.transform_normals(axes[:, variances > 1] * excess)


def _correct_component(posterior: Estimate, component: Component, indices: Ints) -> Floats:
    """Return a root of the correction at the penalized `indices`, and of all others' response."""
    profile = Profile.from_indices(posterior, indices)
    penalties = _list_penalties(posterior, indices, profile.gram.diagonal())
    roots = [_compute_smoothing_root(profile, penalty) for penalty in penalties]
    term = component.term
    if is_curved(profile, component) and (
        term.bases[0].prior is not None
        or (term.margins[0].has_default_knots and term.margins[0].m == 2)
    ):
        roots += [_compute_prior_root(profile, component, np.hstack(roots))]
    roots += [_compute_approximation_root(profile, component)]
    root = np.hstack([*roots, _compute_boundary_root(profile, component)])
    return profile.projection.T @ np.linalg.qr(root.T, mode="r").T


def _correct_null_space(profile: Profile) -> list[Floats]:
    penalties = _list_penalties(profile.posterior, profile.indices, profile.gram.diagonal())
    return [profile.projection.T @ _compute_smoothing_root(profile, each) for each in penalties]


def _correct_dependent_component(
    posterior: Estimate, component: Component, indices: Ints
) -> Floats:
    """`_correct_component` at the scale for which the component's smoothing was chosen.

    The covariance has the smoothing bias at the fit's own scale, so the rest of it is added here.
    """
    effects = posterior.sandwich.design_effects if posterior.sandwich else {}
    if (effect := effects.get(component.label)) is None:
        return _correct_component(posterior, component, indices)
    bias = np.sqrt((effect - 1) * posterior.scale * posterior.penalty[indices])
    root = _correct_component(
        replace(posterior, scale=effect * posterior.scale), component, indices
    )
    return np.hstack([root, posterior.hessian.get_inverse_block(indices).T * bias])


def _correct_large_component(posterior: Estimate, indices: Ints) -> Correction:
    """Return the correction for coordinates that are taken as uncorrelated with all others."""
    size = len(posterior.coef)
    information = posterior.hessian.gram_diagonal[indices].clip(0)
    scores = information * posterior.coef[indices] + posterior.score[indices]
    roots, variances = [np.empty((size, 0))], np.zeros(size)
    for penalty in _list_penalties(posterior, indices, information):
        active = penalty.diagonal > 0
        precision = (information + penalty.diagonal + penalty.others)[active]
        directions = _Directions(
            penalty.diagonal[active] / precision,
            information[active] / precision,
            scores[active] / np.sqrt(precision),
        )
        added, shifts = _integrate_smoothing(penalty, directions, posterior.scale)
        variances[indices[active]] += added / precision
        roots.append(np.zeros((size, shifts.shape[1])))
        roots[-1][indices[active]] = shifts / np.sqrt(precision)[:, None]
    return Correction(np.hstack(roots), variances)


def compute_correction(posterior: Estimate) -> Correction:
    """Sum the corrections of the penalized components, each with the others' smoothing fixed."""
    size = len(posterior.coef)
    roots, variances = [np.empty((size, 0))], np.zeros(size)
    for component in posterior.design.components:
        indices = posterior.get_indices(component)
        indices = indices[posterior.penalty[indices] > 0]
        is_rough = posterior.reparameterization.roughness[indices] > 0
        if posterior.scale > 0 and not is_rough.all():
            roots += _correct_null_space(Profile.from_indices(posterior, indices[~is_rough]))
        indices = indices[is_rough]
        if not (posterior.scale > 0 and len(indices)):
            continue
        has_indicators = component.term.is_random
        if len(indices) <= (_MAX_DECOMPOSED_INDICATORS if has_indicators else _MAX_DECOMPOSED_SIZE):
            roots.append(_correct_dependent_component(posterior, component, indices))
        else:
            root, added = _correct_large_component(posterior, indices)
            roots.append(root)
            variances += added
    return Correction(np.hstack(roots), variances)
