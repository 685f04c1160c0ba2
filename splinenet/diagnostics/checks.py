"""Run the residual checks: basis size, variance, dependence and influence."""

from typing import NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Ints
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.diagnostics.dependence import Dependence, PairSums, iter_dependence_checks
from splinenet.diagnostics.influence import InfluentialRows, find_influential_rows
from splinenet.diagnostics.residuals import (
    SIGNIFICANCE_LEVEL,
    Residuals,
    VarianceCheck,
    assign_bins,
    compute_residuals,
)
from splinenet.diagnostics.scan import scan_rows
from splinenet.diagnostics.variance import VarianceChecker
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.terms import Component

FITTED_MEAN = "the fitted mean"
MAX_CONCURVITY = 0.9

_MIN_ROW_COUNT = 10
_MAX_PARAMETRIC_COVARIATES = 20  # bounds the cost for a wide linear model


class ResidualChecks(NamedTuple):
    """The results of the checks. They hold no data values and no index labels.

    `basis_pvalues` has an entry for each smooth. `variances` has one for each smooth, parametric
    factor and parametric covariate, and for `FITTED_MEAN`.
    """

    basis_pvalues: dict[str, float]
    variances: dict[str, VarianceCheck]
    dependences: tuple[Dependence, ...] = ()
    influential_rows: InfluentialRows | None = None

    def is_too_small(self, label: str) -> bool:
        return self.basis_pvalues[label] < SIGNIFICANCE_LEVEL

    def list_underfitted(self, fit: Fit) -> list[Component]:
        """List the smooths whose basis is too small, unless that keeps out shared noise."""
        terms = (t for t in fit.design.smooths if not any(basis.is_reduced for basis in t.bases))
        return [each for term in terms for each in term.components if self.is_too_small(each.label)]


def _select_rows(component: Component, sample: Batch) -> tuple[slice | Ints, list[Floats]]:
    """Return the rows that a smooth's component covers, and its covariates there."""
    term, key = component.term, component.term.level_key
    rows = np.flatnonzero(sample.codes[key] == component.level) if key else slice(None)
    return rows, [b.wrap_values(sample.numeric[k][rows]) for k, b in zip(term.keys, term.bases)]


def check_basis(component: Component, sample: Batch, residuals: Residuals) -> float:
    """Return a conservative p-value for residuals that keep their sign within narrow bins."""
    term, (rows, covariates) = component.term, _select_rows(component, sample)
    if (row_count := len(covariates[0])) < _MIN_ROW_COUNT:
        return 1.0
    root = 1 / len(covariates)
    least, most = (2 * row_count**0.5) ** root, (row_count / 4) ** root
    counts = [int(min(max(2 * basis.interval_count, least), most)) for basis in term.bases]
    bins, weights = assign_bins(covariates, counts), np.sqrt(residuals.information[rows])
    if term.multiplier_key:
        weights = weights * sample.numeric[term.multiplier_key]
    scores = weights * residuals.pearson[rows]
    expected = np.maximum(np.bincount(bins, weights**2), np.bincount(bins, scores**2))
    used = expected > 0
    statistic = np.sum(np.bincount(bins, scores)[used] ** 2 / expected[used])
    return float(special.chdtrc(max(used.sum(), 1), statistic))


def collect_covariates(fit: Fit, sample: Batch) -> dict[str, Floats]:
    """Return the arguments of the smooths, and then the numeric variables of other terms."""
    covariates = {key: sample.numeric[key] for term in fit.design.smooths for key in term.keys}
    keys = dict.fromkeys(v.key for term in fit.design.terms for v in term.all_variables)
    others = [key for key in keys if key in sample.numeric and key not in covariates]
    return covariates | {key: sample.numeric[key] for key in others[:_MAX_PARAMETRIC_COVARIATES]}


def check_variances(
    fit: Fit, sample: Batch, residuals: Residuals, covariates: dict[str, Floats]
) -> dict[str, VarianceCheck]:
    checker, smooth_keys = VarianceChecker(fit.family, residuals), set[str]()
    checks = {FITTED_MEAN: checker.check_covariates([residuals.linear], slice(None))}
    for component in fit.design.components:
        if (term := component.term).bases:
            rows, values = _select_rows(component, sample)
            checks[component.label] = checker.check_covariates(values, rows)
            smooth_keys.update(term.keys)
        elif term.is_parametric and term.indicator_key:
            checks[component.label] = checker.check_bins(sample.codes[term.indicator_key] + 1)
    for key, x in covariates.items():
        if key not in smooth_keys:
            checks[key] = checker.check_covariates([x], slice(None))
    return {label: check.adjust_pvalue(len(checks)) for label, check in checks.items()}


def run_checks(fit: Fit, source: Source) -> ResidualChecks:
    """Check influence and row order on all training rows, and the rest on a sample of them."""
    sample = source.draw_sample(SAMPLE_SIZE)
    residuals, covariates = compute_residuals(fit, sample), collect_covariates(fit, sample)
    smooths = [component for term in fit.design.smooths for component in term.components]
    checks = ResidualChecks(
        {component.label: check_basis(component, sample, residuals) for component in smooths},
        check_variances(fit, sample, residuals, covariates),
    )
    row_sums, influential_rows = PairSums(0, 0, 0), None
    if not fit.is_noise_free:
        scan = scan_rows(fit, source)
        row_sums, influential_rows = scan.pair_sums, find_influential_rows(fit, scan.candidates)
    underfitted = {key for each in checks.list_underfitted(fit) for key in each.term.keys}
    found = list(iter_dependence_checks(fit, sample, residuals, covariates, underfitted, row_sums))
    adjusted = (each._replace(check=each.check.adjust_pvalue(len(found))) for each in found)
    return checks._replace(dependences=tuple(adjusted), influential_rows=influential_rows)
