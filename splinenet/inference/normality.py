"""Decide whether the scores of a test are normal enough for its model-based reference.

A direction's score has the excess kurtosis of the errors times the sum of its rows' squared
leverages. Heavy tails, rare events and small counts therefore matter only where few rows inform it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.posterior.profile import Profile

_MIN_Z_SCORE = 3.0  # high enough that Gaussian errors keep the exact tests
_MAX_SCORE_KURTOSIS = 0.05  # by Edgeworth's series, a rejection rate of 0.1% is then 0.12%


@dataclass(frozen=True, eq=False)
class NormalityCheck:
    """The check for one fit, from a `sample` of its rows."""

    fit: Fit
    sample: Batch

    @cached_property
    def kurtosis(self) -> float:
        """The excess kurtosis of the errors, or zero if it is not significantly positive."""
        fit, sample = self.fit, self.sample
        state = fit.family.evaluate_rows(sample, fit.predict_linear(sample))
        squares = state.score**2 / np.maximum(state.information, 1e-300) / fit.scale
        second, fourth = float(squares.sum()), float(squares @ squares)
        excess = sample.size * fourth / second**2 - 3 if second > 1e-100 else 0.0
        # Residuals are linear combinations of the errors, which attenuates their kurtosis.
        attenuation = max(fit.df_resid / fit.nobs, 0.5) ** 2
        return excess / attenuation if excess > _MIN_Z_SCORE * (24 / sample.size) ** 0.5 else 0.0

    def needs_score_test(self, profile: Profile, directions: Floats) -> bool:
        """Whether a model-based test along orthonormal `directions` would be invalid."""
        fit, count = self.fit, directions.shape[1]
        if not profile.compute_scores(directions).any():
            return False
        if fit.test_posterior.sandwich is not None:
            return True
        if not self.kurtosis:
            return False
        columns = profile.expand_directions(directions)
        matrix, share = pad_columns(columns @ columns.T), self.sample.size / fit.nobs

        def compute_leverage(batch: Batch, chunk: DesignChunk) -> Floats:
            return chunk.compute_quadratic(matrix) * fit.evaluate_rows(batch, chunk).information

        leverages = fit.design.map_chunks(self.sample, compute_leverage)
        # Information that the sample lacks belongs to a few rows outside it.
        if share < 1 and leverages.sum() / share < count - 0.5:
            return True
        return bool(self.kurtosis * (leverages @ leverages) / share > _MAX_SCORE_KURTOSIS * count)
