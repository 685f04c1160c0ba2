"""Partial residuals: a curve's value at each row, plus the row's working residual."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.diagnostics.histograms import Span
from splinenet.fitting.fit import Fit
from splinenet.fitting.states import evaluate_predictors
from splinenet.formula import Batch
from splinenet.splines.basis import wrap_periodic


@dataclass(frozen=True, eq=False)
class WorkingResiduals:
    """A sample of rows, and their residuals on the scale of each linear predictor."""

    fit: Fit
    batch: Batch
    values: list[Floats]

    @classmethod
    def from_sample(cls, fit: Fit, batch: Batch) -> WorkingResiduals:
        states = evaluate_predictors(fit.design, fit.posterior.design_coef, fit.family, batch)
        return cls(fit, batch, [each.score / each.information for each in states])

    def add_curve(
        self, predictor: int, span: Span, levels: Mapping[str, Any], x: Floats, curve: Floats
    ) -> tuple[Floats, Floats]:
        """Return the positions and the partial residuals of the rows that have these levels."""
        batch, is_own = self.batch, np.ones(self.batch.size, bool)
        for key, level in levels.items():
            if key in batch.codes:
                is_own &= batch.codes[key] == self.fit.encoding.levels[key].index(level)
            else:
                is_own &= batch.numeric[key] == level
        positions = batch.numeric[span.key][is_own]
        if span.periodic:
            positions = wrap_periodic(positions, span.low, span.high - span.low)
        return positions, np.interp(positions, x, curve) + self.values[predictor][is_own]
