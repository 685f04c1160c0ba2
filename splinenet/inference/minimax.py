"""The test of Theorem 5: the squared norm of the response's projection on a spline space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from splinenet.arrays import Floats, Ints
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.design.design import Design
from splinenet.errors import OptionError, require_choice, require_flags
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.inference import resolutions
from splinenet.inference.absorption import absorb_levels
from splinenet.inference.adaptive import compute_joint_pvalue, list_ranks
from splinenet.inference.hypotheses import Hypothesis
from splinenet.inference.normality import NormalityCheck
from splinenet.inference.resolutions import Resolution
from splinenet.inference.score_tests import ScoreTest, StudentizedScores, iter_score_results
from splinenet.inference.term_tests import FRatio, compute_f_ratio
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.profile import Profile
from splinenet.posterior.reference import adjust_for_search
from splinenet.terms import Component, Term

_MIN_RESIDUAL_DF = 5
_NULL_DEGREES = {"zero": -1, "constant": 0, "linear": 1}


@dataclass(frozen=True)
class MinimaxTest:
    """The result of `Results.minimax_test`.

    Attributes
    ----------
    statistic : float
        (n T_n / variance - q) / sqrt(2 q), which is near a standard normal only for a large q.
    df : int
        q, the number of functions tested; in an adaptive test, at the most significant resolution.
    pvalue : float
        From the F distribution or, under a sandwich or heavy tails, that of sign flips. It is NaN
        if too few clusters inform the test.
    """

    statistic: float
    df: int
    pvalue: float


_EMPTY_TEST = MinimaxTest(0.0, 0, 1.0)


class _Residual(NamedTuple):
    """The residual sum of squares at the tested coordinates' fitted values, and its df."""

    squares: float
    df: int


def _profile_unpenalized(fit: Fit, indices: Ints) -> tuple[Profile, _Residual]:
    """Profile out the other smooths with no penalty, which makes the F distribution exact."""
    posterior, hessian = fit.posterior, fit.posterior.hessian
    is_random = np.array([component.term.is_random for component in fit.design.components])
    penalty = posterior.penalty * is_random[posterior.reparameterization.component_indices]
    others = np.delete(np.arange(len(penalty)), indices)
    whitening = compute_whitening(hessian.get_gram_block(others, others) + np.diag(penalty[others]))
    projection, directions = (
        np.zeros((len(indices), len(penalty))),
        np.zeros((len(penalty), whitening.shape[1])),
    )
    projection[:, indices], directions[others] = np.eye(len(indices)), whitening
    projection[:, others] = -hessian.get_gram_block(indices, others) @ whitening @ whitening.T
    scores = (posterior.score - penalty * posterior.coef) @ directions
    squares = fit.deviance + posterior.coef**2 @ penalty - scores @ scores
    df = fit.nobs - len(scores) + int(np.count_nonzero(penalty))
    return Profile(posterior, indices, projection, penalty), _Residual(float(squares), df)


def _make_subspaces(
    fit: Fit, components: Sequence[Component], null: str, resolution: Resolution
) -> list[Floats]:
    """Return the null space and the alternative, as combinations of the components' coordinates."""
    posterior, constant = fit.posterior, fit.design.constant
    parametric = [posterior.get_indices(c) for c in components if c.term.is_parametric]
    columns = posterior.reparameterization.retained_indices[
        np.concatenate([np.arange(0), *parametric])
    ]
    identity = np.eye(len(columns))
    null_space = identity if null == "linear" else identity[:, :0]
    if null == "constant" and constant is not None and len(columns):
        null_space = constant[columns][:, None]
    parts = [(null_space, identity)] + [
        resolutions.compute_subspaces(posterior, component, _NULL_DEGREES[null], resolution)
        for component in components[len(parametric) :]
    ]
    return [block_diag(*each) for each in zip(*parts)]


@dataclass(frozen=True, eq=False)
class _Projection:
    """Orthonormal `directions`: `null_count` for the hypothesis, then those that are tested."""

    profile: Profile
    residual: _Residual | None
    directions: Floats
    null_count: int

    def compute_ratio(self, rank: int, deviance: float) -> FRatio:
        """Return the F ratio of the first `rank` tested directions."""
        profile, residual, tested = self.profile, self.residual, slice(self.null_count, None)
        directions = self.directions[:, : self.null_count + rank]
        scores = profile.compute_scores(directions)
        if residual is None:
            return compute_f_ratio(profile, directions[:, tested])
        factor, group_df = profile.adjust_test(directions[:, tested])
        change = directions @ scores - profile.posterior.coef[profile.indices]
        squares = residual.squares + change @ (
            profile.information @ change - 2 * profile.fitted_score
        )
        variance = max(float(squares), 1e-6 * deviance) / (df := residual.df - len(scores))
        return FRatio(
            float(np.mean(scores[tested] ** 2) / variance / factor), rank, min(df, group_df)
        )

    def run_f_tests(self, ranks: Sequence[int], deviance: float) -> MinimaxTest:
        ratios = [self.compute_ratio(rank, deviance) for rank in ranks]
        pvalues = [ratio.significance.pvalue for ratio in ratios]
        df = np.inf if self.residual is None else self.residual.df - self.directions.shape[1]
        best = int(np.argmin(pvalues))
        statistic = (ratios[best].value - 1) * (ranks[best] / 2) ** 0.5
        return MinimaxTest(statistic, ranks[best], compute_joint_pvalue(pvalues, ranks, df))

    def make_hypothesis(self, check: NormalityCheck) -> Hypothesis:
        """Return the same spaces for a score test."""
        profile = Profile.from_indices(check.fit.posterior, self.profile.indices)
        null_space = self.directions[:, : self.null_count]
        return Hypothesis(profile, null_space, self.directions, check.sample)


def _combine_flip_tests(scores: StudentizedScores, ranks: Sequence[int]) -> MinimaxTest:
    """Combine nested tests as chi-squares of their own df, which the number of units limits."""
    tests = [scores.test_squares(np.ones(rank)) for rank in ranks if len(ranks) > 1]
    statistics, pvalues, dfs = np.transpose(tests or [scores.test_all(favors_smooth=False)])
    if np.isnan(pvalues).any():
        return MinimaxTest(np.nan, ranks[-1], np.nan)
    best, sizes = int(np.argmin(pvalues)), np.cumsum(np.diff(dfs, prepend=0).clip(0.1))
    statistic = float((statistics[best] - 1) * (dfs[best] / 2) ** 0.5)
    return MinimaxTest(
        statistic, ranks[best], compute_joint_pvalue(pvalues.tolist(), sizes.tolist(), np.inf)
    )


def _make_projection(
    fit: Fit, components: Sequence[Component], null: str, resolution: Resolution, adaptive: bool
) -> tuple[_Projection, list[int]]:
    """Return the projection, and how many of its tested directions each resolution has."""
    indices = np.concatenate([fit.posterior.get_indices(component) for component in components])
    null_space, space = _make_subspaces(fit, components, null, resolution)
    is_exact = (
        fit.family.is_least_squares and fit.scale_estimated and fit.posterior.sandwich is None
    ) and not fit.design.is_absorbed
    profile, residual = _profile_unpenalized(fit, indices) if is_exact else (None, None)
    if profile is None or residual is None or residual.df - space.shape[1] < _MIN_RESIDUAL_DF:
        profile, residual = Profile.from_indices(fit.posterior, indices), None
    fixed = profile.extend_directions(null_space[:, :0], null_space)
    if adaptive:
        # Ordered from smooth to rough, the functions give a resolution for every count.
        ordered, free_count, _ = profile.spectrum
        lines = profile.extend_directions(fixed, ordered[:, :free_count])
        tested = np.hstack([lines, ordered[:, free_count:]])
        margin_count = sum(len(component.term.bases) for component in components)
        ranks = list_ranks(lines.shape[1] + 2 * margin_count, tested.shape[1])
    else:
        tested = profile.extend_directions(fixed, space)
        ranks = [tested.shape[1]]
    return _Projection(profile, residual, np.hstack([fixed, tested]), fixed.shape[1]), ranks


def _refit_design(fit: Fit, design: Design, source: Source) -> Fit:
    scale = None if fit.scale_estimated or len(fit.family.free_parameters) else fit.scale
    refit = fit_design(fit.encoding, design, source, fit.family, "reml", scale)
    # The score test reads only the kind of the sandwich, so its meat is not computed again.
    if (sandwich := fit.posterior.sandwich) is not None:
        posterior = replace(refit.posterior, sandwich=replace(sandwich, meat=np.empty((0, 0))))
        refit = replace(refit, posterior=posterior)
    return replace(refit, candidate_counts=fit.candidate_counts)


def _find_tested(design: Design, label: str | None) -> list[Component]:
    if label is None:
        return [
            component
            for component in design.components
            if not (component.term.is_random or component.term.is_eliminated)
        ]
    components = design.find_components(label)
    if not components[0].term.bases:
        raise OptionError(f"{label!r} is not a smooth; term_table() has its test.")
    return components


def _list_tested_smooths(design: Design, label: str | None) -> set[Term]:
    return {component.term for component in _find_tested(design, label) if component.term.bases}


def _plan_test(
    fit: Fit, source: Source, label: str | None, null: str, resolution: Resolution, adaptive: bool
) -> MinimaxTest | ScoreTest[MinimaxTest]:
    """Return the result if it needs no pass over the rows, and otherwise the score test."""
    if not (components := _find_tested(fit.design, label)):
        return _EMPTY_TEST
    projection, ranks = _make_projection(fit, components, null, resolution, adaptive)
    if not ranks[-1]:
        return _EMPTY_TEST

    def adjust_result(result: MinimaxTest) -> MinimaxTest:
        search_count = fit.count_searches(components)
        return replace(result, pvalue=adjust_for_search(result.pvalue, search_count))

    check = NormalityCheck(fit, source.draw_sample(SAMPLE_SIZE))
    tested = projection.directions[:, projection.null_count :]
    if any(
        check.needs_score_test(projection.profile, tested[:, :n]) for n in {ranks[0], ranks[-1]}
    ):
        hypothesis = projection.make_hypothesis(check)
        return ScoreTest(hypothesis, lambda each: adjust_result(_combine_flip_tests(each, ranks)))
    return adjust_result(projection.run_f_tests(ranks, fit.deviance))


def plan_model_test(fit: Fit, source: Source) -> MinimaxTest | ScoreTest[MinimaxTest]:
    """Return the summary's test of the model against a constant, on the fit's own knots."""
    if len(fit.design.predictors) > 1:
        return _EMPTY_TEST
    fit, terms = replace(fit, posterior=fit.test_posterior), _list_tested_smooths(fit.design, None)
    resolution = resolutions.limit_resolution(resolutions.choose_testing_rate(fit, terms, 2), terms)
    return _plan_test(fit, source, None, "constant", resolution, False)


def minimax_test(
    fit: Fit,
    sources: Sequence[Source],
    label: str | None,
    null: str,
    adaptive: bool = False,
    smoothness: float = 2,
) -> MinimaxTest:
    """Run the test. There is one of `sources` for each way of clustering."""
    require_choice("null", null, _NULL_DEGREES)
    require_flags(adaptive=adaptive)
    if label is None and len(fit.design.predictors) > 1:
        raise OptionError("With several linear predictors, name the smooth to test as term=.")
    fit, terms = replace(fit, posterior=fit.test_posterior), _list_tested_smooths(fit.design, label)
    resolution = resolutions.choose_testing_rate(fit, terms, smoothness)
    if adaptive:
        resolution = resolutions.choose_finest(fit, terms)
    elif not resolutions.is_affordable(fit, terms, resolution):
        resolution = resolutions.limit_resolution(resolution, terms)
    is_finer = adaptive or resolution != resolutions.limit_resolution(resolution, terms)
    # Least squares drops the B-splines of an empty interval, which coarser splines need.
    if terms and (is_finer or fit.posterior.unsupported_root is not None):
        fit = _refit_design(fit, resolutions.resize_design(fit, resolution), sources[0])
    fit, sources = absorb_levels(fit, sources)
    test = _plan_test(fit, sources[0], label, null, resolution, adaptive)
    return test if isinstance(test, MinimaxTest) else next(iter_score_results(fit, sources, [test]))
