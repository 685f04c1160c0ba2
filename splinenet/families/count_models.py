"""Families for whole numbers with a second linear predictor. A weight counts repeated rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Mask
from splinenet.families.distributional import (
    LOG,
    LOGIT,
    RIDGE,
    DistributionalFamily,
    Parameter,
    RowLikelihood,
)
from splinenet.families.distributions import (
    Distribution,
    RateDistribution,
    compute_log_rising_ratio,
)
from splinenet.families.gamma_functions import compute_digamma_gap

ALPHA_BOUNDS = (np.log(1e-7), np.log(1e4))
_NODE_COUNT = 24
_LARGE_SIZE = 300.0  # from about this 1 / alpha, the information on alpha has its limiting form


class _PoissonRows(RowLikelihood):
    @cached_property
    def mean(self) -> Floats:
        return np.exp(self.linear[0])

    def compute_log_density(self) -> Floats:
        return self.weights * (self.y * self.linear[0] - self.mean - special.gammaln(self.y + 1))

    def compute_score(self, index: int) -> Floats:
        return self.weights * (self.y - self.mean)

    def compute_information(self, first: int, second: int) -> Any:
        return self.weights * self.mean


def _integrate_alpha_information(mean: Floats, size: Floats) -> Floats:
    """Return the expected information on log alpha, where `size` is 1 / alpha.

    The mean of trigamma(size) - trigamma(size + y) is a Laplace transform of the probability
    generating function, which a trapezoid rule in the log of its variable integrates.
    """
    first = np.log(1e-3 * np.minimum(1, size / (1 + mean)))
    step, total = (np.log(25) - first) / (_NODE_COUNT - 1), 0.0 * mean
    for index in range(_NODE_COUNT):
        u = np.exp(first + index * step)
        complement = -np.expm1(-(t := u / size))
        tail = -np.expm1(-size * np.log1p(mean / size * complement))
        total += u * np.exp(-u) * (t * tail / complement + np.expm1(-mean * t))
    share, limit = 1 / (1 + (size / _LARGE_SIZE) ** 4), (mean / (size + mean)) ** 2 / 2
    return share * np.maximum(size * step * total, 0) + (1 - share) * limit


class _NegativeBinomialRows(_PoissonRows):
    @cached_property
    def _size(self) -> Any:
        return np.exp(-self.linear[1])

    def compute_log_density(self) -> Floats:
        y, size = self.y, self._size
        mixing = compute_log_rising_ratio(size, y) - (size + y) * np.log1p(self.mean / size)
        return self.weights * (y * self.linear[0] - special.gammaln(y + 1) + mixing)

    def compute_score(self, index: int) -> Floats:
        size = self._size
        ratio = (self.y - self.mean) / (size + self.mean)
        if index:
            gaps = compute_digamma_gap(size + self.y) - compute_digamma_gap(size)
            ratio = ratio - np.log1p(ratio) + gaps
        return self.weights * size * ratio

    def compute_information(self, first: int, second: int) -> Any:
        if first != second:
            return None
        if first:
            return self.weights * _integrate_alpha_information(self.mean, self._size)
        return self.weights * self.mean / (1 + self.mean / self._size)


class CountDistribution(NamedTuple):
    """A negative binomial or Poisson count, which is replaced by 0 with `zero_probability`."""

    mean: Floats
    alpha: Any
    zero_probability: Any = 0.0

    @property
    def _base(self) -> RateDistribution:
        mean = self.mean.clip(1e-50, 1e50)
        return RateDistribution(mean, mean * (1 + self.alpha * mean), 1.0)

    def cdf(self, y: Floats) -> Floats:
        return self.zero_probability * (y >= 0) + (1 - self.zero_probability) * self._base.cdf(y)

    def ppf(self, level: Any) -> Floats:
        level = 1 - (1 - level) / (1 - self.zero_probability)
        return self._base.ppf(np.maximum(level, 1e-300)) * (level > 0)


@dataclass(frozen=True)
class CountModel(DistributionalFamily):
    predictor_count: int = 2

    @property
    def has_frequency_weights(self) -> bool:
        return True

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", self.link, ridge=RIDGE), *self.further_parameters

    def describe_support(self) -> str:
        return "a whole number, zero or positive"

    def mark_unsupported(self, response: Floats) -> Mask:
        return (response < 0) | (response != np.rint(response))

    def get_response_step(self, weights: Any) -> Any:
        return 1.0

    def guess_linear(self, response: Floats) -> Floats:
        return np.log(response + 0.5 * min(self.response_mean, 1.0))

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        alpha = np.sum(weights * ((y - mean) ** 2 - mean)) / np.sum(weights * mean**2)
        return [np.log(np.clip(alpha, 0.1, 5))]


@dataclass(frozen=True)
class NegativeBinomialScale(CountModel):
    """The variance is mean + scale * mean^2."""

    name, likelihood = "negative_binomial", _NegativeBinomialRows
    further_parameters = (Parameter("scale", LOG, ridge=RIDGE),)

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        return CountDistribution(*parameters)


class _ZeroInflatedRows(RowLikelihood):
    """The parameters are the count's mean, the probability of an excess zero, and any alpha."""

    def _make_counts(self, y: Floats) -> RowLikelihood:
        rows = _NegativeBinomialRows if self.linear[2:] else _PoissonRows
        return rows(self.family, y, [self.linear[0], *self.linear[2:]], 1.0)

    @cached_property
    def _counts(self) -> RowLikelihood:
        return self._make_counts(self.y)

    @cached_property
    def _zeros(self) -> RowLikelihood:
        return self._make_counts(np.zeros(1))

    @cached_property
    def _log_zero(self) -> Floats:
        """The count's log probability of zero."""
        return self._zeros.compute_log_density()

    @cached_property
    def _probability(self) -> Floats:
        return special.expit(self.linear[1])

    @cached_property
    def _posterior(self) -> Floats:
        """The probability that a zero is an excess one."""
        return special.expit(self.linear[1] - self._log_zero)

    def compute_log_density(self) -> Floats:
        zero = np.logaddexp(self.linear[1], self._log_zero)
        density = np.where(self.y == 0, zero, self._counts.compute_log_density())
        return self.weights * (density + special.log_expit(-self.linear[1]))

    def compute_score(self, index: int) -> Floats:
        excess = self._posterior * (self.y == 0)
        if index == 1:
            return self.weights * (excess - self._probability)
        return self.weights * (1 - excess) * self._counts.compute_score(index // 2)

    def compute_information(self, first: int, second: int) -> Any:
        weights = self.weights * special.expit(-self.linear[1])
        if first:
            return weights * self._probability * self._posterior * -np.expm1(self._log_zero)
        shared = np.exp(self._log_zero) * self._posterior * (slope := self._zeros.compute_score(0))
        if second:
            return weights * shared
        return weights * (self._counts.compute_information(0, 0) - shared * slope)


@dataclass(frozen=True)
class ZeroInflatedPoisson(CountModel):
    name, likelihood = "zero_inflated_poisson", _ZeroInflatedRows
    further_parameters: ClassVar[tuple[Parameter, ...]] = (
        Parameter("zero_probability", LOGIT, ridge=RIDGE),
    )

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("count_mean", self.link, ridge=RIDGE), *self.further_parameters

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        excess = np.mean((y == 0) - np.exp(-mean))
        alphas = super().guess_values(y, mean, weights)[: len(self.parameters) - 2]
        return [special.logit(np.clip(excess, 0.15, 0.7)), *alphas]

    def compute_expectation(self, linear: Floats) -> Floats:
        return self.link.compute_mean(linear[0] + special.log_expit(-linear[1]))

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        mean, zero_probability, *alphas = parameters
        return CountDistribution(mean, alphas[0] if alphas else 0.0, zero_probability)


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson):
    name, has_confounded_constants = "zero_inflated_negative_binomial", True
    further_parameters = (
        *ZeroInflatedPoisson.further_parameters,
        Parameter("alpha", LOG, ALPHA_BOUNDS),
    )

    @property
    def alpha(self) -> float:
        return self._get_estimate("alpha")
