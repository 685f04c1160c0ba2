"""Tests that a term is zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from splinenet.arrays import Floats, Ints
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.fitting.fit import Fit
from splinenet.inference.hypotheses import Hypothesis
from splinenet.inference.level_tests import needs_level_test, run_level_test
from splinenet.inference.normality import NormalityCheck
from splinenet.inference.parametric_tests import (
    JointReference,
    compute_trace_ratio,
    run_parametric_test,
)
from splinenet.inference.score_tests import ScoreTest, StudentizedScores, iter_score_results
from splinenet.inference.shape_tests import run_cone_test
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.profile import Profile, scan_penalties
from splinenet.posterior.reference import adjust_for_search, compute_f_pvalue
from splinenet.terms import Component
from splinenet.threads import limit_blas_threads

_CHECKED_CURVES = 2  # the penalized directions that dominate the likelihood ratio under the null


class Significance(NamedTuple):
    statistic: float
    pvalue: float


class FRatio(NamedTuple):
    value: float
    df: float
    df_denominator: float

    @property
    def significance(self) -> Significance:
        return Significance(self.value, compute_f_pvalue(*self))


def compute_f_ratio(profile: Profile, directions: Floats) -> FRatio:
    """Return the classical F ratio of the scores along `directions`."""
    scores, (factor, df) = profile.compute_scores(directions), profile.adjust_test(directions)
    variance = factor * profile.posterior.scale
    return FRatio(float(scores @ scores) / max(len(scores), 1) / variance, len(scores), df)


def _compute_step_down(scores: Floats, covariance: Floats, df: float) -> Floats:
    """Return Roy's step-down statistics: a chi-square for each score given the earlier ones.

    `covariance` is estimated on `df` degrees of freedom.
    """
    size = min(len(scores), max(int(df / 2), 1))
    factor, failure = lapack.dpotrf(covariance[:size, :size], lower=1)
    if not (size := failure - 1 if failure else size):
        return np.empty(0)
    whitened = lapack.dtrtrs(factor[:size, :size], scores[:size], lower=1)[0]
    return (df - np.arange(size) - 0.5) * np.diff(np.log1p(np.cumsum(whitened**2) / df), prepend=0)


def _run_likelihood_ratio_test(profile: Profile, *, robust: bool) -> Significance:
    """Test that the unpenalized coordinates are zero and that the others have no variance.

    The statistic is maximized over the smoothing parameter, so it allows for that choice. A
    variance of zero is on the boundary: the reference is a mixture of two F distributions, weighted
    by the probability that the likelihood rises from there. With many equal gains that is a half,
    and the rise has one degree of freedom. With few, simulation of Crainiceanu and Ruppert's exact
    distribution gives it a half plus that probability.
    """
    posterior, (directions, free_count, gains) = profile.posterior, profile.spectrum
    scores = profile.compute_scores(directions)
    squares, df = scores**2 / posterior.scale, posterior.scale_df
    if robust and (covariance := profile.compute_robust_covariance(directions)) is not None:
        squares, df = _compute_step_down(scores, covariance, posterior.df), np.inf
        free_count = min(free_count, len(squares))
    elif robust:
        factor, df = profile.adjust_test(directions[:, : free_count + 1])
        squares = squares / factor
    statistic, weight = float(squares[:free_count].sum()), 0.0
    if len(gains := gains[: len(squares) - free_count]):
        statistic += max(float(scan_penalties(squares[free_count:], gains)[1].max()), 0.0)
        effective_rank = gains.sum() ** 2 / (gains @ gains)
        weight = float(special.chdtrc(effective_rank, effective_rank))
    if statistic <= 0:
        return Significance(0.0, 1.0)
    boundary = compute_f_pvalue(statistic / free_count, free_count, df) if free_count else 0.0
    interior = compute_f_pvalue(statistic / (rank := free_count + 0.5 + weight), rank, df)
    return Significance(statistic, (1 - weight) * boundary + weight * interior)


def _is_random(posterior: Posterior, indices: Ints) -> bool:
    """Whether a sandwich would count the variance that these coordinates have as noise."""
    owners = set(posterior.reparameterization.component_indices[indices])
    return any(posterior.design.components[i].term.is_random for i in owners)


def run_joint_test(profile: Profile) -> Significance:
    """Test that all of a profile's coordinates are zero, without the rows.

    Under a sandwich this rejects too often where a few rows or clusters have high leverage, so a
    smooth gets it there only in a loaded model that has no stored score test.
    """
    posterior, (directions, _, gains) = profile.posterior, profile.spectrum
    if len(gains):
        is_random = _is_random(posterior, profile.indices)
        return _run_likelihood_ratio_test(profile, robust=not is_random)
    scores, sandwich = profile.compute_scores(directions), posterior.sandwich
    covariance = profile.compute_robust_covariance(directions)
    if sandwich is None or covariance is None or covariance.trace() <= 0:
        return compute_f_ratio(profile, directions).significance
    reference = JointReference(1.0, len(scores) * sandwich.df, max(sandwich.effective_count, 2))
    return FRatio(*compute_trace_ratio(scores, covariance, reference)).significance


def _evaluate_scores(scores: StudentizedScores) -> Significance:
    return Significance(*scores.test_all(favors_smooth=True)[:2])


def plan_score_tests(
    fit: Fit, source: Source, tested: Mapping[str, Ints]
) -> dict[str, ScoreTest[Significance]]:
    """Return a test of each set of coordinates in `tested` whose model-based test is invalid."""
    posterior = fit.test_posterior
    tested = {
        k: each for k, each in tested.items() if len(each) and not _is_random(posterior, each)
    }
    if not tested:
        return {}
    check, hypotheses = NormalityCheck(fit, source.draw_sample(SAMPLE_SIZE)), {}
    if posterior.sandwich is not None or check.kurtosis:
        for key, indices in tested.items():
            profile = Profile.from_indices(posterior, indices)
            directions, free_count, _ = profile.spectrum
            if check.needs_score_test(profile, directions[:, : free_count + _CHECKED_CURVES]):
                hypotheses[key] = Hypothesis.from_profile(profile, check.sample)
    return {k: ScoreTest(h, _evaluate_scores) for k, h in hypotheses.items() if not h.is_empty}


def plan_smooth_score_tests(fit: Fit, source: Source) -> dict[str, ScoreTest[Significance]]:
    """Return the score test of each smooth that needs one, by label."""
    smooths = (component for component in fit.design.components if component.term.bases)
    return plan_score_tests(fit, source, {c.label: fit.posterior.get_indices(c) for c in smooths})


def run_score_tests(
    fit: Fit, sources: Sequence[Source], tests: Mapping[str, ScoreTest[Significance]]
) -> dict[str, Significance]:
    """Return the results of `tests`. There is one source for each way of clustering."""
    return dict(zip(tests, iter_score_results(fit, sources, list(tests.values()))))


def _make_baseline(fit: Fit, component: Component) -> Floats:
    """Return the coordinates of the constant, and of the intercepts of a `by` factor."""
    design, columns = fit.design, [np.empty((fit.design.size, 0))]
    if design.constant is not None:
        columns.append(np.pad(design.constant, (0, design.size - len(design.constant)))[:, None])
    if by := component.term.level_key:
        columns += [
            np.eye(design.size, len(t.names), -t.start)
            for t in fit.find_intercept_terms(by, component.term.predictor)
        ]
    return fit.posterior.reparameterization.restrict_rows(np.hstack(columns))


@dataclass(frozen=True, eq=False)
class TermTest:
    """A row of the term table. `profile` is None unless it tests a non-empty smooth."""

    fit: Fit
    component: Component
    profile: Profile | None
    statistic: float
    pvalue: float

    @property
    def edf(self) -> float:
        return self.fit.posterior.get_edf(self.component)

    @cached_property
    def concurvity(self) -> float:
        """The share of a smooth's variation that the other terms could supply."""
        if self.profile is None:
            return 1.0
        with limit_blas_threads(self.fit.design.dense_size):
            return self.profile.compute_concurvity(_make_baseline(self.fit, self.component))


def run_component_test(
    fit: Fit, posterior: Posterior, component: Component, score_tests: Mapping[str, Significance]
) -> TermTest:
    """Test a component, with no adjustment for a search."""
    if component.term.is_parametric:
        return TermTest(fit, component, None, *run_parametric_test(posterior, component))
    if needs_level_test(component):
        has_sandwich = fit.posterior.sandwich is not None
        return TermTest(fit, component, None, *run_level_test(posterior, component, has_sandwich))
    if not len(indices := posterior.get_indices(component)):
        return TermTest(fit, component, None, 0.0, 1.0)
    profile, score_test = Profile.from_indices(posterior, indices), score_tests.get(component.label)
    if score_test and np.isnan(score_test.pvalue) and fit.posterior.sandwich is None:
        # No robust covariance was asked for, so the model serves where the scores cannot.
        profile, score_test = Profile.from_indices(fit.posterior, indices), None
    if cone := posterior.cones.get(component.label):
        result = run_cone_test(profile, cone, score_test.pvalue if score_test else 0)
    else:
        result = score_test or run_joint_test(profile)
        if score_test and component.term.predictor and posterior.scale > 1:
            # `Fit.test_posterior` has that scale if a predictor models the dispersion. Its scores
            # are so skewed that each test alone is liberal in a sparse tail.
            result = max(score_test, run_joint_test(profile), key=lambda each: each.pvalue)
    return TermTest(fit, component, profile if component.term.bases else None, *result)


def run_term_tests(fit: Fit, score_tests: Mapping[str, Significance]) -> tuple[TermTest, ...]:
    """Test each component given the others. `score_tests` has those of the smooths, by label."""
    posterior, tests = fit.test_posterior, []
    for component in fit.design.components:
        test = run_component_test(fit, posterior, component, score_tests)
        if fit.candidate_counts and (search_count := fit.count_searches([component])) > 1:
            pvalue = test.pvalue
            if posterior.sandwich is not None and component.label not in score_tests:
                # The adjustment reads the far tail, where a sandwich's own noise makes p too small.
                plain = run_component_test(fit, replace(posterior, sandwich=None), component, {})
                pvalue = max(pvalue, plain.pvalue)
            test = replace(test, pvalue=adjust_for_search(pvalue, search_count))
        tests.append(test)
    return tuple(tests)
