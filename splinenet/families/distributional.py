"""Families that are given by a log density, with a linear predictor for one or more parameters."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import DataSummary
from splinenet.errors import OptionError
from splinenet.families.base import Family, RowState
from splinenet.families.distributions import Distribution
from splinenet.families.links import Link
from splinenet.formula import Batch

LOG, LOGIT, IDENTITY = Link("Log"), Link("Logit"), Link("Identity")
# The prior precision, per row, of a linear predictor whose maximum likelihood may be at infinity.
RIDGE = 1e-9


class Parameter(NamedTuple):
    """A parameter of a distribution, on its link's scale.

    As a constant it stays within `bounds`. Unless it is the first, it is also penalized beyond
    `radius` from its start, since ties can make the likelihood unbounded.
    """

    name: str
    link: Link
    bounds: tuple[float, float] = (-700.0, 700.0)
    ridge: float = 0.0
    radius: float = 16.0


class RowLikelihood(ABC):
    """Some rows' log-likelihood and its derivatives, each computed when it is first needed.

    `linear` has each parameter on its link's scale, as a number or as an array by row. The indices
    of the methods refer to it.
    """

    def __init__(self, family: Any, y: Floats, linear: Sequence[Any], weights: Any) -> None:
        self.family, self.y, self.linear, self.weights = family, y, linear, weights

    def shift_parameter(self, index: int, step: Any) -> Self:
        linear = [each + step if k == index else each for k, each in enumerate(self.linear)]
        return type(self)(self.family, self.y, linear, self.weights)

    @abstractmethod
    def compute_log_density(self) -> Floats: ...

    @abstractmethod
    def compute_score(self, index: int) -> Floats:
        """Return the first derivative."""

    @abstractmethod
    def compute_information(self, first: int, second: int) -> Any:
        """Return the expected negative second derivative, or None if the two are orthogonal.

        Both parameters can have a linear predictor, and `first` <= `second`.
        """


@dataclass(frozen=True)
class DistributionalFamily(Family):
    """A family whose first `predictor_count` parameters have a linear predictor each.

    Its deviance is -2 times the log-likelihood, and the solver's scale is 1. An argument `linear`
    has a row for each linear predictor; with one predictor it may be a vector.

    Attributes
    ----------
    values
        The other parameters, on their links' scales. They are estimated unless `is_fixed`.
    formula_count
        The number of leading parameters that may have a formula.
    has_confounded_constants
        Whether the estimates of `values` are correlated with those of the coefficients.
    has_exact_information
        Whether a row's observed information is `compute_information`.
    """

    predictor_count: int = 1
    values: tuple[float, ...] = ()
    is_fixed: bool = False

    is_distributional = True
    likelihood: ClassVar[type[RowLikelihood]]
    further_parameters: ClassVar[tuple[Parameter, ...]] = ()
    formula_count: ClassVar[int] = 2
    has_confounded_constants: ClassVar[bool] = False
    has_exact_information: ClassVar[bool] = False

    @abstractmethod
    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        """Return a start for each further parameter, given a rough fit of the first."""

    @abstractmethod
    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        """Return the distribution of new responses, given each parameter on its own scale."""

    def _refuse_moments(self, *_: Any) -> NoReturn:
        raise OptionError(f"This operation needs a variance function, and {self} has none.")

    compute_variance = compute_unit_deviance = make_distribution = _refuse_moments  # type: ignore[assignment]

    # Parameters

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", self.link), *self.further_parameters

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters[: self.predictor_count])

    @property
    def formula_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters[1 : self.formula_count])

    @property
    def scale_predictor(self) -> int | None:
        return 1 if "scale" in self.formula_names and self.predictor_count > 1 else None

    def add_formulas(self, names: Collection[str]) -> Self:
        count = max((2 + self.formula_names.index(name) for name in names), default=1)
        return replace(self, predictor_count=max(count, self.predictor_count))

    def get_link(self, predictor: int) -> Link:
        return self.parameters[predictor].link

    @property
    def estimates(self) -> dict[str, float]:
        """The parameters that have no linear predictor, by name."""
        pairs = zip(self.parameters[self.predictor_count :], self.values)
        return {each.name: float(each.link.compute_mean(np.array(x))) for each, x in pairs}

    def _get_estimate(self, name: str) -> float:
        if name not in self.estimates:
            raise AttributeError(f"{name} is not a constant of this fit; see predict(which=).")
        return self.estimates[name]

    @property
    def summary_rows(self) -> list[tuple[str, float, bool]]:
        items = self.estimates.items()
        return [(name.replace("_", " ").title(), x, self.is_fixed) for name, x in items]

    def get_scale(self, scale: float) -> float:
        return np.nan if self.scale_predictor else self.estimates.get("scale", 1.0)

    @property
    def estimates_scale(self) -> bool:
        return False

    @property
    def free_parameters(self) -> Floats:
        return np.array(() if self.is_fixed else self.values)

    @property
    def parameter_bounds(self) -> Any:
        return np.reshape([p.bounds for p in self.parameters[self.predictor_count :]], (-1, 2)).T

    def replace_parameters(self, values: Floats | None) -> Self:
        if values is None:
            return replace(self, is_fixed=True)
        return self if self.is_fixed else replace(self, values=tuple(values.tolist()))

    def is_comparable(self, other: Family) -> bool:
        if not isinstance(other, type(self)) or (self.name, self.is_fixed) != (
            other.name,
            other.is_fixed,
        ):
            return False
        return self.predictor_names == other.predictor_names and (
            not self.is_fixed or self.values == other.values
        )

    # Likelihood

    def complete_linear(self, linear: Floats) -> list[Any]:
        """Return every parameter on its link's scale."""
        return [*np.atleast_2d(linear), *self.values]

    def make_likelihood(self, batch: Batch, linear: Sequence[Any]) -> RowLikelihood:
        assert batch.response is not None
        return self.likelihood(self, batch.response, linear, self.get_weights(batch))

    def regularize_shape(self) -> Self:
        """Return the family whose likelihood a fit with penalized terms maximizes."""
        return self

    def get_ridge(self, index: int, weights: Any) -> Any:
        """Return each row's prior precision of a linear predictor."""
        return self.parameters[index].ridge * (weights if self.has_frequency_weights else 1.0)

    def evaluate_predictor(self, batch: Batch, linear: Floats, index: int) -> RowState:
        rows = self.make_likelihood(batch, self.complete_linear(linear))
        own, ridge = rows.linear[index], self.get_ridge(index, rows.weights)
        score = rows.compute_score(index) - ridge * own
        information = rows.compute_information(index, index) + ridge + np.zeros(batch.size)
        return RowState(rows.y, own, own, 1.0, rows.weights, score, information)

    def evaluate_rows(self, batch: Batch, linear: Floats) -> RowState:
        return self.evaluate_predictor(batch, linear, 0)

    def _restore_likelihood(self, state: RowState, shift: Any = 0.0) -> RowLikelihood:
        linear = self.complete_linear(state.linear + shift)
        return self.likelihood(self, state.response, linear, state.weights)

    def compute_deviance(self, state: RowState) -> float:
        return -2 * float(self._restore_likelihood(state).compute_log_density().sum())

    def compute_observed_information(self, state: RowState) -> Floats:
        step = 1e-4 / np.sqrt(state.information) if self.is_location else 1e-4
        below, above = (self._restore_likelihood(state, s).compute_score(0) for s in (-step, step))
        return (below - above) / (2 * step) + self.get_ridge(0, state.weights)

    def compute_curvature(self, state: RowState) -> Floats:
        return state.information

    def compute_rsquared(
        self, deviance: float, null_deviance: float, summary: DataSummary
    ) -> float:
        """Return Cox and Snell's R-squared, unless a perfect fit has a deviance of zero."""
        if self.response_format != "number" or not self.has_likelihood:
            return super().compute_rsquared(deviance, null_deviance, summary)
        count = summary.weight if self.has_frequency_weights else summary.size
        return max(-float(np.expm1((deviance - null_deviance) / count)), 0.0)

    # Predictive distribution

    def compute_parameters(self, linear: Floats, scale: float) -> dict[str, Floats]:
        shape = np.shape(linear)[-1:]
        return {
            each.name: np.broadcast_to(each.link.compute_mean(np.asarray(x)), shape)
            for each, x in zip(self.parameters, self.complete_linear(linear), strict=True)
        }

    def compute_expectation(self, linear: Floats) -> Floats:
        return self.link.compute_mean(np.atleast_2d(linear)[0])

    def make_predictive(self, linear: Floats, scale: float, weights: Any) -> Distribution:
        parameters = [*self.compute_parameters(linear, scale).values()]
        return self.make_row_distribution(parameters, weights)

    def compute_log_likelihood(
        self, y: Floats, linear: Floats, scale: float, weights: Any
    ) -> Floats:
        weights = 1.0 if self.has_frequency_weights else weights
        return self.likelihood(self, y, self.complete_linear(linear), weights).compute_log_density()
