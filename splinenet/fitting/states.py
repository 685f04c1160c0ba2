"""Evaluate a fit's linear predictors on some rows, and turn them into a least-squares problem."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.mapped import MappedSource
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.design.stacked import StackedDesign, get_multiplier_key
from splinenet.families import DistributionalFamily, Family, RowState, resolve_family
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch


def compute_predictors(design: Design, coef: Floats, batch: Batch) -> Floats:
    """Return a row for each linear predictor. The offset belongs to the first."""
    linear = np.array([each.multiply_vector(batch, coef) for each in design.predictors])
    if batch.offset is not None:
        linear[0] += batch.offset
    return linear


def predict_predictors(fit: Fit, batch: Batch) -> Floats:
    return compute_predictors(fit.design, fit.posterior.design_coef, batch)


def evaluate_predictors(
    design: Design, coef: Floats, family: Family, batch: Batch
) -> list[RowState]:
    """Return the rows' state in each linear predictor, with the others held fixed."""
    linear = compute_predictors(design, coef, batch)
    return [family.evaluate_predictor(batch, linear, index) for index in range(len(linear))]


def _stack_rows(design: Design, coef: Floats, family: DistributionalFamily, batch: Batch) -> Batch:
    """Replace each row by one for every column of a root of its information matrix."""
    linear = compute_predictors(design, coef, batch)
    rows, count = family.make_likelihood(batch, family.complete_linear(linear)), len(linear)
    ridges = np.array(
        [family.get_ridge(k, rows.weights) + np.zeros(batch.size) for k in range(count)]
    )
    information = np.zeros((batch.size, count, count))
    for j, k in combinations_with_replacement(range(count), 2):
        if (entry := rows.compute_information(j, k)) is not None:
            information[:, k, j] = entry if j < k else entry * (1 + 1e-10) + ridges[k] + 1e-300
    roots = np.linalg.cholesky(information)
    scores = np.array([rows.compute_score(k) for k in range(count)]).T - (ridges * linear).T
    linear[0] -= 0.0 if batch.offset is None else batch.offset
    response = np.linalg.solve(roots, scores[..., None])[..., 0] + np.vecmat(linear.T, roots)
    stacked = batch.take(np.arange(batch.size).repeat(count))
    multipliers = {get_multiplier_key(k): roots[:, k].ravel() for k in range(count)}
    return replace(
        stacked,
        numeric=stacked.numeric | multipliers,
        response=response.ravel(),
        weights=None,
        offset=None,
        first_row=batch.first_row * count,
    )


def stack_fit(fit: Fit, sources: Sequence[Source]) -> tuple[Fit, Sequence[Source]]:
    """Return a least-squares fit with the same score and Hessian, and its version of each source.

    Its rows are uncorrelated and have a variance of 1, so every test and sandwich applies to them.
    """
    assert isinstance(fit.family, DistributionalFamily)
    transform = partial(_stack_rows, fit.design, fit.posterior.design_coef, fit.family)
    size = fit.nobs * len(fit.design.predictors)
    summary = fit.data_summary._replace(size=size, weight=size, weighted_offset=0.0)
    equivalent = replace(
        fit,
        data_summary=summary,
        family=resolve_family("gaussian"),
        posterior=replace(fit.test_posterior, design=StackedDesign.from_design(fit.design)),
    )
    return equivalent, [MappedSource(source, transform, summary) for source in sources]
