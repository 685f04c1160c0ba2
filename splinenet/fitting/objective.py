"""The `Objective` interface: from rows and coefficients to a quadratic model of the deviance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization, make_reparameterization
from splinenet.errors import DataError
from splinenet.families import Family
from splinenet.fitting.aliasing import identify_coordinates
from splinenet.fitting.correlations import whiten_correlated
from splinenet.fitting.moments import Moments
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.linalg.chunks import RowForm
from splinenet.linalg.factorization import Factorization

_MAX_DRIFT = 0.01  # a coefficient that still diverges has a drift of 0.5
_MAX_GAIN = 1e-8  # above the rounding error of the differences in the family's parameters


def is_step_negligible(length: float, gain: float, drift: float, tolerance: float) -> bool:
    """Whether a likelihood fit has converged, given its last step's squared `length`."""
    return (
        length < tolerance
        and gain < max(tolerance, _MAX_GAIN)
        and drift < max(tolerance, _MAX_DRIFT)
    )


class ParameterDerivatives(NamedTuple):
    """Derivatives in the family's free parameters, at fixed coefficients.

    They are the criterion's gradient and Hessian, and one row of `score_gradients` per parameter,
    in the design's columns.
    """

    gradient: Floats
    hessian: Floats
    score_gradients: Floats


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of one pass over the rows.

    `is_comparable` says that ``model.deviance`` is the deviance at ``model.anchor``, so that a
    line search may use it. `statistics` is for the objective's own use. `absorbed_gradient` is
    a part of the weight gradient that was subtracted from ``model.score``, so that the coefficients
    minimize that part of the criterion too. It is in the design's columns.
    """

    model: QuadraticModel
    family: Family
    is_comparable: bool = False
    saturated_likelihood: float = 0.0
    parameter_derivatives: ParameterDerivatives | None = None
    statistics: Any = None
    absorbed_gradient: Floats | None = None


class FinalState(NamedTuple):
    """What an objective reports at the optimum. `hessian` has the expected information."""

    edf: Floats
    hessian: Factorization
    deviance: float
    scale: float
    scale_estimated: bool
    score_rounding: float = 0.0
    is_exact: bool = False  # no residual is left, so any smoothing parameters are optimal


class Objective(ABC):
    """A model's deviance on some rows. Call `evaluate_start` first; it sets `identification`.

    Attributes
    ----------
    start_radius
        The first trust region, in log smoothing parameters.
    negligible_gain
        After many iterations, a smaller gain in the criterion ends the search.
    stalled_gain
        When no step lowers the criterion, the point is a minimum if the model promised less.
    """

    start_radius, negligible_gain, stalled_gain = np.inf, 1e-4, 0.01

    def __init__(self, design: Design, source: Source, family: Family, method: str) -> None:
        self.design, self.source, self.family, self.method = design, source, family, method

    @abstractmethod
    def evaluate_start(self) -> Evaluation:
        """Make the first pass."""

    @abstractmethod
    def evaluate_at(
        self,
        coordinates: Reparameterization,
        coef: Floats,
        family: Family,
        sensitivity: RowForm | None,
    ) -> Evaluation:
        """Make a pass. `sensitivity` is from the criterion's `make_weight_sensitivity`."""

    @abstractmethod
    def update_scale(self, evaluation: Evaluation, edf: float, solution: Solution) -> float | None:
        """Return the dispersion for the next step, or None to profile it out of the criterion."""

    @abstractmethod
    def has_converged(
        self, evaluation: Evaluation, coef: Floats, gain: float, drift: float
    ) -> bool:
        """Whether the model is accurate at `coef`.

        `gain` is what the step in the family's parameters changes in the criterion, and `drift`
        what the step in the coefficients changes in it through the working weights.
        """

    @abstractmethod
    def finalize_fit(
        self, evaluation: Evaluation, solution: Solution, coef: Floats, edf: Floats
    ) -> FinalState: ...

    def discard_start(self, origin: Evaluation, trial: Evaluation) -> bool:
        """Forget the starting coefficients if the first step from them diverged, and say so."""
        return False

    def detect_separation(self, evaluation: Evaluation, hessian: Factorization) -> bool:
        """Whether some estimates diverge."""
        return False

    def _identify_coordinates(self, moments: Moments) -> Any:
        """Choose the solver's first coordinates, and return their Gram matrix."""
        data_summary, penalized = self.source.data_summary, self.method != "ls"
        coordinates = make_reparameterization(self.design, moments.totals, penalized=penalized)
        coordinates = whiten_correlated(coordinates, moments.gram)
        self.identification, gram = identify_coordinates(
            self.design, coordinates, moments.gram, penalized, data_summary.size
        )
        self.reparameterization = self.identification.reparameterization
        if not self.reparameterization.size:
            raise DataError("Every column of the model is zero; add an intercept or another term.")
        free_count = int(self.reparameterization.unpenalized.sum())
        # A count or a level needs no residual for a scale, and each class has its own response.
        family, size = self.family, data_summary.size
        size *= len(self.design.predictors) if family.response_format == "classes" else 1
        if free_count >= size + (family.has_unit_scale or family.has_frequency_weights):
            raise DataError(
                f"The data have too few complete rows for a model with {free_count} unpenalized "
                "coefficients; use fewer terms, a smaller k, or more data."
            )
        return gram

    def _make_model(
        self,
        coordinates: Reparameterization,
        gram: Any,
        moments: Moments,
        coef: Floats,
        **rest: Any,
    ) -> QuadraticModel:
        return QuadraticModel(
            gram,
            coordinates.restrict_rows(moments.score),
            moments.rss,
            coef,
            coordinates.penalties,
            self.source.data_summary.size,
            coordinates=coordinates,
            is_restricted=self.method != "ml",
            **rest,
        )

    def compute_constant_coef(self) -> Floats:
        """Return the design's coefficients for a constant mean, or zeros if it has no constant."""
        data_summary, coef = self.source.data_summary, np.zeros(self.design.size)
        if (constant := self.design.constant) is not None:
            level = self.family.guess_linear(np.array(self.family.response_mean))
            coef[: len(constant)] = constant * (
                level - data_summary.weighted_offset / data_summary.weight
            )
        return coef
