"""The fitted distribution of a new response: its quantiles, distribution function and density."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from splinenet.arrays import Floats, Mask
from splinenet.errors import OptionError
from splinenet.families import Family
from splinenet.families.base import RESIDUAL_SEED
from splinenet.fitting.fit import Fit
from splinenet.fitting.states import predict_predictors
from splinenet.formula import Batch, EncodedRows, ModelSpec
from splinenet.formula.reading import read_rows
from splinenet.formula.tables import DataTable
from splinenet.prediction.rows import RowChecker, encode_new, read_new_weights

_ROUNDING = 0.01  # a rate that was rounded to a few digits still gives its count within this


def list_weight_columns(encoding: ModelSpec, names: Collection[str]) -> list[str]:
    """Return those of `names` that give the numbers of trials of a `cbind` response."""
    columns = encoding.outcome.expression.columns if encoding.outcome.fields else ()
    return list(columns) if set(columns) <= set(names) else []


def read_weights(encoding: ModelSpec, data: Any, weights: Any) -> Floats | None:
    """`read_new_weights`; by default, times the trials if `data` has the columns of `cbind`."""
    values = read_new_weights(encoding, data, weights)
    if weights is not None or not encoding.outcome.fields:
        return values
    if not (columns := list_weight_columns(encoding, (table := DataTable(data)).names)):
        return values
    table.load_columns(columns)
    rows, trials = read_rows(table, [encoding.outcome], {}), np.full(len(table.index), np.nan)
    trials[slice(None) if rows.kept is None else rows.kept] = rows.columns[0].values.sum(axis=0)
    return trials if values is None else trials * values


def encode_observations(
    fit: Fit, data: Any, offset: Any, weights: Any, *, response: bool
) -> EncodedRows:
    """Encode and check new rows with their weights, and with `response` their response too."""
    if response:
        arguments = {k: v for k, v in fit.encoding.arguments.items() if k != "weights"}
        encoding = replace(fit.encoding, arguments=arguments, serial_variables=())
        encoded = encoding.encode(data, response=True, offset=offset)
        encoded = RowChecker.from_fit(fit).check_rows(encoded)
    else:
        encoded = encode_new(fit, data, offset)
    if (values := read_weights(fit.encoding, data, weights)) is None:
        return encoded
    values = values if encoded.kept is None else values[encoded.kept]
    return replace(encoded, batch=replace(encoded.batch, weights=values))


def require_distribution(family: Family, *, is_ordered: bool) -> None:
    """Refuse a family without a likelihood, and with `is_ordered` one with unordered levels."""
    if not family.has_likelihood:
        raise family.make_likelihood_error()
    if is_ordered and family.response_format == "classes":
        raise OptionError(
            f"The levels of a {family} response have no order, so it has no quantiles or "
            "distribution function; predict() gives each level's probability."
        )


def read_levels(q: Any) -> list[float]:
    """Return the probabilities that the argument `q` gives."""
    levels = list(q) if pd.api.types.is_list_like(q) else [q]
    if not (levels and all(isinstance(each, Real) and 0 < float(each) < 1 for each in levels)):
        raise OptionError(f"q must be strictly between 0 and 1, or a list of such, got {q!r}.")
    return [float(each) for each in levels]


def _select_known(linear: Floats, weights: Floats | None) -> tuple[Mask, Floats, Floats]:
    weights = np.ones(linear.shape[1]) if weights is None else weights
    known = ~np.isnan(linear.sum(axis=0) + weights)
    return known, linear[:, known], weights[known]


@np.errstate(all="ignore")
def compute_quantiles(
    fit: Fit, linear: Floats, weights: Floats | None, levels: Sequence[float]
) -> Floats:
    """Return a row for each of `levels`, which is NaN where `linear` or `weights` is."""
    known, linear, weights = _select_known(linear, weights)
    quantiles = np.full((len(levels), len(known)), np.nan)
    if known.any():
        distribution = fit.family.make_predictive(linear, fit.scale, weights)
        quantiles[:, known] = [distribution.ppf(level) for level in levels]
    return quantiles


def _round_down(family: Family, y: Floats, weights: Floats) -> tuple[Floats, Mask]:
    """Return the largest possible response up to each y, and whether that is y itself."""
    if (step := family.get_response_step(weights)) is None:
        return y, ~family.mark_unsupported(y)
    counts = y / step
    is_whole = np.abs(counts - np.rint(counts)) <= _ROUNDING * np.abs(counts).clip(max=5) * (
        step != 1
    )
    y = np.where(is_whole, np.rint(counts), np.floor(counts)) / np.round(1 / step, 12)
    return y, is_whole & ~family.mark_unsupported(y)


@np.errstate(all="ignore")
def compute_cdf(fit: Fit, linear: Floats, y: Floats, weights: Floats | None) -> Floats:
    family, (known, linear, weights) = fit.family, _select_known(linear, weights)
    values, y = np.full(len(known), np.nan), _round_down(family, y[known], weights)[0]
    if known.any():
        cdf = family.make_predictive(linear, fit.scale, weights).cdf(y)
        values[known] = np.where(family.mark_unsupported(y), y > 0, cdf)
    return values


@np.errstate(all="ignore")
def compute_log_likelihood(fit: Fit, linear: Floats, y: Floats, weights: Floats | None) -> Floats:
    family, (known, linear, weights) = fit.family, _select_known(linear, weights)
    values, (y, is_possible) = (
        np.where(known, -np.inf, np.nan),
        _round_down(family, y[known], weights),
    )
    if is_possible.any():
        rows = y[is_possible], linear[:, is_possible], fit.scale, weights[is_possible]
        values[np.flatnonzero(known)[is_possible]] = family.compute_log_likelihood(*rows)
    return values


def compute_quantile_residuals(fit: Fit, batch: Batch, linear: Floats) -> Floats:
    """Return Dunn and Smyth's residuals; discrete ones are randomized with a fixed seed."""
    y, step = np.asarray(batch.response), fit.family.get_response_step(1.0)
    high = compute_cdf(fit, linear, y, batch.weights)
    low = compute_cdf(fit, linear, y - step, batch.weights) if step else high
    if not step and fit.family.mean_range[0] == 0:
        low = high * (y > 0)  # a point mass at zero
    levels = low + (high - low) * np.random.default_rng(RESIDUAL_SEED).random(len(y))
    return special.ndtri(np.nan_to_num(levels, nan=0.5).clip(1e-15, 1 - 1e-15))


def predict_quantiles(fit: Fit, levels: Sequence[float], encoded: EncodedRows) -> pd.DataFrame:
    """Return a column for each of `levels`, of numbers or of an ordinal response's labels."""
    batch = encoded.batch
    values = compute_quantiles(fit, predict_predictors(fit, batch), batch.weights, levels)
    frame = pd.DataFrame(encoded.expand_rows(values.T), encoded.full_index, levels)
    if fit.family.response_format == "number":
        return frame
    dtype = pd.CategoricalDtype(list(fit.encoding.response_levels or ()), ordered=True)
    codes = frame.fillna(-1).to_numpy(int).T
    columns = dict(enumerate(pd.Categorical.from_codes(each, dtype=dtype) for each in codes))
    return pd.DataFrame(columns, frame.index).set_axis(levels, axis=1)


def predict_at_response(fit: Fit, function: Any, encoded: EncodedRows) -> pd.Series:
    """Apply `compute_cdf` or `compute_log_likelihood` to rows that have a response."""
    batch = encoded.batch
    values = function(fit, predict_predictors(fit, batch), batch.response, batch.weights)
    return pd.Series(encoded.expand_rows(values), encoded.full_index)
