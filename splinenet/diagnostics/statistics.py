"""Statistics computed from the training data, each on first use."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from splinenet.data.source import Source, TableSource
from splinenet.diagnostics.checks import ResidualChecks, run_checks
from splinenet.diagnostics.distributional import (
    compute_distributional_goodness,
    run_distributional_checks,
)
from splinenet.diagnostics.goodness import GoodnessOfFit, compute_goodness
from splinenet.diagnostics.histograms import CovariateHistograms, compute_histograms
from splinenet.fitting.fit import Fit
from splinenet.fitting.whitening import whiten_fit
from splinenet.inference.absorption import absorb_levels
from splinenet.inference.minimax import MinimaxTest, plan_model_test
from splinenet.inference.score_tests import iter_score_results
from splinenet.inference.term_tests import Significance, plan_smooth_score_tests, run_score_tests
from splinenet.threads import limit_blas_threads


class FitStatistics:
    """With these and its `Fit`, a model can summarize and plot without its rows.

    `grouped` has the rows with each way of clustering. `known` gives statistics that were stored,
    by attribute name.
    """

    def __init__(
        self,
        fit: Fit,
        get_source: Callable[[], TableSource],
        grouped: Sequence[TableSource],
        **known: object,
    ) -> None:
        self._fit, self._get_source, self._grouped = fit, get_source, grouped
        vars(self).update(known)

    @property
    def known(self) -> dict[str, object]:
        """The statistics that have been computed."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _whitened(self) -> tuple[Fit, Sequence[Source]]:
        return whiten_fit(self._fit, self._grouped or [self._get_source()])

    def get_test_problem(self) -> tuple[Fit, Sequence[Source]]:
        """Return `whiten_fit` of the fit, with its rows for each way of clustering."""
        self._get_source()  # checks that the rows are unchanged
        return self._whitened

    @cached_property
    def score_tests(self) -> dict[str, Significance]:
        """The tests of the smooths whose model-based test would be invalid, by label."""
        if not self._fit.design.smooths:
            return {}
        with limit_blas_threads(self._fit.design.dense_size):
            fit, sources = absorb_levels(*self.get_test_problem())
            return run_score_tests(fit, sources, plan_smooth_score_tests(fit, sources[0]))

    @cached_property
    def goodness(self) -> GoodnessOfFit:
        with limit_blas_threads(self._fit.design.dense_size):
            if self._fit.family.is_distributional:
                return compute_distributional_goodness(self._fit, self._get_source())
            return compute_goodness(self._fit, self._get_source())

    @cached_property
    def checks(self) -> ResidualChecks:
        with limit_blas_threads(self._fit.design.dense_size):
            if self._fit.family.is_distributional:
                return run_distributional_checks(self._fit, self._get_source())
            if self._fit.autoregression is None:
                return run_checks(self._fit, self._get_source())
            whitened, sources = self.get_test_problem()
            checks = run_checks(whitened, sources[0])
            if self._fit.family.is_least_squares:
                return checks
            # The whitened problem takes the skewness of a response for outliers and unequal
            # variances, and the original one takes their correlation for the latter.
            original = run_checks(self._fit, self._get_source())
        variances = {
            label: max(check, original.variances[label], key=lambda each: each.pvalue)
            for label, check in checks.variances.items()
        }
        return checks._replace(variances=variances, influential_rows=original.influential_rows)

    @cached_property
    def minimax(self) -> MinimaxTest:
        """The test of the whole model against a constant. Its pass also gives `score_tests`."""
        with limit_blas_threads(self._fit.design.dense_size):
            fit, sources = absorb_levels(*self.get_test_problem())
            if isinstance(test := plan_model_test(fit, sources[0]), MinimaxTest):
                return test
            others = {} if "score_tests" in self.known else plan_smooth_score_tests(fit, sources[0])
            *results, result = iter_score_results(fit, sources, [*others.values(), test])
        vars(self).setdefault("score_tests", dict(zip(others, results)))
        return result

    @cached_property
    def histograms(self) -> CovariateHistograms:
        return compute_histograms(self._fit, self._get_source())

    @property
    def rsquared(self) -> float:
        fit, null_deviance = self._fit, self.goodness.null_deviance
        return fit.family.compute_rsquared(fit.deviance, null_deviance, fit.data_summary)

    @property
    def df_model(self) -> float:
        terms, has_constant = self._fit.design.terms, self._fit.design.constant is not None
        return self._fit.edf - max(sum(not term.variables for term in terms), has_constant)

    @property
    def rsquared_adj(self) -> float:
        if (df := self._fit.df_resid) <= 0:
            return np.nan
        return 1 - (1 - self.rsquared) * (df + self.df_model) / df

    @property
    def llnull(self) -> float:
        """The log-likelihood of the model with no terms, at the scale of the fit."""
        fit, (llf, null_deviance, *_) = self._fit, self.goodness
        if fit.family.is_least_squares:
            misfit = fit.nobs * np.log(2 * np.pi * fit.scale) + null_deviance / fit.scale
            return float(fit.data_summary.log_weight - misfit) / 2
        if (process := fit.autoregression) is not None:
            llf -= process.compute_likelihood_gain(
                fit.nobs, None if fit.scale_estimated else fit.scale
            )
        scale = 1.0 if fit.family.has_unit_scale else fit.scale
        return llf - (null_deviance - fit.deviance) / (2 * scale)

    def compute_criterion(self, cost: float) -> float:
        """Return an information criterion that charges `cost` per degree of freedom."""
        return cost * (self._fit.edf + self.goodness.extra_df) - 2 * self.goodness.predictive_llf
