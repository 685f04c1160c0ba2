"""Tests that a parametric term is zero."""

from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.inference.small_sample import (
    build_parametric_contrasts,
    list_joint_components,
    whiten_contrasts,
)
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.reference import compute_f_pvalue
from splinenet.terms import Component


class JointReference(NamedTuple):
    """A hypothesis's entries in a `ReferenceTable`, with NaN for a `variance_factor` of zero."""

    variance_factor: float
    df: float
    matrix_df: float
    uses_model: bool = False


def get_term_reference(posterior: Posterior, component: Component) -> JointReference:
    """Return the reference of a parametric component under the posterior's sandwich."""
    sandwich, index = posterior.sandwich, component.columns.start
    assert sandwich is not None
    if sandwich.reference is None:
        factor = sandwich.small_sample_correction if component.size > 1 else 1.0
        return JointReference(factor, component.size * sandwich.df, sandwich.df)
    if component.size > 1:
        index = posterior.design.parametric_count + list_joint_components(posterior).index(
            component
        )
    factor, df, matrix_df, shrinkage = (float(values[index]) for values in sandwich.reference)
    return JointReference(factor or np.nan, df, matrix_df, factor > 0 and shrinkage == 1)


def compute_trace_ratio(
    scores: Floats, covariance: Floats, reference: JointReference
) -> tuple[float, float, float]:
    """Return F and its degrees of freedom, for `scores` whose model covariance is spherical.

    A noisy sandwich `covariance` cannot be inverted, so only its trace is used, with
    Satterthwaite's degrees of freedom. In one dimension this is the t test.
    """
    (factor, df, matrix_df, _), rank = reference, len(scores)
    if not factor * (trace := float(covariance.trace())) > 0:
        return np.nan, np.nan, np.nan
    # The sum of the squared entries, less what the sandwich's own noise adds to it.
    concentration = np.sum((covariance / trace) ** 2) * (1 + 2 / df) - (1 + 1 / rank) / matrix_df
    numerator_df = 1 / float(np.clip(concentration, 1 / rank, 1))
    df = max(df * numerator_df / rank, min(df, matrix_df)) if rank > 1 else df
    return float(scores @ scores) / (factor * trace), numerator_df, df


def run_parametric_test(posterior: Posterior, component: Component) -> tuple[float, float]:
    """Return the F statistic and the p-value, both NaN if the sandwich has no information."""
    contrasts = build_parametric_contrasts(posterior)[component.columns]
    contrasts = whiten_contrasts(posterior.hessian, contrasts)
    scores, rank = contrasts @ posterior.coef[: contrasts.shape[1]], len(contrasts)
    scores *= np.abs(scores) > posterior.score_rounding
    if posterior.sandwich is not None and rank:
        reference = get_term_reference(posterior, component)
        covariance = posterior.compute_leading_covariance(contrasts)
        if np.isnan(reference.variance_factor):
            return np.nan, np.nan
        # Under separation, rounding error can make the trace negative.
        if not reference.uses_model and covariance.trace() > 0:
            ratio, *dfs = compute_trace_ratio(scores, covariance, reference)
            return ratio, compute_f_pvalue(ratio, *dfs)
    ratio = float(scores @ scores) / max(rank, 1) / posterior.scale
    factor, df = posterior.adjust_joint(contrasts)
    return ratio / factor, compute_f_pvalue(ratio / factor, rank, df)
