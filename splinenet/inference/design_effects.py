"""Smooth as much as the dependence that a cluster or HAC covariance declares requires.

Dependence multiplies the variance of a smooth's scores by a design effect, which the sandwich
estimates. Each smooth's parameters are chosen again as if the scale were that much larger, and the
residuals of the smoother fit give the next estimate. The rows keep their independent weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source, TableSource
from splinenet.design.design import Design
from splinenet.fitting.criteria import Gcv, Reml
from splinenet.fitting.fit import Fit
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.fitting.smoothing import select_smoothing
from splinenet.fitting.solver import FitRequest, fit_design
from splinenet.inference.serial import apply_serial_cov_type
from splinenet.inference.time_index import correct_correlation
from splinenet.posterior.profile import Profile
from splinenet.terms import Component

_MIN_EFFECT, _MIN_SCORE = 1.25, 2.0  # a design effect must pass both, the second in standard errors
_EXTRA_DIRECTIONS = 3  # beyond the edf: those that the smooth would take up next
_MAX_ROUNDS, _TOLERANCE = 6, 0.1  # on the change in the log variance of the scores
_MAX_LOG_INCREASE = 40.0
_MIN_RESIDUAL_SHARE = 0.25
_MAX_ABSORBED_SHARE = 0.2  # of the variance that a HAC estimate sees


def _estimate_effect(profile: Profile) -> float:
    """Return the sandwich's variance of a smooth's leading scores, over the model's."""
    posterior = profile.posterior
    assert posterior.sandwich is not None
    edf = posterior.edf[profile.indices].sum()
    rows = profile.spectrum.directions[:, : round(edf) + _EXTRA_DIRECTIONS].T @ profile.projection
    variance = np.sum(rows * (rows @ posterior.sandwich.meat))
    expected = posterior.scale * np.sum(rows.T * posterior.hessian.multiply_gram(rows.T))
    if group_count := posterior.sandwich.group_count:
        # The meat has each cluster's held-out error, which includes the smooth's own variance.
        variance *= max(1 - edf / group_count, _MIN_RESIDUAL_SHARE)
    return float(variance / expected) if expected > 0 else 1.0


def _select_smoothing(profile: Profile, scale: float, method: str, start: Floats) -> Floats:
    """Return `start` with the parameters of one smooth raised to their optimum at `scale`."""
    posterior, penalties = profile.posterior, profile.posterior.reparameterization.penalties
    rows, smoothing = np.flatnonzero(penalties[:, profile.indices].any(axis=1)), start.copy()
    model = QuadraticModel(
        profile.information,
        profile.score,
        0.0,
        np.zeros(len(profile.indices)),
        penalties[np.ix_(rows, profile.indices)],
        len(posterior.coef),
        scale,
    )
    least, criterion = np.log(start[rows]), Gcv() if method == "gcv" else Reml()
    solution = select_smoothing(Solution(model, least), criterion, least, least + _MAX_LOG_INCREASE)
    smoothing[rows] = np.exp(solution[0].log_lambdas)
    return smoothing


def _list_penalized_smooths(fit: Fit) -> list[Component]:
    posterior = fit.posterior
    smooths = (c for t in fit.design.smooths if not t.is_random for c in t.components)
    return [c for c in smooths if posterior.penalty[posterior.get_indices(c)].any()]


@dataclass(eq=False)
class RobustFitter:
    """Fits designs to `source`, with the covariance that `apply_cov_type` takes from `sources`.

    `fit_design` gives each fit the scale of its largest design effect, so that the choice of a
    basis allows for it too. `get_fit` returns the fit itself.
    """

    source: Source
    sources: Sequence[TableSource]
    cov_type: str
    maxlags: int | None
    scale: float | None
    _fits: dict[Design, Fit] = field(default_factory=dict)

    def get_fit(self, design: Design) -> Fit | None:
        """Return the fit of `design` with its sandwich, unless that was not needed."""
        return self._fits.get(design)

    def fit_design(self, request: FitRequest) -> Fit:
        design, start = request.design, request.fit_independent()
        components = _list_penalized_smooths(start)
        if start.autoregression or not components or start.separated or not start.converged:
            return start
        fit = self._fits[design] = self._add_sandwich(start, self.maxlags)
        profiles = _make_profiles(fit, components)
        variances, target = (
            np.full(len(components), fit.scale),
            self._guess_variances(fit, profiles),
        )
        for _ in range(_MAX_ROUNDS):
            if np.abs(np.log(target / variances)).max() < _TOLERANCE:
                break
            smoothing, variances = start.posterior.smoothing, target
            for profile, variance in zip(profiles, variances):
                if variance > start.scale:
                    smoothing = _select_smoothing(profile, variance, fit.method, smoothing)
            model = (
                fit.encoding,
                design,
                self.source,
                fit.family,
                fit.method,
                self.scale,
                self._cache,
            )
            refit = fit_design(*model, coef=fit.posterior.design_coef, min_smoothing=smoothing)
            if not refit.converged:
                return start
            fit = self._add_sandwich(refit, self.maxlags)
            effects = _estimate_effects(fit, profiles := _make_profiles(fit, components))
            if (effects == 1).all():
                return start
            target = np.where(effects > 1, effects * fit.scale, start.scale)
        if fit is self._fits[design]:
            return start
        assert fit.posterior.sandwich is not None
        chosen = {c.label: v / fit.scale for c, v in zip(components, variances) if v > fit.scale}
        sandwich = replace(fit.posterior.sandwich, design_effects=chosen)
        self._fits[design] = replace(fit, posterior=replace(fit.posterior, sandwich=sandwich))
        return replace(fit, posterior=replace(fit.posterior, scale=variances.max(), sandwich=None))

    @cached_property
    def _cache(self) -> MomentCache:
        return MomentCache(self.source)

    def _add_sandwich(self, fit: Fit, maxlags: int | None) -> Fit:
        return apply_serial_cov_type(fit, self.sources, self.cov_type, maxlags)

    def _guess_variances(self, fit: Fit, profiles: list[Profile]) -> Floats:
        """Return the first estimate of the variance of each smooth's scores.

        A rough smooth of time removes the noise that a HAC estimate measures. If adjacent rows are
        correlated nevertheless, the search starts from the largest effect that `maxlags` allows.
        """
        effects, sandwich = _estimate_effects(fit, profiles), fit.posterior.sandwich
        assert sandwich is not None
        if sandwich.maxlags and fit.edf * sandwich.maxlags > _MAX_ABSORBED_SHARE * fit.nobs:
            posterior = self._add_sandwich(fit, 1).posterior
            for index, profile in enumerate(profiles):
                excess = _estimate_effect(replace(profile, posterior=posterior)) - 1
                if correct_correlation(excess, fit) > (_MIN_SCORE + 1) / fit.nobs**0.5:
                    effects[index] = max(effects[index], sandwich.maxlags + 1)
        return effects * fit.scale


def _make_profiles(fit: Fit, components: list[Component]) -> list[Profile]:
    return [Profile.from_indices(fit.posterior, fit.posterior.get_indices(c)) for c in components]


def _estimate_effects(fit: Fit, profiles: list[Profile]) -> Floats:
    """Return each smooth's design effect, or 1 unless it is clearly more."""
    assert fit.posterior.sandwich is not None
    error = (2 / max(fit.posterior.sandwich.effective_count, 1)) ** 0.5
    effects = np.array([*map(_estimate_effect, profiles)])
    return np.where(effects > max(_MIN_EFFECT, 1 + _MIN_SCORE * error), effects, 1.0)
