"""A smoothed pinball loss, scaled so that it can stand in for a log-likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.families.base import Family
from splinenet.families.distributional import Parameter, RowLikelihood
from splinenet.families.distributions import Distribution
from splinenet.families.location_scale import LocationFamily


class _QuantileRows(RowLikelihood):
    @cached_property
    def _residuals(self) -> Floats:
        return (self.y - self.linear[0]) / self.family.bandwidth

    @cached_property
    def _below(self) -> Floats:
        """The smoothed indicator of a response below the quantile."""
        return 1 / (1 + np.exp(np.minimum(self._residuals, 300.0)))

    def compute_log_density(self) -> Floats:
        family, residuals = self.family, self._residuals
        smoothing = np.log1p(np.exp(-np.abs(residuals)))
        loss = family.level * residuals - np.minimum(residuals, 0) + smoothing
        return -self.weights * family.rate * family.bandwidth * loss

    def compute_score(self, index: int) -> Floats:
        return self.weights * self.family.rate * (self.family.level - self._below)

    def compute_information(self, first: int, second: int) -> Any:
        return self.weights * self.family.rate * self.family.density


@dataclass(frozen=True)
class Quantile(LocationFamily):
    """The loss of Fasiolo, Wood, Zaffran, Nedellec and Goude, which a fit calibrates.

    Attributes
    ----------
    q
        The quantile that is estimated.
    level, bandwidth
        The pinball loss at `level` is convolved with a logistic kernel of this scale.
    density
        The mean of that kernel over the residuals.
    rate
        The multiplier of the loss at which the variance of its score equals its information.
    """

    q: float = 0.5
    level: float = 0.5
    bandwidth: float = 1.0
    density: float = 1.0
    rate: float = 1.0

    name, likelihood, formula_count = "quantile", _QuantileRows, 1
    takes_quantile = True

    def __str__(self) -> str:
        return f"quantile ({self.q:g})"

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("quantile", self.link),)

    @property
    def constants(self) -> dict[str, float]:
        return {"q": self.q, "bandwidth": self.bandwidth, "rate": self.rate}

    @property
    def has_likelihood(self) -> bool:
        return False

    @property
    def summary_rows(self) -> list[tuple[str, float, bool]]:
        return [("Loss Bandwidth", self.bandwidth, False)]

    def is_comparable(self, other: Family) -> bool:
        return isinstance(other, Quantile) and other.q == self.q

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        return []

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        raise self.make_likelihood_error()
