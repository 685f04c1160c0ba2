"""Predictions of any parameter of any family, and intervals that depend on several of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from splinenet.arrays import Floats
from splinenet.design.stacked import StackedDesign, get_multiplier_key
from splinenet.errors import OptionError, require_choice
from splinenet.families import Family
from splinenet.fitting.fit import Fit
from splinenet.fitting.states import predict_predictors
from splinenet.formula import Batch, EncodedRows
from splinenet.prediction.distribution import compute_quantiles
from splinenet.prediction.new_levels import compute_new_level_variances
from splinenet.prediction.rows import Prediction, predict_rows

_DIFFERENCE_STEP = 1e-5


def label_values(encoded: EncodedRows, values: Floats, columns: Any = None) -> Any:
    """Return a series of a vector, or a frame with each row of a matrix as a column."""
    expanded = encoded.expand_rows(np.array(values.T))
    if values.ndim == 1:
        return pd.Series(expanded, encoded.full_index, copy=False)
    return pd.DataFrame(expanded, encoded.full_index, pd.Index(columns, tupleize_cols=False))


def convert_predictors(
    family: Family,
    levels: Any,
    scale: float,
    encoded: EncodedRows,
    linear: Floats,
    which: str,
    choices: tuple[str, ...] = ("mean", "linear"),
) -> Any:
    """Return the prediction `which`, given a row for each linear predictor."""
    parameters = family.compute_parameters(linear[:, :0], scale)
    require_choice("which", which, dict.fromkeys([*choices, *parameters]))
    if which == "mean":
        return label_values(encoded, family.compute_expectation(linear), levels)
    if which == "linear":
        is_frame = len(linear) > 1 or family.response_format == "classes"
        names = levels[1:] if family.response_format == "classes" else family.predictor_names
        return label_values(encoded, linear if is_frame else linear[0], names)
    return label_values(encoded, family.compute_parameters(linear, scale)[which])


def predict_values(fit: Fit, encoded: EncodedRows, which: str) -> Any:
    """Return the mean, the linear predictors, their terms, or a parameter by its name."""
    choices = ("mean", "linear", "terms")
    if isinstance(which, str) and which in (
        choices[2:] if fit.family.is_distributional else choices
    ):
        return predict_rows(fit, encoded, which)
    linear = predict_predictors(fit, encoded.batch)
    model = fit.family, fit.encoding.response_levels, fit.scale
    return convert_predictors(*model, encoded, linear, which, choices)


def compute_response_residuals(fit: Fit, encoded: EncodedRows) -> Any:
    """Return the response less its mean; with levels, their indicators less their probabilities."""
    mean = fit.family.compute_expectation(predict_predictors(fit, encoded.batch))
    y = np.asarray(encoded.batch.response)
    observed = y if mean.ndim == 1 else y == np.arange(len(mean))[:, None]
    return label_values(encoded, observed - mean, fit.encoding.response_levels)


def _compute_link_errors(fit: Fit, batch: Batch, linear: Floats) -> Floats:
    """Return the standard error of the mean on its link's scale, by the delta method."""
    family, design, multipliers = fit.family, fit.design, [np.ones(batch.size)]
    centered = np.vstack([np.zeros(batch.size), linear[1:]])  # the first predictor only shifts it
    for shift in _DIFFERENCE_STEP * np.eye(len(linear))[1:, :, None]:
        means = (
            family.compute_expectation(centered + shift),
            family.compute_expectation(centered - shift),
        )
        above, below = map(family.link.compute_linear, means)
        multipliers.append((above - below) / (2 * _DIFFERENCE_STEP))
    if np.any(multipliers[1:]):
        numeric = {get_multiplier_key(k): each for k, each in enumerate(multipliers)}
        design = StackedDesign.from_design(design)
        batch = replace(batch, numeric=batch.numeric | numeric)
    compute_variance = fit.posterior.make_variance_function()
    return np.sqrt(design.map_chunks(batch, lambda _, chunk: compute_variance(chunk)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _DistributionalPrediction(Prediction):
    """`_linear` is the link of the mean, which may depend on all of `_predictors`."""

    _predictors: Floats

    @np.errstate(all="ignore")
    def _compute_observation_limits(self, mean: Floats, se: Floats, alpha: float) -> list[Floats]:
        """Widen the fitted quantiles: their distance from the median adds to the mean's error."""
        fit, link = self._fit, self._fit.family.link
        if not fit.family.has_likelihood:
            return [np.full(len(mean), np.nan)] * 2
        levels = [alpha / 2, 1 - alpha / 2, 0.5]
        *limits, median = compute_quantiles(fit, self._predictors, self._weights, levels)
        variances = self._linear_se**2
        if self._new_level_variances is not None:
            variances = variances + self._new_level_variances
        center, margin = link.compute_linear(median), special.ndtri(levels[1]) * np.sqrt(variances)
        for sign, limit in zip((-1, 1), limits):
            distance = np.hypot(link.compute_linear(limit) - center, margin)
            widened = link.compute_mean(center + sign * distance)
            widened = np.rint(widened) if fit.family.get_response_step(1.0) else widened
            np.copyto(limit, widened, where=np.isfinite(distance))
        return limits


class _LinearPrediction(Prediction):
    """The first linear predictor, with the column names that statsmodels gives it."""

    predicted = predicted_mean = property(lambda self: self._linear)
    se = se_mean = property(lambda self: self._linear_se)

    def _compute_limits(self, margin: Floats) -> tuple[Floats, Floats]:
        return self._linear - margin, self._linear + margin

    def _compute_observation_limits(self, mean: Floats, se: Floats, alpha: float) -> list[Floats]:
        raise OptionError('obs=True needs the scale of the response; give which="mean".')

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the linear predictor, its standard error and its interval."""
        values = np.column_stack([self._linear, self._linear_se, self.conf_int(alpha=alpha)])
        return pd.DataFrame(values, self.row_labels, ["predicted", "se", "ci_lower", "ci_upper"])


def _make_linear_prediction(fit: Fit, encoded: EncodedRows) -> Prediction:
    if fit.family.response_format == "classes":
        raise OptionError(
            f"A {fit.family} fit has a linear predictor for each level; get_contrast() and "
            "sample_posterior() give their uncertainty."
        )
    compute_variance, design = fit.posterior.make_variance_function(), fit.design.predictors[0]
    linear = design.map_chunks(encoded.batch, fit.compute_linear)
    errors = np.sqrt(design.map_chunks(encoded.batch, lambda _, chunk: compute_variance(chunk)))
    linear, errors = encoded.expand_rows(linear), encoded.expand_rows(errors)
    return _LinearPrediction(fit, linear, errors, None, encoded.full_index)


def make_prediction(
    fit: Fit, encoded: EncodedRows, weights: Floats | None = None, which: str = "mean"
) -> Prediction:
    """`Prediction.from_rows` for any family, or for the linear predictor."""
    family, batch = fit.family, encoded.batch
    require_choice("which", which, ("mean", "linear"))
    if which == "linear":
        return _make_linear_prediction(fit, encoded)
    if not family.is_distributional:
        return Prediction.from_rows(fit, encoded, weights)
    if family.response_format != "number":
        raise OptionError(
            f"A {family} response has no mean for get_prediction; predict() gives each level's "
            "probability, and effect() each term's interval."
        )
    linear = predict_predictors(fit, batch)
    center = family.link.compute_linear(family.compute_expectation(linear))
    center = np.where(np.isfinite(center), center, linear[0])
    if weights is None and batch.weights is not None:
        weights = encoded.expand_rows(batch.weights)
    variances = compute_new_level_variances(fit.posterior, batch)
    return _DistributionalPrediction(
        fit,
        encoded.expand_rows(center),
        encoded.expand_rows(_compute_link_errors(fit, batch, linear)),
        weights,
        encoded.full_index,
        None if variances is None else encoded.expand_rows(variances),
        _predictors=encoded.expand_rows(linear.T).T,
    )
