"""The objective for independent rows of any family."""

from dataclasses import replace
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import Family
from splinenet.fitting.dispersion import DispersionEstimator
from splinenet.fitting.objective import (
    Evaluation,
    FinalState,
    Objective,
    ParameterDerivatives,
    is_step_negligible,
)
from splinenet.fitting.passes import LikelihoodPass, PassSums
from splinenet.fitting.quadratic import Solution
from splinenet.formula import Batch
from splinenet.linalg.chunks import RowForm, pad_columns
from splinenet.linalg.factorization import Factorization
from splinenet.posterior.covariances import expand_inverse
from splinenet.splines.kernels import LANES

_NEAR_CONVERGENCE = 1e-3  # a squared step after which no test of the dispersion would change
_SEPARATED_SHARE = 0.05
_MAX_DEVIANCE_RATIO = 2.0  # of the first step to a warm start


class LikelihoodObjective(Objective):
    """A deviance whose quadratic model holds only near the coefficients of its pass.

    `tolerance` bounds the last step, in squared standard errors. `start_coef` is in the design's
    columns.
    """

    def __init__(
        self,
        design: Design,
        source: Source,
        family: Family,
        method: str,
        scale: float | None,
        tolerance: float,
        start_coef: Floats | None = None,
    ) -> None:
        super().__init__(design, source, family, method)
        self._tolerance, self._start_coef = tolerance, start_coef
        self._dispersion = DispersionEstimator(family, source.data_summary, scale)
        self._weight_floor = family.compute_weight_floor() if method != "gcv" else 0.0

    def _run_pass(self, family: Family, coef: Floats | None, **options: Any) -> PassSums:
        scale = self._dispersion.criterion_scale, self._dispersion.is_estimated
        return LikelihoodPass(self.design, family, coef, *scale, **options).run_on(self.source)

    def evaluate_start(self) -> Evaluation:
        moments, totals, _ = self._run_pass(self.family, self._start_coef, with_totals=True)
        if not np.isfinite(moments.rss + moments.gram.trace()):
            if self._start_coef is None:
                raise self.family.make_range_error()
            self._start_coef = None
            return self.evaluate_start()
        gram, self._column_totals = self._identify_coordinates(moments), moments.totals
        if self._start_coef is not None:
            moments = moments.shift_coef(-self._start_coef)._replace(rss=moments.rss)
        model = self._make_model(
            self.reparameterization, gram, moments, np.zeros(len(gram)), scale=1.0
        )
        return Evaluation(model, self.family, statistics=totals)

    def discard_start(self, origin: Evaluation, trial: Evaluation) -> bool:
        # A pilot fit extrapolates into the tails, where one row's Newton step can be enormous.
        limit = _MAX_DEVIANCE_RATIO * (origin.model.deviance + origin.model.row_count)
        if origin.is_comparable or self._start_coef is None or trial.model.deviance < limit:
            return False
        self._start_coef = None
        return True

    def evaluate_at(
        self,
        coordinates: Reparameterization,
        coef: Floats,
        family: Family,
        sensitivity: RowForm | None,
    ) -> Evaluation:
        moments, totals, floor_gram = self._run_pass(
            family, coordinates.expand_rows(coef), sensitivity=sensitivity, floor=self._weight_floor
        )
        gradients, has_floor = totals.gradients[:, :-LANES], not isinstance(floor_gram, float)
        with np.errstate(all="ignore"):
            model = self._make_model(
                coordinates,
                coordinates.restrict_matrix(moments.gram),
                moments,
                coef,
                scale=self._dispersion.criterion_scale,
                floor_gram=coordinates.restrict_matrix(floor_gram) if has_floor else None,
                weight_gradient=sensitivity and coordinates.restrict_rows(gradients[0]),
            )
        derivatives = None
        if len(gradients) > 1:
            in_parameters = totals.parameter_gradient, totals.parameter_hessian
            derivatives = ParameterDerivatives(*in_parameters, gradients[1:])
        return Evaluation(model, family, True, totals.saturated_likelihood, derivatives, totals)

    def update_scale(self, evaluation: Evaluation, edf: float, solution: Solution) -> float:
        model, dispersion = evaluation.model, self._dispersion
        dispersion.update_pearson(evaluation.statistics.dispersion, edf)
        deviance, df = model.deviance, edf
        if self.method != "gcv":  # the terms of the restricted likelihood
            deviance += float(model.anchor**2 @ solution.penalty)
            df = model.integrated_count
        dispersion.update_criterion_scale(evaluation.statistics.dispersion, deviance, df)
        return dispersion.criterion_scale

    def has_converged(
        self, evaluation: Evaluation, coef: Floats, gain: float, drift: float
    ) -> bool:
        model, dispersion = evaluation.model, self._dispersion
        if not evaluation.is_comparable:
            return False
        step, gram = coef - model.anchor, model.gram
        # A huge step can cancel to nothing in the first sum, so its rounding error counts too.
        length = float(step @ (gram @ step) + 1e-15 * (step**2 @ np.abs(gram.diagonal())))
        length -= 1e-22 * float(coef @ (gram @ coef))
        # Far from the optimum, Pearson's dispersion is too large to be the unit.
        length /= min(
            dispersion.scale, dispersion.minimum + 1e3 * abs(model.deviance) / model.row_count
        )
        if length > max(self._tolerance, _NEAR_CONVERGENCE):
            return False
        if (
            dispersion.drop_if_insignificant(evaluation.statistics.dispersion)
            and model.penalized.any()
        ):
            return False
        tolerance = self._tolerance
        return is_step_negligible(length, gain, drift, tolerance)

    def finalize_fit(
        self, evaluation: Evaluation, solution: Solution, coef: Floats, edf: Floats
    ) -> FinalState:
        model, family, hessian = evaluation.model, evaluation.family, solution.hessian
        if family.uses_observed_information:
            coordinates = model.get_coordinates()
            moments = self._run_pass(family, coordinates.expand_rows(coef), expected=True).moments
            gram = coordinates.restrict_matrix(moments.gram)
            hessian = Solution(replace(model, gram=gram), solution.log_lambdas).hessian
            edf = edf + hessian.edf - solution.hessian.edf
        dispersion = self._dispersion
        dispersion.update_pearson(evaluation.statistics.dispersion, float(edf.sum()))
        dispersion.drop_if_insignificant(evaluation.statistics.dispersion)
        scale = dispersion.scale, dispersion.is_estimated
        return FinalState(edf, hessian, max(model.compute_deviance(coef), 0.0), *scale)

    def detect_separation(self, evaluation: Evaluation, hessian: Factorization) -> bool:
        """Whether some estimates diverge, and are held only by the mean bounds or by a penalty.

        A combination of coefficients diverges when the only rows that inform it have means on the
        boundary. The leverages of those rows then sum to 1. With a penalty, the same holds for a
        basis function that covers no other row, which is reported if the rows are many.
        """
        if not (boundary_count := evaluation.statistics.boundary_count):
            return False
        design, family, model = self.design, evaluation.family, evaluation.model
        coef = pad_columns(model.get_coordinates().expand_rows(model.anchor))
        inverse = expand_inverse(model.get_coordinates(), hessian)

        def sum_boundary_rows(batch: Batch) -> Floats:
            """Return the column totals, and then the total leverage."""
            totals = np.zeros(design.size + LANES)
            for part, rows in design.iter_chunks(batch):
                offset = 0.0 if part.offset is None else part.offset
                state = family.evaluate_rows(part, rows.multiply_vector(coef) + offset)
                if (marks := family.mark_boundary(state.mean)).any():
                    rows.add_transposed(marks.astype(float), totals)
                    weights = family.compute_curvature(state)
                    totals[-1] += (weights * marks) @ inverse.compute_row_variances(rows)
            return totals

        totals = self.source.reduce(sum_boundary_rows)
        covered = np.isclose(totals[:-LANES], self._column_totals, 1e-9, 0) & (totals[:-LANES] != 0)
        is_widespread = boundary_count > _SEPARATED_SHARE * self.source.data_summary.size
        return bool(totals[-1] > 0.5 or (is_widespread and covered.any()))
