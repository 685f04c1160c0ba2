"""Choose the penalty of each default curve by its marginal likelihood, given a plain fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.fitting.fit import Fit
from splinenet.fitting.resizing import Bases, is_reduced
from splinenet.fitting.states import evaluate_predictors
from splinenet.formula import Batch, SmoothSpec
from splinenet.posterior.evidence import CurveData, Evidence, Mode, is_curved
from splinenet.posterior.profile import Profile
from splinenet.splines.curvature import Curvature
from splinenet.terms import Component, Term

_ADAPTIVE_GAIN = 1.0  # in the log marginal likelihood, which already counts the added parameters
# A noise ratio above the first limit in a sample is summed over all rows; above the second, used.
_SAMPLE_SIZE, _SAMPLE_NOISE_RATIO, _MAX_NOISE_RATIO = 5_000, 1.25, 1.5


def has_estimated_prior(spec: SmoothSpec) -> bool:
    """Whether the formula leaves the form of this smooth's penalty to the data."""
    margin, *others = spec.margins
    return margin.has_default_knots and not others if spec.adaptive is None else spec.adaptive


def _select_mode(evidence: Evidence, plain: Mode, is_forced: bool) -> Mode:
    """Compare the `plain` prior, a correlated one, and one that is also adaptive."""
    if not np.isfinite(plain.log_evidence):
        return plain
    correlated = evidence.find_correlated(plain, plain.log_evidence)
    best = max(plain, correlated, key=lambda mode: mode.log_evidence)
    target = -np.inf if is_forced else best.log_evidence + _ADAPTIVE_GAIN
    adaptive = evidence.find_adaptive(correlated, target)
    return adaptive if adaptive.log_evidence > target else best


@dataclass(eq=False)
class _Candidate:
    """A term's curved components, and the best prior for them at the fit's noise level."""

    components: list[Component]
    profiles: list[Profile]
    is_forced: bool

    def __post_init__(self) -> None:
        self._curvature = Curvature(self.components[0].term.bases[0])
        pairs = zip(self.profiles, self.components)
        self._curves = [CurveData.from_profile(*pair, self._curvature) for pair in pairs]
        self.evidence = Evidence(self._curvature, self._curves)
        self.mode = _select_mode(self.evidence, self.evidence.evaluate_fitted(), self.is_forced)

    def compute_change(self) -> Floats:
        """Return what the prior would change in the design's coefficients."""
        changes = [
            profile.expand_directions(
                self.evidence.compute_mean(self.mode.point.parameters, index)
                - profile.posterior.coef[profile.indices]
            )
            for index, profile in enumerate(self.profiles)
        ]
        return np.sum(changes, axis=0)

    def inflate_noise(self, ratio: float) -> None:
        """Choose again, with `ratio` times the noise variance."""
        evidence = Evidence(self._curvature, [curve.inflate_noise(ratio) for curve in self._curves])
        plain = evidence.find_plain(evidence.evaluate_fitted())
        self.evidence, self.mode = evidence, _select_mode(evidence, plain, self.is_forced)


def _estimate_noise_ratios(fit: Fit, source: Source, candidates: Sequence[_Candidate]) -> Floats:
    """Return the residual variance over the scale, weighted by each change's square in each row."""
    design, family, scale, coef = fit.design, fit.family, fit.scale, fit.posterior.design_coef
    changes = [(each.components[0].term.predictor, each.compute_change()) for each in candidates]

    def sum_batch(batch: Batch) -> Floats:
        sums = np.full((2, len(changes)), np.finfo(float).tiny)
        states = evaluate_predictors(design, coef, family, batch)
        for own, (index, change) in zip(sums.T, changes):
            squares, state = (
                design.predictors[index].multiply_vector(batch, change) ** 2,
                states[index],
            )
            own += np.array([squares @ state.score**2 / scale, np.sum(squares * state.information)])
        return sums

    ratios = np.divide(*sum_batch(source.draw_sample(_SAMPLE_SIZE)))
    if fit.nobs > _SAMPLE_SIZE and ratios.max() > _SAMPLE_NOISE_RATIO:
        ratios = np.divide(*source.reduce(sum_batch))
    return ratios


def choose_priors(
    fit: Fit, source: Source, profiles: Mapping[str, Profile]
) -> tuple[dict[Term, Bases], Floats]:
    """Return the bases whose prior changes, and all smoothing parameters under those priors."""
    candidates = {}
    for term, spec in zip(fit.design.smooths, fit.encoding.smooths):
        curved = [c for c in term.components if (p := profiles.get(c.label)) and is_curved(p, c)]
        # Noise that tied rows share would pass for local features.
        if curved and has_estimated_prior(spec) and (spec.adaptive or not is_reduced(term)):
            term_profiles = [profiles[component.label] for component in curved]
            candidates[term] = _Candidate(curved, term_profiles, bool(spec.adaptive))
    # So would outliers and unequal variances: the gain must hold at the noise level of its rows.
    if adaptive := [each for each in candidates.values() if each.mode.free.all()]:
        ratios = _estimate_noise_ratios(fit, source, adaptive)
        for candidate, ratio in zip(adaptive, ratios):
            if ratio > _MAX_NOISE_RATIO:
                candidate.inflate_noise(ratio)
    labels, smoothing = fit.posterior.reparameterization.labels, fit.posterior.smoothing.copy()
    changes = dict[Term, Bases]()
    for term, candidate in candidates.items():
        prior, log_amplitudes = candidate.evidence.unpack_parameters(
            candidate.mode.point.parameters
        )
        if prior.correlation_length:
            changes[term] = (replace(term.bases[0], prior=prior),)
            indices = [labels.index(component.label) for component in candidate.components]
            smoothing[indices] = fit.scale * np.exp(-2 * log_amplitudes)
    return changes, smoothing
