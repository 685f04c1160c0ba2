"""Families for counts, rates and proportions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.data.source import DataSummary, Source
from splinenet.errors import OptionError, require_choice
from splinenet.families.base import Family, RowState
from splinenet.families.count_models import ALPHA_BOUNDS, NegativeBinomialScale
from splinenet.families.distributions import (
    BetaDistribution,
    DensityDistribution,
    GammaDistribution,
    ProportionDistribution,
    RateDistribution,
    compute_log_rising_ratio,
)
from splinenet.formula import Batch

# A rate that was rounded to a few digits still gives its count within this relative error.
_RATE_ROUNDING = 0.01


class _FractionCounts(NamedTuple):
    """The number of fractional responses, weights and products of both; and the squared weights."""

    responses: int
    weights: int = 0
    products: int = 0
    squared_weight: float = 0.0


def _count_fractions(batch: Batch) -> _FractionCounts:
    def count(values: Floats, tolerance: float) -> int:
        errors = np.abs(values - np.rint(values))
        return int(np.count_nonzero(errors > tolerance * values.clip(max=5))) if errors.any() else 0

    y, weights = batch.response, batch.weights
    assert y is not None
    responses = count(y, 1e-6)
    if weights is None:
        return _FractionCounts(responses, 0, responses)
    products = count(y * weights, _RATE_ROUNDING)
    return _FractionCounts(responses, count(weights, 1e-6), products, float(np.sum(weights**2)))


@dataclass(frozen=True)
class CountFamily(Family):
    """A family for counts. `response_type` is set by `adapt_to_data`:

    - "count": whole numbers. A weight multiplies the row's log-likelihood.
    - "rate": a whole number divided by the weight, which is the exposure or the number of trials.
    - "continuous": neither, so that only the variance function applies and the scale is estimated.
    """

    response_type: str = "rate"

    def __post_init__(self) -> None:
        require_choice("response_type", self.response_type, ("count", "rate", "continuous"))

    @property
    def attains_bounds(self) -> bool:
        return True

    @property
    def has_unit_scale(self) -> bool:
        return self.response_type != "continuous"

    @property
    def has_quasi_likelihood(self) -> bool:
        return True

    @property
    def has_likelihood(self) -> bool:
        return self.has_unit_scale

    @property
    def has_frequency_weights(self) -> bool:
        return self.response_type == "count"

    def get_response_step(self, weights: Any) -> Any:
        return 1 / self._get_exposure(self._get_precision(weights))

    def adapt_to_data(self, source: Source, scale: float | None) -> Self:
        family, fractions = super().adapt_to_data(source, scale), source.reduce(_count_fractions)
        if fractions.responses:
            return replace(family, response_type="continuous" if fractions.products else "rate")
        is_bounded = np.isfinite(self.mean_range[1])
        if fractions.weights and not fractions.products and not is_bounded:
            return replace(family, response_type="rate")
        # Relative weights are scaled to sum to Kish's effective sample size.
        is_relative = fractions.weights and scale is None
        multiplier = source.data_summary.weight / fractions.squared_weight if is_relative else 1.0
        return replace(family, response_type="count", weight_multiplier=multiplier)

    def describe_fit(
        self, data_summary: DataSummary, estimated_scale: float | None
    ) -> Iterator[str]:
        if estimated_scale and self.has_unit_scale:
            yield (
                f"The response is overdispersed: its variance is {estimated_scale:.3g} times the "
                "family's. The smoothing, intervals, tests, AIC and BIC allow for that, and the "
                "log-likelihood does not; scale=1 gives the textbook fit."
            )
        elif estimated_scale:
            yield (
                "The response, times any weights, is not a count, so the scale is estimated and "
                "the log-likelihood is approximate."
            )
        if self.weight_multiplier != 1:
            yield (
                "The weights are not whole numbers, so they are relative, and worth "
                f"{self.weight_multiplier * data_summary.weight:,.0f} equally weighted rows; "
                "scale=1 takes them as counts."
            )
        elif self.response_type == "count" and data_summary.weight != data_summary.size:
            total = data_summary.weight
            yield f"The weights are counts: the rows stand for {total:,.0f} observations."

    def _split_weights(self, weights: Any) -> tuple[Any, Any]:
        """Return each row's exposure and the multiplier of its log-likelihood."""
        return (1.0, weights) if self.response_type == "count" else (weights, 1.0)

    def _get_exposure(self, weights: Any) -> Any:
        """Return the exposure of new responses; relative weights do not change their support."""
        return weights if self.weight_multiplier == 1 else np.ones_like(weights)

    def make_count_distribution(
        self, mean: Floats, variance: Floats, size: Any
    ) -> DensityDistribution:
        """Return the distribution of a count divided by `size`."""
        return RateDistribution(mean, variance, size)

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        if not self.has_unit_scale:
            return GammaDistribution(mean, variance)
        exposure = self._get_exposure(weights)
        return RateDistribution(mean, variance * weights / exposure, exposure)

    def get_preceding_response(self, y: Floats, weights: Any) -> Floats:
        return y - 1 / self._get_exposure(weights) if self.has_unit_scale else y

    def compute_log_density(self, y: Floats, mean: Floats, scale: Any, weights: Any) -> Floats:
        if self.response_type == "continuous":
            # y / scale has the variance of a count, whose log probability extends to all reals.
            size = weights / scale
            variance = self.compute_variance(mean) / size
            return self.make_count_distribution(mean, variance, size).logpdf(y) + np.log(size)
        size, multiplier = self._split_weights(weights)
        variance = np.maximum(scale, 1.0) * self.compute_variance(mean) / size
        whole = np.rint(y * size) / size
        return multiplier * self.make_count_distribution(mean, variance, size).logpdf(whole)


@dataclass(frozen=True)
class Poisson(CountFamily):
    name, statsmodels_name = "poisson", "Poisson"
    canonical_link = "Log"

    def compute_variance(self, mean: Floats) -> Floats:
        return mean

    def compute_variance_slope(self, mean: Floats) -> float:
        return 1.0

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        return 2 * (response * np.log(response / mean) - (response - mean))


@dataclass(frozen=True)
class Binomial(CountFamily):
    name, statsmodels_name = "binomial", "Binomial"
    default_link = canonical_link = "Logit"
    mean_range = (0.0, 1.0)
    accepts_labels = True

    @property
    def estimates_scale(self) -> bool:
        return self.response_type != "count"  # a binary response cannot be overdispersed

    def describe_support(self) -> str:
        return "between 0 and 1 (give proportions, with the numbers of trials as weights=)"

    def guess_linear(self, response: Floats) -> Floats:
        mean = (response + self.response_mean) / 2
        return self.link.compute_linear(mean.clip(*self.response_bounds))

    def compute_variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def compute_variance_slope(self, mean: Floats) -> Floats:
        return 1 - 2 * mean

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        failures = 1 - response
        return 2 * (response * np.log(response / mean) + failures * np.log(failures / (1 - mean)))

    def make_count_distribution(
        self, mean: Floats, variance: Floats, size: Any
    ) -> DensityDistribution:
        return ProportionDistribution(mean, variance, size)

    def compute_overdispersion_size(self, mean: Floats, weights: Any) -> Any:
        return np.maximum(weights - 1, 0.0)

    def _get_exposure(self, weights: Any) -> Any:
        return np.maximum(np.round(super()._get_exposure(weights)), 1)

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        if not self.has_unit_scale:
            return BetaDistribution(mean, variance)
        return ProportionDistribution(mean, variance, self._get_exposure(weights))


@dataclass(frozen=True)
class QuasiFamily(CountFamily):
    """Only the variance function applies, whatever the response."""

    response_type: str = "continuous"

    def adapt_to_data(self, source: Source, scale: float | None) -> Self:
        return Family.adapt_to_data(self, source, scale)

    def describe_fit(
        self, data_summary: DataSummary, estimated_scale: float | None
    ) -> Iterator[str]:
        yield "A quasi family has no likelihood; the log-likelihood, AIC and BIC are approximate."


@dataclass(frozen=True)
class QuasiPoisson(QuasiFamily, Poisson):
    name = "quasipoisson"


@dataclass(frozen=True)
class QuasiBinomial(QuasiFamily, Binomial):
    name = "quasibinomial"


@dataclass(frozen=True)
class NegativeBinomial(CountFamily):
    """V(mean) = mean + alpha mean^2."""

    alpha: float = 0.5
    estimates_alpha: bool = True

    name, statsmodels_name = "negative_binomial", "NegativeBinomial"
    concave_links = ("Log",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.alpha > 0:
            raise OptionError(f"A negative binomial's alpha must be positive, got {self.alpha}.")

    @property
    def constants(self) -> dict[str, float]:
        return {"alpha": self.alpha}

    @property
    def summary_rows(self) -> list[tuple[str, float, bool]]:
        return [("Alpha", self.alpha, not self.estimates_alpha)]

    @property
    def estimates_scale(self) -> bool:
        return not (self.estimates_alpha and self.has_unit_scale)

    @property
    def formula_names(self) -> tuple[str, ...]:
        return ("scale",) if self.estimates_alpha else ()

    def add_formulas(self, names: Collection[str]) -> Family:
        return NegativeBinomialScale(self.link)

    def compute_parameters(self, linear: Floats, scale: float) -> dict[str, Floats]:
        return super().compute_parameters(linear, self.alpha)

    @property
    def parameter_bounds(self) -> Any:
        return ALPHA_BOUNDS

    @property
    def free_parameters(self) -> Floats:
        return np.log([self.alpha] * self.estimates_alpha)

    def replace_parameters(self, values: Floats | None) -> Self:
        if values is None or not len(values):
            return replace(self, estimates_alpha=False)
        return replace(self, alpha=float(np.exp(values[0])))

    def compute_variance(self, mean: Floats) -> Floats:
        return mean * (1 + self.alpha * mean)

    def compute_variance_slope(self, mean: Floats) -> Floats:
        return 1 + 2 * self.alpha * mean

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        size = 1 / self.alpha
        mixing = (response + size) * np.log1p((response - mean) / (mean + size))
        return 2 * (response * np.log(response / mean) - mixing)

    def compute_saturated_likelihood(self, state: RowState) -> float:
        exposure, multiplier = self._split_weights(state.weights)
        count, size = state.response * exposure, exposure / self.alpha
        mixing = compute_log_rising_ratio(size, count) + count
        return float(np.sum(multiplier * (mixing - special.xlog1py(size + count, count / size))))
