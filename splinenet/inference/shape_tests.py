"""Tests of a smooth that has a `shape=`: against zero, and against the unconstrained smooth."""

import numpy as np
from scipy import special
from scipy.linalg import null_space

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.cones import Cone, compute_multipliers
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.profile import Profile, scan_penalties
from splinenet.posterior.reference import compute_f_pvalue

_GENERATOR_COUNT, _ROBUST_GENERATOR_COUNT = 6, 3  # a sandwich is too noisy for many dimensions
_DRAW_COUNT = 4_000
_VIOLATION_LEVEL = 0.001
_FLAT_EDF = 1e-3


def _is_flat(posterior: Posterior, cone: Cone) -> bool:
    return bool(posterior.edf[cone.indices].sum() < _FLAT_EDF)


def _make_generators(cone: Cone, count: int) -> tuple[Floats, Floats]:
    """Return the directions that `cone` leaves free, and `count` curves that generate a subcone.

    Each curve has a constant slope, or curvature, over one range of knots, and none elsewhere.
    """
    row_count = len(cone.matrix)
    count = min(count, row_count)
    ranges = np.eye(count)[(2 * np.arange(row_count) + 1) * count // (2 * row_count)]
    norms = np.linalg.norm(cone.matrix, axis=1)[:, None]
    matrix, targets = cone.matrix / norms, ranges / cone.row_scales[:, None] / norms
    return null_space(matrix), np.linalg.lstsq(matrix, targets)[0]


def compute_face_weights(correlation: Floats) -> Floats:
    """Return the probability that noise is projected on a face of each dimension, from 0 upwards.

    `correlation` is the generators' Gram matrix C. Their scores z lie in the region of a face if
    z = C a - b, for a >= 0 on its generators and b >= 0 on the others. The seed is fixed.
    """
    identity = np.eye(count := len(correlation))
    correlation = correlation + 1e-9 * identity
    draws = np.random.default_rng(0).standard_normal((count, _DRAW_COUNT // 2))
    scores = np.linalg.cholesky(correlation) @ np.hstack([draws, -draws])
    faces = np.arange(2**count)[:, None] >> np.arange(count) & 1
    solutions = np.linalg.inv(np.where(faces[:, None], correlation, -identity)) @ scores
    return np.bincount(faces.sum(axis=1), (solutions >= 0).all(axis=1).mean(axis=1))


def run_cone_test(profile: Profile, cone: Cone, score_pvalue: float) -> tuple[float, float]:
    """Return the likelihood ratio statistic of the cone against zero, and its p-value.

    The reference is the chi-bar-square distribution: a mixture over the dimension of the face on
    which noise is projected. It fails where a few rows or clusters dominate, so `score_pvalue`,
    that of the unconstrained score test or else 0, is a lower bound. A cone without free
    directions is one-sided, and halves it.
    """
    if np.isnan(score_pvalue):
        return np.nan, np.nan
    posterior, is_robust = profile.posterior, profile.posterior.sandwich is not None
    lines, curves = _make_generators(
        cone, _ROBUST_GENERATOR_COUNT if is_robust else _GENERATOR_COUNT
    )
    free = profile.extend_directions(np.empty((len(lines), 0)), lines)
    directions = np.hstack([free, profile.extend_directions(free, curves)])
    scores, loadings = profile.compute_scores(directions), directions.T @ profile.information
    if not scores.any() or _is_flat(posterior, cone):
        return 0.0, 1.0
    if (covariance := profile.compute_robust_covariance(directions)) is None:
        covariance = posterior.scale * np.eye(len(scores))
    # In whitened coordinates the scores are standard normal, and `root` maps a direction to them.
    whitening = compute_whitening(covariance)
    scores, root = scores @ whitening, whitening.T @ covariance @ loadings
    span = (root @ free) @ compute_whitening((root @ free).T @ (root @ free))
    generators = root @ curves - span @ (span.T @ root @ curves)
    lengths, limits = np.linalg.norm(generators, axis=0), np.linalg.norm(root @ curves, axis=0)
    generators = generators[:, used := lengths > 1e-6 * limits] / lengths[used]
    projection = generators @ compute_multipliers(generators, -scores)
    if (statistic := float(np.sum((scores @ span) ** 2) + projection @ projection)) <= 0:
        return 0.0, 1.0
    df = posterior.df - is_robust * min(len(scores) - 1, posterior.df / 2)
    ratio = statistic * (df / posterior.df if df < np.inf else 1.0)
    weights = enumerate(compute_face_weights(generators.T @ generators), span.shape[1])
    pvalue = sum(w * compute_f_pvalue(ratio / r, r, df) for r, w in weights if r)
    return statistic, max(pvalue, score_pvalue / (1 if span.size else 2))


def _compute_violation_pvalue(profile: Profile, cone: Cone) -> float:
    """Return a conservative p-value for the distance of the unconstrained smooth from `cone`."""
    directions, free_count, gains = profile.spectrum
    if not directions.size:
        return 1.0
    scores, shares = profile.compute_scores(directions), np.ones(directions.shape[1])
    variances = np.full(len(scores), profile.posterior.scale)
    if len(gains):
        odds, ratios = scan_penalties(scores[free_count:] ** 2 / variances[0], gains)
        shares[free_count:] = odds[ratios.argmax()] / (1 + odds[ratios.argmax()])
    if (covariance := profile.compute_robust_covariance(directions)) is not None:
        variances = np.fmax(variances, covariance.diagonal())
    normals = (cone.matrix @ directions * np.sqrt(shares)).T
    normals = normals[:, normals.any(axis=0)]
    normals /= np.linalg.norm(normals, axis=0)
    step = normals @ compute_multipliers(normals, scores * np.sqrt(shares))
    statistic = step @ step / np.average(variances, weights=shares)
    return float(special.chdtrc(max(shares.sum(), 1), statistic))


def list_binding_shapes(fit: Fit) -> list[str]:
    """Return the labels of the smooths whose shape makes them flat, or contradicts the data."""
    posterior = fit.test_posterior
    return [
        label
        for label, cone in posterior.cones.items()
        if _is_flat(posterior, cone)
        or _compute_violation_pvalue(Profile.from_indices(posterior, cone.indices), cone)
        < _VIOLATION_LEVEL
    ]
