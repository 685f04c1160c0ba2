"""Bands for a term whose coefficients are too many for a covariance matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.reference import compute_critical_value
from splinenet.terms import Term


@dataclass(frozen=True, eq=False)
class LevelCurve:
    """Like `Curve`, for the columns that `evaluate` gives of `term`, plus ``constant @ params``."""

    posterior: Posterior
    term: Term
    evaluate: Callable[[Batch], DesignChunk]
    constant: Floats | None = None

    def compute_values(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return the values and their standard errors."""
        if not batch.size:
            return np.empty(0), np.empty(0)
        posterior, chunk = self.posterior, self.evaluate(batch)
        chunk = replace(chunk, starts=chunk.starts + np.int32(self.term.start))
        covariance = posterior.corrected_covariance
        values, variances = posterior.compute_linear(chunk), covariance.compute_row_variances(chunk)
        if self.constant is not None:
            contrast = posterior.design.orthogonalize_contrasts(self.constant[None])[0]
            products = covariance.multiply_vector(contrast)
            values += self.constant @ posterior.params
            variances += 2 * chunk.multiply_vector(pad_columns(products)) + contrast @ products
        return values, np.sqrt(variances.clip(0))

    def compute_critical_value(self, alpha: float, batches: Sequence[Batch] = ()) -> float:
        """Return the multiple of the standard error: pointwise, or Sidak's bound for `batches`."""
        df, count = self.posterior.df, sum(batch.size for batch in batches)
        pointwise = compute_critical_value(df, alpha)
        return (
            compute_critical_value(df, -np.expm1(np.log1p(-alpha) / count)) if count else pointwise
        )
