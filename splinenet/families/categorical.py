"""Families for a response with levels, which is coded from 0. A weight counts repeated rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Ints, Mask
from splinenet.data.source import Source
from splinenet.families.distributional import (
    IDENTITY,
    LOG,
    RIDGE,
    DistributionalFamily,
    Parameter,
    RowLikelihood,
)
from splinenet.families.distributions import Distribution
from splinenet.formula import Batch

_GAP_BOUNDS = (-20.0, 5.0)  # of the log distance between adjacent cut points


class LevelDistribution(NamedTuple):
    """`probabilities` has a row for each level."""

    probabilities: Floats

    def cdf(self, y: Floats) -> Floats:
        codes = np.arange(len(self.probabilities))[:, None]
        return (self.probabilities * (codes <= y)).sum(axis=0).clip(0, 1)

    def ppf(self, level: Any) -> Floats:
        return (self.probabilities[:-1].cumsum(axis=0) < level).sum(axis=0, dtype=float)


@dataclass(frozen=True)
class CategoricalFamily(DistributionalFamily):
    """`labels` are the levels as text, and `shares` their weighted frequencies."""

    labels: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()

    default_link = "Identity"
    mean_range = (-np.inf, np.inf)
    accepts_labels = True
    formula_count = 1
    has_exact_information = True

    @abstractmethod
    def compute_probabilities(self, linear: Floats) -> Floats:
        """Return a row for each level."""

    @property
    def has_frequency_weights(self) -> bool:
        return True

    def bind_levels(self, levels: Sequence[Any]) -> Self:
        return replace(self, labels=tuple(map(str, levels)))

    def adapt_to_data(self, source: Source, scale: float | None) -> Self:
        def count_levels(batch: Batch) -> Any:
            codes = np.asarray(batch.response).astype(int)
            return np.bincount(codes, batch.weights, len(self.labels))

        counts = source.reduce(count_levels)
        return replace(self, shares=tuple((counts / counts.sum()).tolist()))

    def mark_unsupported(self, response: Floats) -> Mask:
        return np.zeros(len(response), bool)

    def get_response_step(self, weights: Any) -> Any:
        return 1.0

    def compute_expectation(self, linear: Floats) -> Floats:
        return self.compute_probabilities(linear)

    def make_row_distribution(self, parameters: Sequence[Floats], weights: Any) -> Distribution:
        linear = np.array(parameters[: self.predictor_count])
        return LevelDistribution(self.compute_probabilities(linear))


class _MultinomialRows(RowLikelihood):
    @cached_property
    def _logs(self) -> Floats:
        return self.family.compute_log_probabilities(np.array(self.linear))

    @cached_property
    def _probabilities(self) -> Floats:
        return np.exp(self._logs[1:])

    def compute_log_density(self) -> Floats:
        logs = np.take_along_axis(self._logs, self.y.astype(int)[None], 0)[0]
        if share := self.family.prior_share:
            logs = (1 - share) * logs + share * (self.family.shares @ self._logs)
        return self.weights * logs

    def compute_score(self, index: int) -> Floats:
        share, indicators = self.family.prior_share, self.y == index + 1
        target = (1 - share) * indicators + share * self.family.shares[index + 1]
        return self.weights * (target - self._probabilities[index])

    def compute_information(self, first: int, second: int) -> Any:
        probabilities = self._probabilities
        return self.weights * probabilities[first] * ((first == second) - probabilities[second])


@dataclass(frozen=True)
class Multinomial(CategoricalFamily):
    """Each linear predictor is the log odds of a level against the first.

    `prior_share` of each row's response is replaced by `shares`, as a prior against separation.
    """

    prior_share: float = 0.0

    name, likelihood, response_format = "multinomial", _MultinomialRows, "classes"

    def bind_levels(self, levels: Sequence[Any]) -> Self:
        return replace(super().bind_levels(levels), predictor_count=len(levels) - 1)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(label, IDENTITY, ridge=RIDGE) for label in self.labels[1:])

    def describe_link(self) -> str:
        return "logit"

    def guess_linear(self, response: Floats) -> Floats:
        return np.full(np.shape(response), np.log(self.shares[1] / self.shares[0]))

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        return np.log(np.divide(self.shares[2:], self.shares[0])).tolist()

    def compute_log_probabilities(self, linear: Floats) -> Floats:
        logs = np.pad(np.atleast_2d(linear), [(1, 0), (0, 0)])
        logs -= logs.max(axis=0)
        return logs - np.log(np.exp(logs).sum(axis=0))

    def compute_probabilities(self, linear: Floats) -> Floats:
        return np.exp(self.compute_log_probabilities(linear))


def _make_edges(log_gaps: Sequence[float]) -> Floats:
    """Return the cut points, of which the first is 0, between two infinite ones."""
    return np.array([-np.inf, 0.0, *np.cumsum(np.exp(log_gaps)), np.inf])


class _OrdinalRows(RowLikelihood):
    """A level's probability is the product of `_tails` and of 1 - exp(-gap)."""

    @cached_property
    def _codes(self) -> Ints:
        return self.y.astype(int)

    @cached_property
    def _tails(self) -> Floats:
        """The probabilities of at least and of at most the row's level."""
        edges, linear = _make_edges(self.linear[1:]), self.linear[0]
        distances = [edges[:-1][self._codes] - linear, linear - edges[1:][self._codes]]
        return 1 / (1 + np.exp(np.minimum(distances, 300.0)))

    def compute_log_density(self) -> Floats:
        constants = np.log(-np.expm1(-np.diff(_make_edges(self.linear[1:]))))
        return self.weights * (np.log(self._tails[0] * self._tails[1]) + constants[self._codes])

    @cached_property
    def _location_score(self) -> Floats:
        return self.weights * (self._tails[1] - self._tails[0])

    def compute_score(self, index: int) -> Floats:
        if not index:
            return self._location_score
        gap = np.exp(self.linear[index])
        own = self.weights * (1 - self._tails[1] + 1 / np.expm1(gap))
        return gap * (own * (self._codes == index) - self._location_score * (self._codes > index))

    def compute_information(self, first: int, second: int) -> Any:
        """Return the observed information, which is positive and cheaper than the expected."""
        return self.weights * (self._tails * (1 - self._tails)).sum(axis=0)


@dataclass(frozen=True)
class Ordinal(CategoricalFamily):
    """The log odds of a level above the j-th are the linear predictor less the j-th cut point."""

    name, likelihood, response_format = "ordinal", _OrdinalRows, "ordered"
    has_confounded_constants = True

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        gaps = (Parameter(f"gap {label}", LOG, _GAP_BOUNDS) for label in self.labels[1:-1])
        return Parameter("latent", self.link, ridge=RIDGE), *gaps

    def describe_link(self) -> str:
        return "cumulative logit"

    @property
    def cut_points(self) -> Floats:
        """The thresholds between adjacent levels. The first is 0, since there is an intercept."""
        return _make_edges(self.values)[1:-1]

    @property
    def summary_rows(self) -> list[tuple[str, float, bool]]:
        rows = zip(self.labels, self.labels[1:], self.cut_points)
        return [(f"Cut {below}|{above}", value, not value) for below, above, value in rows]

    def guess_linear(self, response: Floats) -> Floats:
        return np.full(np.shape(response), -special.logit(self.shares[0]))

    def guess_values(self, y: Floats, mean: Floats, weights: Any) -> list[float]:
        return np.log(np.diff(special.logit(np.cumsum(self.shares[:-1])))).tolist()

    def compute_probabilities(self, linear: Floats) -> Floats:
        edges, linear = _make_edges(self.values)[:, None], np.atleast_2d(linear)
        tails = special.expit(linear - edges[:-1]) * special.expit(edges[1:] - linear)
        return tails * -np.expm1(-np.diff(edges, axis=0))
