"""Families on the real line. `scale` is the square of the spread, and a weight divides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.families.distributional import (
    IDENTITY,
    LOG,
    DistributionalFamily,
    Parameter,
    RowLikelihood,
)
from splinenet.families.distributions import (
    Distribution,
    NormalDistribution,
    compute_log_rising_ratio,
)
from splinenet.families.gamma_functions import compute_digamma_gap

_LOG_TWO_PI = np.log(2 * np.pi)
_MAX_START_DEVIATIONS = 8.0  # median absolute deviations, at which a robust start clips a response
# A trapezoid rule for the standard normal distribution, in the asinh of its variable.
_NODES = np.sinh(np.linspace(-2.55, 2.55, 21))
_WEIGHTS = special.softmax((np.log1p(_NODES**2) - _NODES**2) / 2)
# Light tails and strong skewness have limiting distributions, at infinite parameters.
_SHAPE_RIDGE = 1e-7
# Near those the information vanishes, which the smoothing criterion would reward.
_REGULARIZED_RIDGE = 2e-3


class _StandardizedRows(RowLikelihood):
    @cached_property
    def precision(self) -> Any:
        return self.weights * np.exp(-self.linear[1])

    @cached_property
    def residuals(self) -> Floats:
        return self.y - self.linear[0]

    @cached_property
    def squares(self) -> Floats:
        return self.precision * self.residuals**2


@dataclass(frozen=True)
class LocationFamily(DistributionalFamily):
    default_link = "Identity"
    mean_range = (-np.inf, np.inf)
    is_location = True

    def guess_linear(self, response: Floats) -> Floats:
        return response

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        squares = weights * (y - mean) ** 2
        return [np.log(max(squares.mean(), 1e-30 * np.mean(weights * y**2), 1e-200))]


class _GaussianRows(_StandardizedRows):
    def compute_log_density(self) -> Floats:
        return (np.log(self.precision) - _LOG_TWO_PI - self.squares) / 2

    def compute_score(self, index: int) -> Floats:
        return (self.squares - 1) / 2 if index else self.precision * self.residuals

    def compute_information(self, first: int, second: int) -> Any:
        return None if first != second else 0.5 if first else self.precision


@dataclass(frozen=True)
class GaussianScale(LocationFamily):
    name, likelihood, further_parameters = "gaussian", _GaussianRows, (Parameter("scale", LOG),)

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        return NormalDistribution(parameters[0], parameters[1] / weights)


class StudentDistribution(NamedTuple):
    center: Floats
    spread: Floats
    df: Floats

    def cdf(self, y: Floats) -> Floats:
        return special.stdtr(self.df, (y - self.center) / self.spread)

    def ppf(self, level: Any) -> Floats:
        return self.center + self.spread * special.stdtrit(self.df, level)


class _StudentRows(_StandardizedRows):
    @cached_property
    def df(self) -> float:
        return float(np.exp(self.linear[2]))

    @cached_property
    def _robustness(self) -> Floats:
        """Each row's weight in the EM algorithm."""
        return (self.df + 1) / (self.df + self.squares)

    @cached_property
    def _logs(self) -> Floats:
        return np.log1p(self.squares / self.df)

    def compute_log_density(self) -> Floats:
        constant = compute_log_rising_ratio(self.df / 2, np.array(0.5)) - _LOG_TWO_PI / 2
        return constant + (np.log(self.precision) - (self.df + 1) * self._logs) / 2

    def compute_score(self, index: int) -> Floats:
        if index == 0:
            return self._robustness * self.precision * self.residuals
        spread, df = (self._robustness * self.squares - 1) / 2, self.df
        if index == 1:
            return spread
        gaps = compute_digamma_gap(np.array([df, df + 1]) / 2)
        return spread + df / 2 * (np.log1p(1 / df) + gaps[0] - gaps[1] - self._logs)

    def compute_information(self, first: int, second: int) -> Any:
        if first != second:
            return None
        return (self.df / 2 if first else (self.df + 1) * self.precision) / (self.df + 3)


@dataclass(frozen=True)
class StudentT(LocationFamily):
    name, likelihood = "student_t", _StudentRows
    further_parameters = Parameter("scale", LOG), Parameter("df", LOG, (np.log(0.5), np.log(1e4)))

    @property
    def df(self) -> float:
        return self._get_estimate("df")

    def find_start_range(self, y: Floats) -> tuple[float, float]:
        center = float(np.median(y))
        radius = _MAX_START_DEVIATIONS * float(np.median(np.abs(y - center))) or np.inf
        return center - radius, center + radius

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        df, median = 5.0, np.median(weights * (y - mean) ** 2)
        if not median:
            return [*super().guess_values(y, mean, weights), np.log(df)]
        return [np.log(median / special.stdtrit(df, 0.75) ** 2), np.log(df)]

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        center, scale, df = parameters
        return StudentDistribution(center, np.sqrt(scale / weights), df)


class SinhArcsinhDistribution(NamedTuple):
    """center + spread / t * sinh(t * (asinh(Z) + skewness)), for a standard normal Z."""

    center: Floats
    spread: Floats
    skewness: Floats
    tail_weight: Floats

    def cdf(self, y: Floats) -> Floats:
        angles = np.arcsinh((y - self.center) / self.spread * self.tail_weight) / self.tail_weight
        return special.ndtr(np.sinh(angles - self.skewness))

    def ppf(self, level: Any) -> Floats:
        angles = self.tail_weight * (np.arcsinh(special.ndtri(level)) + self.skewness)
        return self.center + self.spread / self.tail_weight * np.sinh(angles)


def _compute_standard_scores(z: Any, angle: Any, normal: Any, tail: Any) -> list[Any]:
    """Return the scores at a spread of 1, where ``normal = sinh(angle - skewness)``.

    `z` is the standardized response times the tail weight `tail`, and `angle` is asinh(z) / tail.
    """
    shift, square = normal**3 / np.sqrt(1 + normal**2), 1 + z**2
    slope = shift / (tail * np.sqrt(square)) + z / square
    return [tail * slope, (z * slope - 1) / 2, shift, shift * angle - z * slope]


class _SinhArcsinhRows(_StandardizedRows):
    @cached_property
    def _transforms(self) -> tuple[Floats, Floats, Floats, Floats]:
        tail = np.exp(self.linear[3])
        z = self.residuals * np.sqrt(self.precision) * tail
        angle = np.arcsinh(z) / tail
        return z, angle, np.sinh(angle - self.linear[2]), tail

    @cached_property
    def _scores(self) -> list[Floats]:
        return _compute_standard_scores(*self._transforms)

    @cached_property
    def _standard_information(self) -> dict[tuple[int, int], Any]:
        skewness, log_tail = (x if np.ptp(x) else np.ravel(x)[:1] for x in self.linear[2:])
        tail = np.exp(log_tail)[:, None]
        angles = np.arcsinh(_NODES) + skewness[:, None]
        scores = _compute_standard_scores(np.sinh(tail * angles), angles, _NODES, tail)
        return {(j, k): (scores[j] * scores[k]) @ _WEIGHTS for k in range(4) for j in range(k + 1)}

    def compute_log_density(self) -> Floats:
        z, _, normal, _ = self._transforms
        jacobian = np.log(self.precision * (1 + normal**2) / (1 + z**2))
        return (jacobian - _LOG_TWO_PI - normal**2) / 2

    def compute_score(self, index: int) -> Floats:
        return self._scores[index] * (1.0 if index else np.sqrt(self.precision))

    def compute_information(self, first: int, second: int) -> Any:
        power = ((first == 0) + (second == 0)) / 2
        return self._standard_information[first, second] * self.precision**power


@dataclass(frozen=True)
class SinhArcsinh(LocationFamily):
    """Jones and Pewsey's distribution. It is normal at a skewness of 0 and a tail weight of 1."""

    predictor_count: int = 4

    name, likelihood, formula_count = "sinh_arcsinh", _SinhArcsinhRows, 4
    further_parameters = (
        Parameter("scale", LOG),
        Parameter("skewness", IDENTITY, ridge=_SHAPE_RIDGE, radius=2.5),
        Parameter("tail_weight", LOG, ridge=_SHAPE_RIDGE, radius=1.2),
    )

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("location", self.link), *self.further_parameters

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        return [*super().guess_values(y, mean, weights), 0.0, 0.0]

    def regularize_shape(self) -> SinhArcsinh:
        return _RegularizedSinhArcsinh(self.link, self.response_mean)

    def compute_expectation(self, linear: Floats) -> Floats:
        center, scale, skewness, tail = self.compute_parameters(linear, 1.0).values()
        bessel = special.kv((tail + 1) / 2, 0.25) + special.kv((tail - 1) / 2, 0.25)
        moment = np.exp(0.25) / np.sqrt(8 * np.pi) * bessel  # the mean of cosh(tail * asinh(Z))
        return center + np.sqrt(scale) / tail * np.sinh(tail * skewness) * moment

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        center, scale, skewness, tail = parameters
        return SinhArcsinhDistribution(center, np.sqrt(scale / weights), skewness, tail)


@dataclass(frozen=True)
class _RegularizedSinhArcsinh(SinhArcsinh):
    def get_ridge(self, index: int, weights: Any) -> Any:
        return _REGULARIZED_RIDGE * (index > 1)
