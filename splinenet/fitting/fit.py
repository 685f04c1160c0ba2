"""A fitted model as a value, which holds no rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import DataSummary
from splinenet.design.design import Design
from splinenet.families import Family, RowState
from splinenet.fitting.autoregression import Autoregression
from splinenet.formula import Batch, ModelSpec
from splinenet.linalg.chunks import DesignChunk
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.sandwich import Sandwich
from splinenet.terms import Component, Term

_MAX_LISTED_NAMES = 10
# With a predictor for the scale, each predictor's error adds to the variance of the other's scores.
# For normal noise the excess is 2 to 4 times edf / nobs.
_WEIGHT_ERROR_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with its estimates.

    Attributes
    ----------
    separated
        Whether some estimates diverge.
    aliased, estimability
        As in `splinenet.fitting.aliasing.Identification`.
    test_sandwich
        A sandwich that only the tests of coefficients and terms use.
    candidate_counts
        For each term that a search selected, the number of candidates.
    autoregression
        The errors' process. A pass that assumes independent rows then needs `whiten_fit`.
    """

    encoding: ModelSpec
    data_summary: DataSummary
    method: str
    family: Family
    posterior: Posterior
    deviance: float
    converged: bool
    separated: bool = False
    aliased: tuple[str, ...] = ()
    estimability: Floats | None = None
    test_sandwich: Sandwich | None = None
    candidate_counts: Mapping[str, int] = field(default_factory=dict)
    autoregression: Autoregression | None = None

    @property
    def design(self) -> Design:
        return self.posterior.design

    @property
    def nobs(self) -> int:
        return self.data_summary.size

    @property
    def edf(self) -> float:
        return self.posterior.total_edf

    @property
    def df_resid(self) -> float:
        return self.nobs - self.edf

    @property
    def scale(self) -> float:
        return self.posterior.scale

    @property
    def scale_estimated(self) -> bool:
        return self.posterior.scale_df < np.inf

    @property
    def uses_quasi_likelihood(self) -> bool:
        """Whether the scale was estimated for a family that has no such parameter."""
        return self.family.has_quasi_likelihood and self.scale_estimated

    @property
    def is_noise_free(self) -> bool:
        """Whether the residuals are rounding error."""
        summary, (low, high) = self.data_summary, self.data_summary.response
        if self.family.is_least_squares or low == high:
            return (
                low == high
                or self.deviance <= summary.weight * (1e-9 * (high - low) + 1e-15 * abs(high)) ** 2
            )
        minimum = self.family.compute_min_scale(summary.weight / summary.size)
        return not self.family.has_unit_scale and self.scale < 1e6 * minimum

    @cached_property
    def test_posterior(self) -> Posterior:
        """The posterior that tests of terms use."""
        posterior = self.posterior
        if self.family.scale_predictor and posterior.sandwich is None and posterior.penalty.any():
            inflation = 1 + _WEIGHT_ERROR_FACTOR * self.edf / self.nobs
            return replace(posterior, scale=posterior.scale * inflation)
        if self.test_sandwich is None:
            return self.posterior
        return replace(self.posterior, sandwich=self.test_sandwich)

    def count_searches(self, components: Iterable[Component]) -> float:
        """Return how many sets of columns a search could have selected in place of these."""
        counts = (
            self.candidate_counts.get(label, 1) for label in {c.term.label for c in components}
        )
        return float(np.exp(min(sum(map(np.log, counts)), 700)))

    def find_intercept_terms(self, by: str, predictor: int = 0) -> list[Term]:
        """Return the terms that give each level of the factor `by` its own intercept."""
        levels = self.encoding.levels
        columns = next(v.expression.columns for v in self.encoding.variables if v.key == by)
        return [
            term
            for term in self.design.terms
            if term.variables
            and term.predictor == predictor
            and all(
                v.as_labels
                and v.expression.columns == columns
                and set(levels[v.key]) == set(levels[by])
                for v in term.variables
            )
        ]

    def compute_linear(self, batch: Batch, chunk: DesignChunk) -> Floats:
        """Return the linear predictor, offset included, on one chunk of the design."""
        linear = self.posterior.compute_linear(chunk)
        return linear if batch.offset is None else linear + batch.offset

    def predict_linear(self, batch: Batch) -> Floats:
        return self.design.map_chunks(batch, self.compute_linear)

    def evaluate_rows(self, batch: Batch, chunk: DesignChunk) -> RowState:
        return self.family.evaluate_rows(batch, self.compute_linear(batch, chunk))

    @property
    def warning_messages(self) -> list[str]:
        messages = []
        if self.separated:
            messages.append(
                f"Separation: {self.encoding.response} is constant over part of the data, so the "
                "fitted means there are at the bound of their range, and the coefficients and "
                "intervals for that part are not informative."
            )
        elif self.scale_estimated and self.df_resid < 0.5:
            messages.append(
                f"df_resid={self.df_resid:.1g} is below 0.5: the model interpolates the data, so "
                "the standard errors are invalid. Reduce k or remove terms."
            )
        if not self.converged:
            messages.append("The fit did not converge; try a simpler model, or a smaller k.")
        if self.aliased:
            names = ", ".join(self.aliased[:_MAX_LISTED_NAMES]) + ", ..." * (
                len(self.aliased) > _MAX_LISTED_NAMES
            )
            messages.append(
                f"The data cannot separate all of {names} from the rest of the model: the part "
                "that repeats other terms, or that no row reaches, is not identified. It is fixed "
                "at zero and has no test."
            )
        return messages
