"""Families for a continuous response."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.errors import OptionError
from splinenet.families.base import Family, RowState
from splinenet.families.compound_poisson import CompoundPoissonDistribution
from splinenet.families.distributions import (
    DensityDistribution,
    Distribution,
    GammaDistribution,
    InverseGaussianDistribution,
    NormalDistribution,
    TweedieDistribution,
)
from splinenet.families.location_scale import GaussianScale
from splinenet.families.positive import CompoundPoisson, GammaScale


@dataclass(frozen=True)
class Gaussian(Family):
    name, statsmodels_name = "gaussian", "Gaussian"
    default_link = canonical_link = "Identity"
    mean_range = (-np.inf, np.inf)

    @property
    def formula_names(self) -> tuple[str, ...]:
        return ("scale",)

    def add_formulas(self, names: Collection[str]) -> Family:
        return GaussianScale(self.link).add_formulas(names)

    @property
    def is_least_squares(self) -> bool:
        return self.link.is_identity

    @cached_property
    def linear_range(self) -> tuple[float, float]:
        low, high = self.link.find_preimage(*self.mean_range)
        # The inverse link gives negative means on its other branch.
        is_mirrored = self.response_mean < 0 and self.link.compute_mean(np.array(-1.0)) < 0
        return (-high, -low) if is_mirrored else (low, high)

    def compute_variance(self, mean: Floats) -> Any:
        return np.ones_like(mean)

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        return (response - mean) ** 2

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        return NormalDistribution(mean, variance)

    def compute_deviance_df(self, state: RowState, scale: float) -> float:
        return len(state.mean)

    def guess_linear(self, response: Floats) -> Floats:
        # Means of the other sign may be outside the image of the link.
        ratios = np.maximum(response / (self.response_mean or 1.0), -0.8)
        return super().guess_linear(ratios * self.response_mean)

    def compute_quantile(
        self, level: Any, mean: Floats, se: Any, scale: float, weights: Any, df: float = np.inf
    ) -> Floats:
        return mean + special.stdtrit(df, level) * np.sqrt(se**2 + scale / weights)

    def compute_quantile_residuals(
        self, y: Floats, mean: Floats, scale: float, weights: Any
    ) -> Floats:
        return (y - mean) * np.sqrt(weights / max(scale, 1e-300))


@dataclass(frozen=True)
class Gamma(Family):
    name, statsmodels_name = "gamma", "Gamma"
    concave_links = ("Log",)

    @property
    def formula_names(self) -> tuple[str, ...]:
        return ("scale",)

    def add_formulas(self, names: Collection[str]) -> Family:
        return GammaScale(self.link).add_formulas(names)

    def compute_variance(self, mean: Floats) -> Floats:
        return mean * mean

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        return 2 * ((response - mean) / mean - np.log(response / mean))

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        return GammaDistribution(mean, variance)

    def compute_deviance_df(self, state: RowState, scale: float) -> float:
        shape = state.weights / scale
        # The series replaces log - digamma where that difference cancels.
        direct = 2 * shape * (np.log(shape) - special.digamma(shape))
        return float(np.mean(np.where(shape > 1e4, 1 + 1 / (6 * shape), direct))) * len(state.mean)


@dataclass(frozen=True)
class InverseGaussian(Family):
    name, statsmodels_name = "inverse_gaussian", "InverseGaussian"

    def compute_variance(self, mean: Floats) -> Floats:
        return mean * mean * mean

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        return ((response - mean) / mean) ** 2 / response

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        return InverseGaussianDistribution(mean, variance)

    def compute_deviance_df(self, state: RowState, scale: float) -> float:
        return len(state.mean)


@dataclass(frozen=True)
class Tweedie(Family):
    """V(mean) = mean^var_power. With `eql`, `llf` is the extended quasi-likelihood."""

    var_power: float = np.nan
    eql: bool = False

    name, statsmodels_name = "tweedie", "Tweedie"

    def __post_init__(self) -> None:
        if not self.var_power >= 1:
            raise OptionError(
                "The Tweedie family needs a var_power of at least 1, as in "
                f"family=sm.families.Tweedie(var_power=1.5), got {self.var_power}."
            )

    def __str__(self) -> str:
        return f"tweedie ({self.var_power:g})"

    @property
    def constants(self) -> dict[str, float]:
        return {"var_power": self.var_power, "eql": self.eql}

    @property
    def formula_names(self) -> tuple[str, ...]:
        return ("scale",) if 1 < self.var_power < 2 else ()

    def add_formulas(self, names: Collection[str]) -> Family:
        values = (float(special.logit(self.var_power - 1)),)
        return CompoundPoisson(self.link, predictor_count=2, values=values, is_fixed=True)

    @property
    def has_likelihood(self) -> bool:
        return 1 < self.var_power <= 2 or self.var_power == 3

    @property
    def attains_bounds(self) -> bool:
        return self.var_power < 2

    @property
    def uses_observed_information(self) -> bool:
        return self.link.name == "Log" and 1 < self.var_power <= 2

    def compute_variance(self, mean: Floats) -> Floats:
        return mean**self.var_power

    def compute_variance_slope(self, mean: Floats) -> Floats:
        return self.var_power * mean ** (self.var_power - 1)

    def compute_unit_deviance(self, response: Floats, mean: Floats) -> Floats:
        ratio, power = response / mean, self.var_power
        scaled = ratio * special.boxcox(ratio, 1 - power) - special.boxcox(ratio, 2 - power)
        deviances = 2 * mean ** (2 - power) * scaled
        if 1 < power < 2:  # a zero was raised to the bound, whose power need not be negligible
            bound = self.response_bounds[0]
            deviances += (response <= bound) * (
                2 * bound ** (2 - power) / (power - 1) / (2 - power)
            )
        return deviances

    def make_distribution(
        self, mean: Floats, variance: Floats, weights: Any
    ) -> DensityDistribution:
        if self.var_power in (2, 3):
            exact = GammaDistribution if self.var_power == 2 else InverseGaussianDistribution
            return exact(mean, variance)
        return TweedieDistribution(mean, variance, self.var_power)

    def make_predictive(self, linear: Floats, scale: float, weights: Any) -> Distribution:
        if self.var_power >= 2:
            return super().make_predictive(linear, scale, weights)
        mean = self._compute_interior_mean(linear)
        return CompoundPoissonDistribution(mean, scale / weights, self.var_power)

    def compute_log_density(self, y: Floats, mean: Floats, scale: float, weights: Any) -> Floats:
        if not self.eql and self.has_likelihood:
            return super().compute_log_density(y, mean, scale, weights)
        # Nelder and Pregibon's extended quasi-likelihood. A zero has its exact probability.
        deviance = (
            self.compute_unit_deviance(y.clip(self.response_bounds[0]), mean) * weights / scale
        )
        variance = scale * self.compute_variance(y) / weights
        return -(deviance + np.log(np.where(y > 0, 2 * np.pi * variance, 1.0))) / 2
