"""Predictions for new rows, with their standard errors and intervals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.errors import DataError, require_choice, require_flags
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, EncodedRows, ModelSpec
from splinenet.formula.diagnosis import warn_user
from splinenet.formula.encoding import read_row_arguments
from splinenet.formula.tables import DataTable
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.posterior.reference import compute_critical_value
from splinenet.prediction import new_levels
from splinenet.prediction.uncertainty import warn_uncertain

_EXTRAPOLATION_MARGIN = 1.0  # in training ranges beyond the nearer end

type Limits = dict[str, tuple[float, float]]


class _UnwarnedRows(EncodedRows):
    """New rows, none of which is far enough from the training data to have had a warning."""


@dataclass(frozen=True, eq=False)
class RowChecker:
    """The checks on rows to predict at. It holds none of the fit's matrices."""

    limits: Limits
    design: Design
    estimability: Floats | None

    @classmethod
    def from_fit(cls, fit: Fit) -> RowChecker:
        return cls(compute_extrapolation_limits(fit), Design(fit.design.terms), fit.estimability)

    def check_rows(self, encoded: EncodedRows) -> EncodedRows:
        """Warn of far rows, and treat as missing each row that depends on an aliased column."""
        if not warn_extrapolation(encoded, self.limits):
            encoded = _UnwarnedRows(encoded.batch, encoded.kept, encoded.full_index)
        if self.estimability is None:
            return encoded
        estimable = np.abs(self.design.multiply_vector(encoded.batch, self.estimability)) < 1
        if estimable.all():
            return encoded
        warn_user(
            f"The prediction is not estimable, and is NaN, in {np.sum(~estimable):,} of "
            f"{len(estimable):,} rows, first at {encoded.describe_row(int(estimable.argmin()))}: "
            "it depends on a coefficient that the training data do not identify, as for a "
            "combination of levels that had no rows."
        )
        kept = encoded.expand_rows(estimable.astype(float)) == 1
        return replace(encoded, batch=encoded.batch.take(np.flatnonzero(estimable)), kept=kept)


def encode_new(fit: Fit, data: Any, offset: Any) -> EncodedRows:
    """Encode and check rows to predict at."""
    return RowChecker.from_fit(fit).check_rows(fit.encoding.encode(data, offset=offset))


def _warn_out_of_range(fit: Fit, encoded: EncodedRows, linear: Floats) -> None:
    """Warn of rows whose linear predictor has no mean within the family's range."""
    family, (low, high) = fit.family, fit.family.linear_range
    if family.restricts_linear and (outside := (linear < low) | (linear > high)).any():
        row = int(outside.argmax())
        warn_user(
            f"The linear predictor is {linear[row]:g} at {encoded.describe_row(row)}, outside the "
            f"range [{low:g}, {high:g}] in which the {family.link} link gives a {family} mean; "
            "the mean there is the nearest bound. The default link has no such limit."
        )


def warn_extrapolation(encoded: EncodedRows, limits: Limits) -> bool:
    """Warn of rows outside the `compute_extrapolation_limits`. Return whether there are any."""
    is_far = False
    for key, (low, high) in limits.items() if encoded.batch.size else ():
        values = encoded.batch.numeric[key]
        minimum, maximum = (values[0],) * 2 if len(values) == 1 else (values.min(), values.max())
        if minimum < low or maximum > high:
            is_far, row = True, int(((values < low) | (values > high)).argmax())
            warn_user(
                f"{key} is far outside its training range at {encoded.describe_row(row)}; the "
                "smooth is extrapolated linearly there."
            )
    return is_far


def read_new_weights(encoding: ModelSpec, data: Any, weights: Any) -> Floats | None:
    """Return the weights of all new rows: those given, or the fit's column if they have it."""
    if weights is None and encoding.arguments.get("weights") is None:
        return None
    table = DataTable(data)
    if weights is None and (weights := encoding.arguments["weights"]) not in table.names:
        return None
    values = read_row_arguments(table, {"weights": weights})["weights"].values
    for index in np.flatnonzero((values < 0) | np.isinf(values))[:1]:
        raise DataError(
            f"The weight of row {table.index[index]} is {values[index]:g}, but weights must "
            "be finite and not negative."
        )
    return np.where(values > 0, values, np.nan)


def replace_arguments(
    encoding: ModelSpec, data: Any, rows: EncodedRows, offset: Any = None, weights: Any = None
) -> EncodedRows:
    """Return the training rows `rows` of `data` with another `offset` or other `weights`."""
    batch, kept = rows.batch, slice(None) if rows.kept is None else rows.kept
    if offset is not None:
        encoded = encoding.encode(data, offset=offset)
        batch = replace(batch, offset=encoded.expand_rows(np.asarray(encoded.batch.offset))[kept])
    if weights is not None:
        batch = replace(batch, weights=np.asarray(read_new_weights(encoding, data, weights))[kept])
    return EncodedRows(batch, None, rows.index)


def compute_extrapolation_limits(fit: Fit) -> Limits:
    """Return how far each smooth's covariate may go before it is far beyond the data."""
    limits = {}
    for term in fit.design.terms:
        for margin in term.margins:
            if margin.period is None and not margin.holds_ends:
                low, high = fit.data_summary.ranges[margin.key]
                limits[margin.key] = (
                    low - _EXTRAPOLATION_MARGIN * (high - low),
                    high + _EXTRAPOLATION_MARGIN * (high - low),
                )
    return limits


def iter_term_values(fit: Fit, batch: Batch) -> Iterator[Floats]:
    """Yield each component's part of its linear predictor."""
    params = pad_columns(fit.posterior.params)
    for term in fit.design.terms:
        # Without orthogonalizations, each term has only its own columns.
        values = Design((term,)).map_chunks(batch, lambda _, chunk: chunk.multiply_vector(params))
        for component in term.components:
            is_own = term.level_key is None or batch.codes[term.level_key] == component.level
            yield values if is_own is True else np.where(is_own, values, 0.0)


def predict_rows(fit: Fit, encoded: EncodedRows, which: str) -> pd.Series | pd.DataFrame:
    """Return the mean, the linear predictor, or each term's part of it."""
    require_choice("which", which, ("mean", "linear", "terms"))
    if which == "terms":
        labels = [component.label for component in fit.design.components]
        values = encoded.expand_rows(np.array([*iter_term_values(fit, encoded.batch)]).T)
        return pd.DataFrame(values, encoded.full_index, labels)
    linear = fit.design.map_chunks(encoded.batch, fit.compute_linear)
    if which == "mean":
        _warn_out_of_range(fit, encoded, linear)
    if isinstance(encoded, _UnwarnedRows):
        warn_uncertain(fit, encoded, linear)
    values = fit.family.compute_mean(linear) if which == "mean" else linear
    return pd.Series(encoded.expand_rows(values), encoded.full_index, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Predictions with their uncertainty, as `Results.get_prediction` returns them."""

    _fit: Fit
    _linear: Floats
    _linear_se: Floats
    _weights: Floats | None
    row_labels: pd.Index
    _new_level_variances: Floats | None = None

    @classmethod
    def from_rows(cls, fit: Fit, encoded: EncodedRows, weights: Floats | None = None) -> Prediction:
        """Predict at encoded rows. `weights`, one for every row, replace the batch's own."""
        compute_variance = fit.posterior.make_variance_function()

        def predict_chunk(batch: Batch, chunk: DesignChunk) -> Floats:
            linear, variance = fit.compute_linear(batch, chunk), compute_variance(chunk)
            return np.column_stack([linear, np.sqrt(variance)])

        values = fit.design.map_chunks(encoded.batch, predict_chunk).reshape(-1, 2)
        _warn_out_of_range(fit, encoded, values[:, 0])
        if isinstance(encoded, _UnwarnedRows):
            warn_uncertain(fit, encoded, *values.T)
        linear, se = encoded.expand_rows(values).T
        if weights is None and encoded.batch.weights is not None:
            weights = encoded.expand_rows(encoded.batch.weights)
        variances = new_levels.compute_new_level_variances(fit.posterior, encoded.batch)
        variances = None if variances is None else encoded.expand_rows(variances)
        return cls(fit, linear, se, weights, encoded.full_index, variances)

    def __repr__(self) -> str:
        return f"<splinenet prediction for {len(self.row_labels):,} rows: see summary_frame()>"

    @property
    def predicted_mean(self) -> Floats:
        """The mean of each row."""
        return self._fit.family.compute_mean(self._linear)

    @property
    def se_mean(self) -> Floats:
        """The standard error of each mean, by the delta method."""
        family = self._fit.family
        linear = self._linear.clip(*family.linear_range)
        slopes = np.abs(family.link.compute_slope(linear, self.predicted_mean))
        return self._linear_se * np.where(np.isnan(slopes), 0.0, slopes)

    predicted, se = predicted_mean, se_mean

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Return a lower and an upper limit for each mean, or with `obs` each new observation."""
        require_flags(obs=obs)
        margin = compute_critical_value(self._fit.posterior.df, alpha) * self._linear_se
        if obs:
            limits = self._compute_observation_limits(self.predicted_mean, self.se_mean, alpha)
            return np.column_stack(limits)
        return np.column_stack(self._compute_limits(margin))

    def _compute_limits(self, margin: Floats) -> tuple[Floats, Floats]:
        return self._fit.family.compute_mean_limits(self._linear, margin)

    def _compute_observation_limits(self, mean: Floats, se: Floats, alpha: float) -> list[Floats]:
        fit, family = self._fit, self._fit.family
        weights = 1.0 if self._weights is None else self._weights * family.weight_multiplier
        df: Any = fit.posterior.scale_df
        if self._new_level_variances is not None:
            is_new, mean, se = self._new_level_variances > 0, mean.copy(), se.copy()
            variances = (self._linear_se**2 + self._new_level_variances)[is_new]
            mean[is_new], se[is_new] = new_levels.integrate_means(
                family, self._linear[is_new], variances
            )
            df = np.where(is_new, new_levels.compute_new_level_df(fit.posterior), df)
        return [
            family.compute_quantile(level, mean, se, fit.scale, weights, df)
            for level in (alpha / 2, 1 - alpha / 2)
        ]

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the mean, its standard error, and intervals for it and for a new observation.

        Examples
        --------
        >>> import splinenet as sn
        >>> res = sn.gam("y ~ 1", {"y": [3, 5, 4, 6, 2, 4]}, family="poisson").fit()
        >>> res.get_prediction().summary_frame().iloc[0].round(2).tolist()
        [4.0, 0.82, 2.68, 5.97, 1.0, 9.0]
        """
        mean, se = self.predicted_mean, self.se_mean
        limits = (
            *self.conf_int(alpha=alpha).T,
            *self._compute_observation_limits(mean, se, alpha),
        )
        names = [
            "mean",
            "mean_se",
            "mean_ci_lower",
            "mean_ci_upper",
            "obs_ci_lower",
            "obs_ci_upper",
        ]
        return pd.DataFrame(np.array([mean, se, *limits]).T, self.row_labels, names, copy=False)
