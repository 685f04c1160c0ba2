"""The `Family` interface, implemented for a response with variance ``scale * V(mean) / weight``."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Mask
from splinenet.data.source import DataSummary, Source
from splinenet.errors import DataError, OptionError
from splinenet.families.distributions import DensityDistribution, Distribution
from splinenet.families.links import Link
from splinenet.formula import Batch

# A response on a bound of its range is moved this relative distance inside, so that the likelihood
# has a finite maximum under separation. Means are clipped at a thousandth of the distance.
_RESPONSE_MARGIN, _MEAN_MARGIN = 1e-10, 1e-13
_BOUNDARY_WIDTH = 1e-4  # a mean within this relative distance of a bound counts as on it
_WEIGHT_FLOOR = 1e-7  # relative to the working weight at the mean response
_MAX_MEAN_RATIO = 1e40  # over the mean response; the square is still far from overflow
_DIFFERENCE_STEP = 1e-6
_MAX_MOMENT = 1e50
# Simulated covariates often come from a small seed, whose stream would give the residuals a trend.
RESIDUAL_SEED = 0x5EED_D15C


class RowState(NamedTuple):
    """The derivatives of some rows' log-likelihood in the linear predictor, at a scale of 1.

    `score` is the first derivative and `information` the expected negative second one. Both
    include the prior `weights`. `response`, `linear` and `mean` are clipped to just inside the
    family's range, and `excess` is what clipping took from the linear predictor.
    """

    response: Floats
    linear: Floats
    mean: Floats
    variance: Any
    weights: Any
    score: Floats
    information: Floats
    excess: Floats | None = None


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution with its link. docs/architecture.md shows how to add one.

    Attributes
    ----------
    link
    response_mean, weight_multiplier
        Set by `adapt_to_data`: the weighted mean response, and a factor on every prior weight.
    mean_range
        The open interval of valid means.
    canonical_link
        The link under which the observed information equals the expected.
    concave_links
        Other links under which the observed information is never negative.
    response_format
        "number"; or for a response with levels, "ordered", or "classes" if each level after the
        first has a linear predictor.
    is_distributional
        Whether the family is given by a log density, not by a variance function.
    is_location
        Whether the first parameter of such a family only shifts the response.
    takes_quantile
        Whether a fit takes `q`, and calibrates the family's loss for it.
    """

    link: Link
    response_mean: float = 1.0
    weight_multiplier: float = 1.0

    name: ClassVar[str]
    default_link: ClassVar[str] = "Log"
    canonical_link: ClassVar[str | None] = None
    concave_links: ClassVar[tuple[str, ...]] = ()
    mean_range: ClassVar[tuple[float, float]] = (0.0, np.inf)
    response_format: ClassVar[str] = "number"
    is_distributional: ClassVar[bool] = False
    is_location: ClassVar[bool] = False
    takes_quantile: ClassVar[bool] = False
    accepts_labels: ClassVar[bool] = False
    statsmodels_name: ClassVar[str | None] = None

    @abstractmethod
    def compute_variance(self, mean: Any) -> Any:
        """Return the variance function V(mean)."""

    @abstractmethod
    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        """Return each row's deviance at a weight of 1."""

    @abstractmethod
    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        """Return the distribution of each row's response, given its first two moments."""

    # Properties of the distribution

    def __str__(self) -> str:
        return self.name.replace("_", " ")

    @property
    def constants(self) -> dict[str, float]:
        """The family's constants, under the argument names of its statsmodels class."""
        return {}

    @property
    def summary_rows(self) -> list[tuple[str, float, bool]]:
        """The label and value of each constant that the summary shows, and whether it is fixed."""
        return []

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The parameter of each linear predictor."""
        return ("mean",)

    @property
    def formula_names(self) -> tuple[str, ...]:
        """The parameters that may have a further formula."""
        return ()

    @property
    def scale_predictor(self) -> int | None:
        """The index of the linear predictor of the dispersion, if it has one."""
        return None

    def add_formulas(self, names: Collection[str]) -> Family:
        """Return the family with a linear predictor for each of these `formula_names`."""
        return self

    def bind_levels(self, levels: Sequence[Any]) -> Self:
        """Return the family for a response with these levels."""
        return self

    def get_link(self, predictor: int) -> Link:
        return self.link

    def describe_link(self) -> str:
        return ", ".join(str(self.get_link(k)) for k in range(len(self.predictor_names)))

    def get_scale(self, scale: float) -> float:
        """Return the dispersion that the results report, given the solver's."""
        return scale

    @property
    def has_likelihood(self) -> bool:
        """Whether the family defines the distribution of a new response."""
        return True

    @property
    def has_frequency_weights(self) -> bool:
        """Whether a weight counts repeated rows, so that it does not affect a new response."""
        return False

    @property
    def attains_bounds(self) -> bool:
        """Whether a response may equal a bound of `mean_range`."""
        return False

    @property
    def has_unit_scale(self) -> bool:
        """Whether the distribution itself has a scale of 1, as a count's does."""
        return False

    @property
    def estimates_scale(self) -> bool:
        """Whether the scale is estimated by default; with `has_unit_scale`, only above 1."""
        return True

    @property
    def has_quasi_likelihood(self) -> bool:
        """Whether an estimated scale lies outside the distribution, which has no such parameter."""
        return False

    @property
    def is_least_squares(self) -> bool:
        """Whether the log-likelihood is quadratic in the linear predictor."""
        return False

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def uses_observed_information(self) -> bool:
        """Whether `compute_curvature` differs from the expected information."""
        return self.link.name in self.concave_links

    @property
    def free_parameters(self) -> Floats:
        """The constants that the optimizer estimates, on an unbounded scale."""
        return np.empty(0)

    @property
    def parameter_bounds(self) -> Any:
        """The lower and the upper bounds of `free_parameters`."""
        return -np.inf, np.inf

    def replace_parameters(self, values: Floats | None) -> Self:
        """Return the family with other `free_parameters`, or with None, with them fixed."""
        return self

    def is_comparable(self, other: Family) -> bool:
        """Whether the two differ at most in their free parameters."""
        same_constants = self.constants == other.constants
        is_free = len(self.free_parameters) + len(other.free_parameters) > 0
        return (type(self), self.link) == (type(other), other.link) and (same_constants or is_free)

    def to_statsmodels(self) -> Any:
        """Return the equivalent statsmodels family, or this object if there is none."""
        if self.statsmodels_name is None:
            return self
        from statsmodels.genmod import families

        family_class = getattr(families, self.statsmodels_name)
        return family_class(self.link.to_statsmodels(), check_link=False, **self.constants)

    def describe_fit(
        self, data_summary: DataSummary, estimated_scale: float | None
    ) -> Iterator[str]:
        """Yield the summary's notes on how the response and the weights were interpreted."""
        yield from ()

    # Support

    def describe_support(self) -> str:
        return "zero or positive" if self.attains_bounds else "positive"

    def make_range_error(self) -> DataError:
        """Return the error for a fit that cannot keep its means within `mean_range`."""
        remedy = "use the family's default link"
        if self.link.name == self.default_link:
            remedy = "keep the intercept, and give any offset on the link's scale"
        return DataError(
            f"No coefficients were found that keep every {self.name} mean in range under the "
            f"{self.link.name} link; {remedy}."
        )

    def make_likelihood_error(self) -> OptionError:
        return OptionError(
            f"This {self} fit has no likelihood, so it gives no distribution for a new response; "
            "fit a family that has one, such as negative_binomial, beta, tweedie or sinh_arcsinh."
        )

    def mark_unsupported(self, response: Floats) -> Mask:
        """Mark the responses outside the support."""
        low, high = self.mean_range
        if self.attains_bounds:
            return (response < low) | (response > high)
        return (response <= low) | (response >= high)

    @cached_property
    def linear_range(self) -> tuple[float, float]:
        """The linear predictors that give a mean within `mean_range`."""
        return self.link.find_preimage(*self.mean_range)

    @property
    def restricts_linear(self) -> bool:
        return self.linear_range != (-np.inf, np.inf)

    def _shrink_range(self, margin: float) -> tuple[float, float]:
        if np.isfinite(high := self.mean_range[1]):
            return margin * high, (1 - margin) * high
        return margin * self.response_mean, _MAX_MEAN_RATIO * self.response_mean

    @property
    def response_bounds(self) -> tuple[float, float]:
        return self._shrink_range(_RESPONSE_MARGIN)

    @cached_property
    def _linear_bounds(self) -> tuple[float, float]:
        return self.link.find_preimage(*self._shrink_range(_MEAN_MARGIN))

    def mark_boundary(self, mean: Floats) -> Mask:
        """Mark the means that are on a bound that the response can attain."""
        high = self.mean_range[1]
        typical = min(self.response_mean, 1.0) if self.has_unit_scale else self.response_mean
        marks = mean <= max(_BOUNDARY_WIDTH * typical, 10 * self.response_bounds[0])
        if np.isfinite(high):
            gap = max(_BOUNDARY_WIDTH * (high - self.response_mean), 10 * _RESPONSE_MARGIN)
            marks |= mean >= high - gap
        return marks & self.attains_bounds

    def compute_weight_floor(self) -> float:
        """Return the expected information of a row whose mean has all but reached a bound."""
        if not self.attains_bounds:
            return 0.0
        mean = np.array([self.response_mean]).clip(*self.response_bounds)
        slope = self.link.compute_slope(self.link.compute_linear(mean), mean)
        weight = float((slope**2 / self.compute_variance(mean))[0])
        # Beside large counts, a mean of one event is still far from zero.
        return _WEIGHT_FLOOR * weight / max(self.response_mean * self.has_unit_scale, 1.0)

    # Likelihood

    def adapt_to_data(self, source: Source, scale: float | None) -> Self:
        """Return the family with the attributes that depend on the training data."""
        data_summary = source.data_summary
        mean = data_summary.weighted_response / data_summary.weight
        return replace(self, response_mean=mean or self.attains_bounds / data_summary.weight)

    def get_weights(self, batch: Batch) -> Any:
        if batch.weights is None:
            return 1.0
        return batch.weights * self.weight_multiplier

    def guess_linear(self, response: Floats) -> Floats:
        """Return a starting linear predictor near the response and within `linear_range`."""
        return self.link.compute_linear((response + self.response_mean) / 2)

    def find_start_range(self, y: Floats) -> tuple[float, float]:
        """Return the range to which starting values clip the response, given a sample of it."""
        return -np.inf, np.inf

    def evaluate_rows(self, batch: Batch, linear: Floats) -> RowState:
        """Return the rows' state, which is NaN where `linear` is outside `linear_range`."""
        assert batch.response is not None
        response, weights, excess = batch.response, self.get_weights(batch), None
        if self.restricts_linear:
            low, high = self.linear_range
            linear = np.where((linear > low) & (linear < high), linear, np.nan)
        if self.attains_bounds:
            response, (low, high) = response.clip(*self.response_bounds), self._linear_bounds
            if linear.min() < low or linear.max() > high:
                excess, linear = linear - linear.clip(low, high), linear.clip(low, high)
        mean = self.link.compute_mean(linear)
        variance = self.compute_variance(mean)
        if self.is_canonical:
            score, information = response - mean, np.broadcast_to(variance, mean.shape)
        else:
            slope = self.link.compute_slope(linear, mean)
            ratio = slope / variance
            score, information = (response - mean) * ratio, slope * ratio
        if batch.weights is not None:
            score, information = score * weights, information * weights
        return RowState(response, linear, mean, variance, weights, score, information, excess)

    def evaluate_predictor(self, batch: Batch, linear: Floats, index: int) -> RowState:
        """Like `evaluate_rows` for one row of `linear`, with the other predictors held fixed."""
        return self.evaluate_rows(batch, linear[index])

    def compute_deviance(self, state: RowState) -> float:
        """Return the deviance, continued linearly where the linear predictor was clipped."""
        deviances = self.compute_unit_deviance(state.response, state.mean)
        total = np.sum(deviances * state.weights if np.ndim(state.weights) else deviances)
        return float(total if state.excess is None else total - 2 * state.score @ state.excess)

    def compute_saturated_likelihood(self, state: RowState) -> float:
        """Return the log-likelihood at mean = response, up to terms without `free_parameters`."""
        return 0.0

    def compute_variance_slope(self, mean: Floats) -> Any:
        """Return V'(mean)."""
        return self.compute_variance(mean + 1e-100j).imag * 1e100  # the complex-step derivative

    def compute_observed_information(self, state: RowState) -> Floats:
        linear, mean = state.linear, state.mean
        ratio = self.compute_variance_slope(mean) * self.link.compute_slope(linear, mean)
        ratio = ratio / state.variance - self.link.compute_log_slope_derivative(linear, mean)
        return state.information + state.score * ratio

    def compute_curvature(self, state: RowState) -> Floats:
        """Return the weights of a Newton step, which are never negative."""
        if self.uses_observed_information:
            return self.compute_observed_information(state)
        return state.information

    def compute_curvature_slope(self, batch: Batch, state: RowState, curvature: Floats) -> Floats:
        """Return the derivative of `compute_curvature` in the linear predictor."""
        if self.is_canonical:
            slope = curvature * self.compute_variance_slope(state.mean)
        else:
            step = _DIFFERENCE_STEP * (np.abs(state.linear) if self.restricts_linear else 1.0)
            shifted = self.compute_curvature(self.evaluate_rows(batch, state.linear + step))
            slope = np.nan_to_num((shifted - curvature) / step, posinf=0, neginf=0)
        return slope if state.excess is None else slope * (state.excess == 0)

    def compute_deviance_df(self, state: RowState, scale: float) -> float:
        """Return c such that the likelihood is stationary in the scale at deviance = c * scale.

        Zero means that the scale has no tractable likelihood, and Pearson's estimate is used.
        """
        return 0.0

    def compute_min_scale(self, mean_weight: float) -> float:
        """Return the least scale: 1 for counts, and otherwise that of rounding in the means."""
        if self.has_unit_scale:
            return 1.0
        mean = np.array([abs(self.response_mean) or 1.0])
        return 1e-20 * mean_weight * float((mean**2 / self.compute_variance(mean))[0])

    def compute_log_density(self, y: Floats, mean: Floats, scale: Any, weights: Any) -> Floats:
        """Return each row's log-likelihood."""
        variance = scale * self.compute_variance(mean) / weights
        return self.make_distribution(mean, variance, weights).logpdf(y)

    def compute_rsquared(
        self, deviance: float, null_deviance: float, summary: DataSummary
    ) -> float:
        """Return the share of the null deviance that the model explains."""
        return 1 - deviance / null_deviance if null_deviance > deviance else 0.0

    def compute_overdispersion_size(self, mean: Floats, weights: Any) -> Any:
        """Return each row's excess dispersion per unit of variance of its own random effect."""
        return mean * weights

    # Predictive distribution

    def compute_mean(self, linear: Floats) -> Floats:
        """Return the mean, which stops at a bound of `mean_range` beyond `linear_range`."""
        if not self.restricts_linear:
            return self.link.compute_mean(linear)
        mean = self.link.compute_mean(linear.clip(*self.linear_range))
        return mean.clip(*np.nan_to_num(self.mean_range))

    def compute_expectation(self, linear: Floats) -> Floats:
        """Return the mean, or a row of probabilities per level, given a row per predictor."""
        return self.compute_mean(linear[0])

    def compute_parameters(self, linear: Floats, scale: float) -> dict[str, Floats]:
        """Return each parameter by name, given a row per linear predictor."""
        return {"mean": self.compute_mean(linear[0]), "scale": np.full(linear.shape[1], scale)}

    def _compute_interior_mean(self, linear: Floats) -> Floats:
        low, high = self.mean_range
        bounds = max(low + 1 / _MAX_MOMENT, -(_MAX_MOMENT**2)), min(high - 1e-16, _MAX_MOMENT**2)
        return self.compute_mean(linear[0]).clip(*bounds)

    def make_predictive(self, linear: Floats, scale: float, weights: Any) -> Distribution:
        """Return the distribution of new responses, given a row per linear predictor."""
        mean, weights = self._compute_interior_mean(linear), self._get_precision(weights)
        return self.make_distribution(mean, scale * self.compute_variance(mean) / weights, weights)

    def compute_log_likelihood(
        self, y: Floats, linear: Floats, scale: float, weights: Any
    ) -> Floats:
        """Return the log density of `make_predictive` at responses within the support."""
        mean = self._compute_interior_mean(linear)
        return self.compute_log_density(y, mean, scale, self._get_precision(weights))

    def _get_precision(self, weights: Any) -> Any:
        return np.ones_like(weights) if self.has_frequency_weights else weights

    def get_response_step(self, weights: Any) -> Any:
        """Return the distance between the values of a discrete response, or None."""
        return None

    def compute_mean_limits(self, linear: Floats, margin: Floats) -> tuple[Floats, Floats]:
        """Return the image of ``linear +- margin``. A limit that overflows is the largest float."""
        first, second = self.compute_mean(linear - margin), self.compute_mean(linear + margin)
        bounds = np.nan_to_num(self.mean_range)
        return np.minimum(first, second).clip(*bounds), np.maximum(first, second).clip(*bounds)

    @np.errstate(all="ignore")
    def compute_quantile(
        self, level: Any, mean: Floats, se: Any, scale: float, weights: Any, df: float = np.inf
    ) -> Floats:
        """Return a quantile of a new response whose mean has the standard error `se`.

        `df` is the degrees of freedom of `scale`. A row whose mean or weight is NaN gives NaN.
        """
        level, mean, se, weights = np.broadcast_arrays(level, mean, se, weights)
        known, quantiles = ~np.isnan(mean + weights), np.full(len(mean), np.nan)
        mean = mean[known].clip(1 / _MAX_MOMENT, min(self.mean_range[1] - 1e-12, _MAX_MOMENT))
        variance = scale * self.compute_variance(mean) / weights[known] + se[known] ** 2
        variance = np.fmin(variance, _MAX_MOMENT * mean**2)
        quantiles[known] = self.make_distribution(mean, variance, weights[known]).ppf(level[known])
        return quantiles

    def get_preceding_response(self, y: Floats, weights: Any) -> Floats:
        """Return a value whose distribution function is the probability of a response below y."""
        return np.nextafter(y, -np.inf)

    @np.errstate(all="ignore")
    def compute_quantile_residuals(
        self, y: Floats, mean: Floats, scale: float, weights: Any
    ) -> Floats:
        """Return Dunn and Smyth's residuals; discrete ones are randomized with a fixed seed."""
        variance = scale * self.compute_variance(mean) / weights
        distribution = self.make_distribution(mean, variance, weights)
        low, high = distribution.cdf(self.get_preceding_response(y, weights)), distribution.cdf(y)
        levels = low + (high - low) * np.random.default_rng(RESIDUAL_SEED).random(len(y))
        return special.ndtri(np.nan_to_num(levels, nan=0.5).clip(1e-15, 1 - 1e-15))
