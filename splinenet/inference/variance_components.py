"""The standard deviations and correlations of the random terms, with confidence intervals.

An estimated variance plus the sampling variance of a level is nearly a scaled chi-square, as in a
balanced analysis of variance. The intervals invert that, so they reach zero and stay finite there.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from splinenet.arrays import Floats
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.reference import compute_critical_value
from splinenet.posterior.variances import LevelPrior

_COLUMNS = ["group", "term", "statistic", "estimate", "lower", "upper"]
_ZERO_SHARE = 1e-5  # of a variance's standard error; below it the variance is at the boundary


class _Moment(NamedTuple):
    """An estimated variance or covariance, and its gradient in the `VarianceModel`'s parameters."""

    value: float
    gradient: Floats


class _Variance(NamedTuple):
    """A variance, and the estimate `total` with `df` degrees of freedom of which it is a part."""

    moment: _Moment
    total: float
    df: float

    @property
    def is_zero(self) -> bool:
        return self.moment.value < _ZERO_SHARE * self.total * (2 / self.df) ** 0.5

    def compute_limits(self, alpha: float) -> list[float]:
        """Return the standard deviation and its interval."""
        value = 0.0 if self.is_zero else self.moment.value
        ratios = self.df / special.chdtri(self.df, [alpha / 2, 1 - alpha / 2])
        return np.sqrt([value, *(value + self.total * (ratios - 1)).clip(0)]).tolist()


class _PriorSummary(NamedTuple):
    """One of the model's priors, whose parameters start at `start`."""

    posterior: Posterior
    prior: LevelPrior
    start: int

    def _pad_parameters(self, values: Floats, scale_value: float) -> Floats:
        padded = np.zeros(len(self.posterior.variance_model.information))
        padded[self.start : self.start + len(values)], padded[-1] = values, scale_value
        return padded

    def compute_moment(self, form: Floats) -> _Moment:
        """Return the trace of `form` times the covariance of a level's coordinates."""
        scale = self.posterior.scale
        value = scale * float(form.diagonal() @ self.prior.variances)
        return _Moment(
            value, self._pad_parameters(scale * np.tensordot(self.prior.directions, form), value)
        )

    def compute_variance(self, form: Floats) -> _Variance:
        model, moment = self.posterior.variance_model, self.compute_moment(form)
        # The variance's own direction has as many degrees of freedom as levels inform it.
        directions = self.prior.directions
        weights = np.tensordot(directions, form) / np.sum(directions**2, axis=(1, 2))
        weights = self._pad_parameters(weights, 0.0)[:-1]
        products = weights @ model.information[:-1]
        own, shared = float(products[:-1] @ weights), float(products[-1])
        df = max(2 * shared**2 / own, 1.0) if own > 0 else 1.0
        error = float(np.linalg.norm(moment.gradient @ model.root))
        return _Variance(moment, max(error * (df / 2) ** 0.5, moment.value), df)

    def compute_correlation(self, first: Floats, second: Floats, alpha: float) -> list[float]:
        """Return the correlation of two combinations of the coordinates, and its interval."""
        a, b = (self.compute_variance(np.outer(row, row)) for row in (first, second))
        if a.is_zero or b.is_zero:
            return [np.nan] * 3
        covariance = self.compute_moment((np.outer(first, second) + np.outer(second, first)) / 2)
        product = (a.moment.value * b.moment.value) ** 0.5
        value = float(np.clip(covariance.value / product, -1, 1))
        relative = a.moment.gradient / a.moment.value + b.moment.gradient / b.moment.value
        gradient = covariance.gradient / product - value * relative / 2
        error = np.linalg.norm(gradient @ self.posterior.variance_model.root)
        # Fisher's transformation applies to the correlation that sampling error has attenuated.
        attenuation = min(product / (a.total * b.total) ** 0.5, 1 - 1e-9)
        margin = attenuation * error / (1 - (attenuation * value) ** 2)
        margin *= compute_critical_value(max(min(a.df, b.df) - 1, 1), alpha)
        limits = np.tanh(np.arctanh(attenuation * value) + np.array([-margin, margin]))
        return [value, *(limits / attenuation).clip(-1, 1)]

    def iter_rows(self, alpha: float) -> Iterator[list[object]]:
        term, level_map = self.prior.term, self.prior.level_map
        gram = (self.posterior.joint or self.posterior).hessian.gram_diagonal[self.prior.indices]
        forms = term.make_variance_forms(level_map, gram.sum(axis=0))
        prefix = term.label.removesuffix(term.label.rpartition(" ~ ")[2])  # names the predictor
        for name, form in forms.items():
            yield [
                term.group_key,
                prefix + name,
                "sd",
                *self.compute_variance(form).compute_limits(alpha),
            ]
        for slots in term.correlated_slots:
            for (a, first), (b, second) in combinations(list(zip(forms, level_map))[slots], 2):
                values = self.compute_correlation(first, second, alpha)
                yield [term.group_key, f"{prefix}{a}, {b}", "correlation", *values]


def build_variance_table(posterior: Posterior, alpha: float) -> pd.DataFrame:
    """Return the rows of each random term in formula order, then that of an estimated scale."""
    compute_critical_value(np.inf, alpha)  # validates alpha
    model, by_start, start = posterior.variance_model, {}, 0
    for prior in model.priors:
        by_start[prior.term.start] = list(_PriorSummary(posterior, prior, start).iter_rows(alpha))
        start += len(prior.directions)
    rows = [row for _, own in sorted(by_start.items()) for row in own]
    if np.isfinite(posterior.scale_df):
        df = max(2 / float(model.root[-1] @ model.root[-1] or np.inf), 1.0)
        variance = _Variance(_Moment(posterior.scale, np.empty(0)), posterior.scale, df)
        rows.append(["Residual", "", "sd", *variance.compute_limits(alpha)])
    return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[3:], float))


def compute_random_variances(posterior: Posterior) -> pd.Series:
    """Return the variance of each random effect, by its term's label and its slope's name."""
    values, joint = {}, posterior.joint or posterior
    for prior in sorted(posterior.variance_model.priors, key=lambda each: each.term.start):
        sums = joint.hessian.gram_diagonal[prior.indices].sum(axis=0)
        for name, form in prior.term.make_variance_forms(prior.level_map, sums).items():
            label = prior.term.label + ("" if name == "Intercept" else f":{name}")
            values[label] = posterior.scale * form.diagonal() @ prior.variances
    return pd.Series(values, dtype=float)
