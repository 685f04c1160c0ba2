"""Families for a positive response or a proportion, with a variance of about scale * V(mean)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Mask
from splinenet.families.compound_poisson import (
    CompoundPoissonDistribution,
    compute_scale_information,
    sum_series,
)
from splinenet.families.distributional import (
    LOG,
    LOGIT,
    RIDGE,
    DistributionalFamily,
    Parameter,
    RowLikelihood,
)
from splinenet.families.distributions import BetaDistribution, Distribution, GammaDistribution
from splinenet.families.gamma_functions import (
    compute_digamma_gap,
    compute_shape_information,
    compute_trigamma,
)

_MIN_START_SCALE = 1e-10
_POWER_BOUND = float(special.logit(0.99))  # var_power is from 1.01 to 1.99


class _GammaRows(RowLikelihood):
    @cached_property
    def _shape(self) -> Any:
        return self.weights * np.exp(-self.linear[1])

    @cached_property
    def _ratios(self) -> Floats:
        return self.y * np.exp(-self.linear[0])

    def compute_log_density(self) -> Floats:
        return GammaDistribution(np.ones(1), 1 / self._shape).logpdf(self._ratios) - self.linear[0]

    def compute_score(self, index: int) -> Floats:
        excess = self._ratios - 1
        if index:
            excess = excess - np.log(self._ratios) - compute_digamma_gap(self._shape)
        return self._shape * excess

    def compute_information(self, first: int, second: int) -> Any:
        if first != second:
            return None
        return compute_shape_information(self._shape) if first else self._shape


@dataclass(frozen=True)
class GammaScale(DistributionalFamily):
    name, likelihood, further_parameters = "gamma", _GammaRows, (Parameter("scale", LOG),)

    def guess_linear(self, response: Floats) -> Floats:
        return np.log(response)

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        return [np.log(max(np.mean(weights * (y / mean - 1) ** 2), _MIN_START_SCALE))]

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        return GammaDistribution(parameters[0], parameters[1] * parameters[0] ** 2 / weights)


class _BetaRows(RowLikelihood):
    @cached_property
    def _precision(self) -> Any:
        return self.weights * np.exp(-self.linear[1])

    @cached_property
    def _shapes(self) -> Floats:
        odds = np.exp(self.linear[0])
        return np.array([odds * (second := self._precision / (1 + odds)), second])

    @cached_property
    def _slope(self) -> Floats:
        """The derivative of the first shape in the first linear predictor."""
        return self._shapes[0] * self._shapes[1] / self._precision

    @cached_property
    def _logs(self) -> Floats:
        return np.array([np.log(self.y), np.log1p(-self.y)])

    @cached_property
    def _residuals(self) -> Floats:
        """The sufficient statistics less their means."""
        return self._logs - special.digamma(self._shapes) + special.digamma(self._precision)

    @cached_property
    def _trigammas(self) -> Floats:
        return compute_trigamma(self._shapes)

    def compute_log_density(self) -> Floats:
        terms = (self._shapes - 1) * self._logs - special.gammaln(self._shapes)
        return terms[0] + terms[1] + special.gammaln(self._precision)

    def compute_score(self, index: int) -> Floats:
        if index:
            return -(self._shapes * self._residuals).sum(axis=0)
        return self._slope * (self._residuals[0] - self._residuals[1])

    def compute_information(self, first: int, second: int) -> Any:
        if first:
            parts = compute_shape_information(self._shapes).sum(axis=0)
            return parts - compute_shape_information(self._precision)
        if second:
            products = self._shapes * self._trigammas
            return self._slope * (products[1] - products[0])
        return self._slope**2 * (self._trigammas[0] + self._trigammas[1])


@dataclass(frozen=True)
class Beta(DistributionalFamily):
    """The variance is scale * mean * (1 - mean). A weight multiplies the precision 1/scale - 1."""

    name, likelihood, default_link, mean_range = "beta", _BetaRows, "Logit", (0.0, 1.0)
    further_parameters = (Parameter("scale", LOGIT, (-25.0, 25.0)),)
    has_confounded_constants = True

    def describe_support(self) -> str:
        return "strictly between 0 and 1"

    def guess_linear(self, response: Floats) -> Floats:
        return special.logit(0.98 * response + 0.02 * self.response_mean)

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        scale = np.sum(weights * (y - mean) ** 2) / np.sum(mean * (1 - mean))
        return [special.logit(np.clip(scale, _MIN_START_SCALE, 0.9))]

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        mean, scale = parameters
        return BetaDistribution(mean, mean * (1 - mean) / (1 + weights * (1 / scale - 1)))


class _TweedieRows(RowLikelihood):
    """A response is the sum of a Poisson number of gamma variables, whose shape is `_shape`."""

    @cached_property
    def _excess(self) -> float:
        """The variance power less 1."""
        return float(special.expit(self.linear[2]))

    @property
    def _shape(self) -> float:
        return 1 / self._excess - 1

    @cached_property
    def _log_rate(self) -> Floats:
        log_scale = self.linear[1] - np.log(self.weights / (1 - self._excess))
        return (1 - self._excess) * self.linear[0] - log_scale

    @cached_property
    def _rate(self) -> Floats:
        return np.exp(self._log_rate)

    @cached_property
    def _scaled(self) -> Floats:
        """The response over the scale of the gamma variables."""
        return self.y * np.exp(self._log_rate - self.linear[0]) * self._shape

    @cached_property
    def _series(self) -> Floats:
        """The rows of `sum_series`, with the first less log y, and the log of `_scaled`."""
        rows, sums = np.flatnonzero(self.y > 0), np.zeros((4, len(self.y)))
        logs = np.log(self._scaled[rows])
        found = sum_series(self._log_rate[rows] + self._shape * logs, self._shape)
        found[0] -= np.log(self.y[rows])
        for target, values in zip(sums, [*found, logs]):
            target[rows] = values
        return sums

    def compute_log_density(self) -> Floats:
        return self._series[0] - self._rate - self._scaled

    def compute_score(self, index: int) -> Floats:
        excess, rate, scaled, shape = self._excess, self._rate, self._scaled, self._shape
        if index == 0:
            return excess * scaled - (1 - excess) * rate
        _, count, digammas, logs = self._series
        if index == 1:
            return rate + scaled - count / excess
        slope = (count - rate) * (1 / (1 - excess) - self.linear[0])
        slope += (scaled - shape * count) * (1 / excess + self.linear[0])
        return excess * (1 - excess) * (slope + (digammas - count * logs) / excess**2)

    def compute_information(self, first: int, second: int) -> Any:
        if first != second:
            return None
        if not first:
            return (1 - self._excess) * self._rate
        return compute_scale_information(self._log_rate, self._shape)


@dataclass(frozen=True)
class CompoundPoisson(DistributionalFamily):
    """The Tweedie family with a `var_power` between 1 and 2, by its exact likelihood."""

    name, likelihood = "tweedie", _TweedieRows
    further_parameters = (
        Parameter("scale", LOG),
        Parameter("var_power", LOGIT, (-_POWER_BOUND, _POWER_BOUND)),
    )

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", self.link, ridge=RIDGE), *self.further_parameters

    @property
    def estimates(self) -> dict[str, float]:
        return {name: x + (name == "var_power") for name, x in super().estimates.items()}

    @property
    def var_power(self) -> float:
        return self._get_estimate("var_power")

    def compute_parameters(self, linear: Floats, scale: float) -> dict[str, Floats]:
        parameters = super().compute_parameters(linear, scale)
        return parameters | {"var_power": 1 + parameters["var_power"]}

    def describe_support(self) -> str:
        return "zero or positive"

    def mark_unsupported(self, response: Floats) -> Mask:
        return response < 0

    def guess_linear(self, response: Floats) -> Floats:
        return np.log(response + 0.1 * self.response_mean)

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        root, own = np.sqrt(mean), np.sqrt(y)
        deviance = np.mean(weights * 4 * (own - root) ** 2 / root)  # at a power of 1.5
        return [np.log(max(deviance, _MIN_START_SCALE * np.mean(weights * root))), 0.0]

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        return CompoundPoissonDistribution(parameters[0], parameters[1] / weights, self.var_power)
