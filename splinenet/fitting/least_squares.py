"""The least-squares objective: one pass over the rows, and another only if the first cancels."""

from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import Family
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.moments import Moments, compute_linear_moments
from splinenet.fitting.objective import Evaluation, FinalState, Objective
from splinenet.fitting.quadratic import Solution
from splinenet.linalg.chunks import RowForm

_CANCELLATION = 1e-5  # a residual sum of squares under this share of the total is summed again
_MAX_PASSES = 4
_SCORE_ROUNDING = (
    1e-11  # of the response's range; in a noise-free fit, it would look like an effect
)


class LeastSquaresObjective(Objective):
    """A weighted residual sum of squares, whose quadratic model is exact up to rounding."""

    def __init__(
        self,
        design: Design,
        cache: MomentCache,
        family: Family,
        method: str,
        scale: float | None,
    ) -> None:
        super().__init__(design, cache.get_source(design), family, method)
        self._cache, self._scale, self._pass_count = cache, scale, 0
        data_summary = cache.source.data_summary
        # Residuals cannot be known more precisely than the response is stored.
        precision = np.finfo(float).eps * max(map(abs, data_summary.response)) or 1e-100
        self._rounding = data_summary.weight * precision**2

    def evaluate_start(self) -> Evaluation:
        constant = self.compute_constant_coef()
        moments = self._cache.get_moments(self.design, constant)
        gram = self._identify_coordinates(moments)
        coef = self.reparameterization.restrict_rows(constant)
        if self.identification.aliased:
            moments = moments.shift_coef(self.reparameterization.expand_rows(coef) - constant)
        return self._make_evaluation(self.reparameterization, gram, moments, coef)

    def evaluate_at(
        self,
        coordinates: Reparameterization,
        coef: Floats,
        family: Family,
        sensitivity: RowForm | None,
    ) -> Evaluation:
        moments = compute_linear_moments(self.design, self.source, coordinates.expand_rows(coef))
        gram = coordinates.restrict_matrix(moments.gram)
        return self._make_evaluation(coordinates, gram, moments, coef)

    def _make_evaluation(
        self, coordinates: Reparameterization, gram: Any, moments: Moments, coef: Floats
    ) -> Evaluation:
        self._pass_count += 1
        floor = self._rounding + 1e-12 * moments.rss
        model = self._make_model(coordinates, gram, moments, coef, scale=self._scale, floor=floor)
        return Evaluation(model, self.family)

    def update_scale(self, evaluation: Evaluation, edf: float, solution: Solution) -> float | None:
        return self._scale

    def has_converged(
        self, evaluation: Evaluation, coef: Floats, gain: float, drift: float
    ) -> bool:
        rss = max(evaluation.model.compute_deviance(coef), self._rounding)
        return rss > _CANCELLATION * evaluation.model.deviance or self._pass_count >= _MAX_PASSES

    def finalize_fit(
        self, evaluation: Evaluation, solution: Solution, coef: Floats, edf: Floats
    ) -> FinalState:
        rss = max(evaluation.model.compute_deviance(coef), self._rounding)
        scale = self._scale or rss / max(self.source.data_summary.size - float(edf.sum()), 1e-8)
        if self.method == "ml" and any(term.is_random for term in self.design.terms):
            # Variances are multiples of the scale, so it too must maximize the likelihood.
            scale = (
                self._scale or float(rss + coef**2 @ solution.penalty) / evaluation.model.row_count
            )
        is_exact = rss < 1e6 * self._rounding
        summary = self.source.data_summary
        rounding = _SCORE_ROUNDING * float(np.ptp(summary.response)) * summary.weight**0.5
        return FinalState(edf, solution.hessian, rss, scale, not self._scale, rounding, is_exact)
