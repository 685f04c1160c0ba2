"""Turn rows with autoregressive errors into a least-squares problem with independent ones.

Any family is first replaced by its working response and weights. Every pass that assumes
independent rows is then valid on the result.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.mapped import MappedSource
from splinenet.data.series import compute_gaps, count_steps, sort_series
from splinenet.data.source import Source, TableSource
from splinenet.design.design import Design
from splinenet.design.whitened import WhitenedDesign
from splinenet.families import Family, resolve_family
from splinenet.fitting.autoregression import Autoregression, compute_filter
from splinenet.fitting.fit import Fit
from splinenet.fitting.states import stack_fit
from splinenet.formula import Batch


@np.errstate(all="ignore")  # a mean out of range shows as a summary that is not finite
def _linearize_rows(design: Design, coef: Floats, family: Family, batch: Batch) -> Batch:
    linear = design.multiply_vector(batch, coef)
    state = family.evaluate_rows(batch, linear if batch.offset is None else linear + batch.offset)
    weights = np.maximum(state.information, 1e-300)
    lags = tuple(_linearize_rows(design, coef, family, lagged) for lagged in batch.lags)
    response = linear + state.score / weights
    return replace(batch, response=response, weights=weights, offset=None, lags=lags)


def linearize_source(
    source: Source, design: Design, coef: Floats, family: Family
) -> tuple[Source, Family]:
    """Return the working rows at the design's coefficients `coef`, and their Gaussian family."""
    if family.is_least_squares:
        return source, family
    working = MappedSource(source, partial(_linearize_rows, design, coef, family))
    return working, resolve_family("gaussian").adapt_to_data(working, None)


def filter_rows(batch: Batch, multipliers: Sequence[Floats | float]) -> Batch:
    """Return the combination of each standardized row and its lags, for a `WhitenedDesign`."""
    scaled, response = [], np.zeros(batch.size)
    for rows, values in zip((batch, *batch.lags), multipliers, strict=True):
        assert rows.response is not None
        values = values if rows.weights is None else values * np.sqrt(rows.weights)
        response += values * (rows.response if rows.offset is None else rows.response - rows.offset)
        scaled.append(replace(rows, multipliers=np.broadcast_to(values, batch.size)))
    return replace(scaled[0], response=response, weights=None, offset=None, lags=tuple(scaled[1:]))


def compute_row_filter(process: Autoregression, batch: Batch) -> Floats:
    """Return `compute_filter` for the rows of a batch."""
    steps = count_steps(compute_gaps(process.spec, batch), process.step, process.is_grid)
    return compute_filter(process.params, steps)


def _whiten_rows(process: Autoregression, batch: Batch) -> Batch:
    return filter_rows(batch, list(compute_row_filter(process, batch)))


def whiten_source(source: Source, process: Autoregression) -> Source:
    """Return the whitened rows of a sorted source. They keep its data summary."""
    return MappedSource(source, partial(_whiten_rows, process), source.data_summary)


def whiten_fit(fit: Fit, sources: Sequence[TableSource]) -> tuple[Fit, Sequence[Source]]:
    """Return an equivalent fit to independent rows, and its version of each source."""
    if len(fit.design.predictors) > 1:
        return stack_fit(fit, sources)
    if (process := fit.autoregression) is None:
        return fit, sources
    posterior, whitened = fit.posterior, []
    coef = posterior.design_coef
    for source in sources:
        lagged = sort_series(fit.encoding, process.spec, source, process.lag_count)[0]
        working, family = linearize_source(lagged, fit.design, coef, fit.family)
        whitened.append(whiten_source(working, process))
    design = WhitenedDesign.from_design(fit.design, process.lag_count)
    equivalent = replace(
        fit,
        data_summary=working.data_summary,
        family=family,
        posterior=replace(posterior, design=design),
        deviance=process.whitened_deviance,
        autoregression=None,
    )
    return equivalent, whitened
