"""The residual checks and the measures of fit of a `DistributionalFamily`."""

from dataclasses import replace
from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.mapped import MappedSource
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.design.design import Design
from splinenet.diagnostics import checks
from splinenet.diagnostics.goodness import GoodnessOfFit
from splinenet.diagnostics.residuals import VarianceCheck, compute_residuals
from splinenet.families import DistributionalFamily, Family, resolve_family
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.fitting.states import compute_predictors, predict_predictors
from splinenet.formula import Batch
from splinenet.prediction.distribution import compute_quantile_residuals
from splinenet.terms.parametric import INTERCEPT


def _linearize_rows(
    design: Design, coef: Floats, family: Family, index: int, batch: Batch
) -> Batch:
    """Return the working response and weights of one linear predictor."""
    state = family.evaluate_predictor(batch, compute_predictors(design, coef, batch), index)
    weights = np.maximum(state.information, 1e-300)
    offset = None if index else batch.offset
    return replace(
        batch, response=state.linear + state.score / weights, weights=weights, offset=offset
    )


def _view_predictor(fit: Fit, source: Source, index: int) -> tuple[Fit, Source]:
    """Return the least-squares problem of one linear predictor, with the others held fixed."""
    summary = fit.data_summary._replace(response=(0.0, 1.0), weight=fit.nobs)
    view = replace(
        fit,
        data_summary=summary,
        family=resolve_family("gaussian"),
        posterior=replace(fit.posterior, design=fit.design.predictors[index]),
        deviance=fit.df_resid,
    )
    transform = partial(_linearize_rows, fit.design, fit.posterior.design_coef, fit.family, index)
    return view, MappedSource(source, transform, summary)


def run_distributional_checks(fit: Fit, source: Source) -> checks.ResidualChecks:
    """Check each basis on its own predictor's scores, and the spread on quantile residuals."""
    view, rows = _view_predictor(fit, source, 0)
    found, family = checks.run_checks(view, rows), fit.family
    for index in range(1, len(fit.design.predictors)):
        other, other_rows = _view_predictor(fit, source, index)
        if smooths := [term for term in other.design.active_terms if term.bases]:
            residuals = compute_residuals(other, sample := other_rows.draw_sample(SAMPLE_SIZE))
            for each in (component for term in smooths for component in term.components):
                found.basis_pvalues[each.label] = checks.check_basis(each, sample, residuals)
    variances = dict.fromkeys(found.variances, VarianceCheck())
    if family.has_likelihood and family.response_format == "number":
        sample = source.draw_sample(SAMPLE_SIZE)
        normals = compute_quantile_residuals(fit, sample, predict_predictors(fit, sample))
        residuals = compute_residuals(view, rows.draw_sample(SAMPLE_SIZE))
        residuals = residuals._replace(pearson=normals, deviances=normals**2)
        covariates = checks.collect_covariates(fit, sample)
        variances = checks.check_variances(view, sample, residuals, covariates)
    # Scores are not normal, so their outliers are no evidence of a data error.
    return found._replace(variances=variances, influential_rows=None)


def compute_distributional_goodness(fit: Fit, source: Source) -> GoodnessOfFit:
    """Return the likelihood, and the deviance of the model in which each parameter is constant."""
    design, family, coef = fit.design, fit.family, fit.posterior.design_coef
    assert isinstance(family, DistributionalFamily)

    def sum_batch(batch: Batch) -> float:
        linear = family.complete_linear(compute_predictors(design, coef, batch))
        return float(family.make_likelihood(batch, linear).compute_log_density().sum())

    count, llf = (
        len(design.predictors),
        source.reduce(sum_batch) if family.has_likelihood else np.nan,
    )
    terms = tuple(replace(INTERCEPT, start=index, predictor=index) for index in range(count))
    null = fit_design(
        fit.encoding, Design(terms, (), np.eye(count)[0], predictor=0), source, family, "ls"
    )
    return GoodnessOfFit(llf, null.deviance, llf, float(len(family.free_parameters)))
