"""Draws of predictions from the posterior, and of new responses."""

from numbers import Integral
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.errors import OptionError
from splinenet.fitting.fit import Fit
from splinenet.formula import EncodedRows
from splinenet.postestimation.responses import Response
from splinenet.postestimation.rows import Evaluator
from splinenet.prediction.distribution import require_distribution
from splinenet.prediction.new_levels import compute_new_level_variances
from splinenet.threads import limit_blas_threads

_BLOCK_ENTRIES = 4_000_000


def _draw_responses(fit: Fit, linear: Floats, weights: Floats, rng: np.random.Generator) -> Any:
    """Return a number, or the code of a level, for each column of `linear`."""
    levels, known = rng.random(len(weights)).clip(1e-15), ~np.isnan(weights)
    if fit.family.response_format != "number":
        return (fit.family.compute_expectation(linear).cumsum(axis=0)[:-1] < levels).sum(axis=0)
    values = np.full(len(weights), np.nan)
    with np.errstate(all="ignore"):
        distribution = fit.family.make_predictive(linear[:, known], fit.scale, weights[known])
        values[known] = distribution.ppf(levels[known])
    return values


def sample_predictions(fit: Fit, encoded: EncodedRows, size: Any, which: str, seed: Any) -> Floats:
    """Return an array by draw and row, and then by output if there are several."""
    if not isinstance(size, Integral) or isinstance(size, bool) or size < 1:
        raise OptionError(f"size must be a positive whole number, got {size!r}.")
    batch, rng, is_response = encoded.batch, np.random.default_rng(seed), which == "response"
    response = Response(fit, "mean" if is_response else which)
    if is_response:
        require_distribution(fit.family, is_ordered=False)
    labels = None if is_response else response.labels
    draws = np.full((int(size), len(encoded.full_index), len(labels or [None])), np.nan)
    matrices, kept = Evaluator(fit).build_matrices(batch), encoded.kept
    variances = compute_new_level_variances(fit.posterior, batch) if is_response else None
    weights = np.ones(batch.size) if batch.weights is None else batch.weights
    step = max(1, _BLOCK_ENTRIES // fit.design.size)
    for start in range(0, len(draws) if batch.size else 0, step):
        with limit_blas_threads(fit.design.dense_size):
            params = fit.posterior.draw_params(min(step, len(draws) - start), rng).T
        row_step = max(1, _BLOCK_ENTRIES // batch.size)
        for first in range(0, len(params), row_step):
            linear = np.array([(m @ params[first : first + row_step].T).T for m in matrices])
            linear[0] += 0.0 if batch.offset is None else batch.offset
            if variances is not None:
                linear[0] += np.sqrt(variances) * rng.standard_normal(linear.shape[1:])
            count, flat = linear.shape[1], linear.reshape(len(linear), -1)
            if is_response:
                values = _draw_responses(fit, flat, np.tile(weights, count), rng)[None]
            else:
                values = response.compute_values(flat)
            block = draws[start + first : start + first + count]
            block[:, slice(None) if kept is None else kept] = values.T.reshape(
                count, batch.size, -1
            )
    return draws if labels else draws[..., 0]
