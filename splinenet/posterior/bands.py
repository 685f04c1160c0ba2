"""Pointwise and simultaneous bands around a function that is linear in the coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.data.source import split_rows
from splinenet.errors import require_flags
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.posterior.posterior import Posterior, compute_symmetric_root
from splinenet.posterior.reference import compute_critical_value
from splinenet.threads import map_threads

_DRAWS_PER_BLOCK = 1_000
_TAIL_DRAW_COUNT = 200  # the expected number of draws beyond the critical value
_MIN_SIMULATED_ALPHA = 0.002


@dataclass(frozen=True)
class BandOptions:
    """The options that `effect`, `difference` and `plot` share."""

    derivative: Any = 0
    simultaneous: bool = False
    alpha: float = 0.05

    def __post_init__(self) -> None:
        require_flags(simultaneous=self.simultaneous)


class Curve:
    """The function ``evaluate(batch) @ contrasts @ params``, with the corrected covariance."""

    def __init__(
        self, posterior: Posterior, evaluate: Callable[[Batch], DesignChunk], contrasts: Any
    ) -> None:
        self._posterior, self._evaluate = posterior, evaluate
        self._coef, self._covariance = posterior.compute_moments(contrasts, corrected=True)

    def compute_values(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return the values and their standard errors."""
        coef, covariance = pad_columns(self._coef), pad_columns(self._covariance)

        def evaluate_rows(rows: slice) -> Floats:
            chunk = self._evaluate(batch.take(rows))
            return np.array(
                [chunk.multiply_vector(coef), np.sqrt(chunk.compute_quadratic(covariance).clip(0))]
            )

        slices = split_rows(batch.size) if batch.size else []
        values, errors = np.hstack([np.empty((2, 0)), *map_threads(evaluate_rows, slices)])
        return values, errors

    def compute_critical_value(self, alpha: float, batches: Sequence[Batch] = ()) -> float:
        """Return the multiple of the standard error: pointwise, or for all `batches` at once."""
        if not batches:
            return compute_critical_value(self._posterior.df, alpha)
        basis = np.vstack([self._evaluate(batch).to_dense(len(self._coef)) for batch in batches])
        return simulate_critical_value(self._posterior, alpha, basis, self._covariance)


def simulate_critical_value(
    posterior: Posterior, alpha: float, basis: Floats, covariance: Floats
) -> float:
    """Return a quantile of the largest standardized error of ``basis @ coefficients``.

    The coefficients have this `covariance`, and their draws have a fixed seed.
    """
    df = posterior.df
    pointwise = compute_critical_value(df, alpha)
    root = compute_symmetric_root(covariance)
    errors = np.sqrt(np.vecdot(basis @ covariance, basis).clip(0))
    if not (varying := errors > 1e-9 * errors.max()).any():
        return pointwise
    loadings = (basis[varying] @ root / errors[varying, None]).astype(np.float32)
    if alpha < _MIN_SIMULATED_ALPHA:
        return compute_critical_value(df, alpha / varying.sum())
    rng, maxima = np.random.default_rng(0), []
    for _ in range(int(np.ceil(_TAIL_DRAW_COUNT / min(alpha, 0.05) / _DRAWS_PER_BLOCK))):
        draws = loadings @ rng.standard_normal((len(root), _DRAWS_PER_BLOCK), np.float32)
        maxima.append(np.abs(draws, out=draws).max(axis=0))
    statistics = np.concatenate(maxima)
    if posterior.sandwich is None and df < np.inf:  # the errors are multivariate t
        statistics = statistics / np.sqrt(rng.chisquare(df, len(statistics)) / df)
        return max(float(np.quantile(statistics, 1 - alpha)), pointwise)
    level = float(np.quantile(statistics, 1 - alpha))
    return max(compute_critical_value(df, 2 * special.ndtr(-level)), pointwise)
