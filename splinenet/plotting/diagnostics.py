"""Residual diagnostic plots, from a subsample of at most `MAX_ROWS` rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from splinenet.arrays import Floats
from splinenet.data.series import sort_series
from splinenet.data.source import Source, TableSource, select_sample_indices
from splinenet.diagnostics.autocorrelation import compute_autocorrelations
from splinenet.fitting.fit import Fit
from splinenet.fitting.states import predict_predictors
from splinenet.formula import Batch
from splinenet.plotting.canvas import (
    COLORS,
    GRAY,
    draw_points,
    get_axes,
    get_root_figure,
    set_text,
    set_title,
)
from splinenet.prediction.distribution import compute_quantile_residuals, require_distribution

MAX_ROWS = 5_000
_TITLES = ("Normal quantiles", "Residuals by fit", "Residuals in row order", "Response by fit")


def _draw_trend(ax: Axes, x: Floats, y: Floats, sd: bool, weights: Floats | None = None) -> None:
    """Draw the mean of y in equal-count bins of x; with `sd`, also mean ± 1 SD."""
    bin_count = min(int(len(x) ** 0.36), len(x) // 15)
    edges = np.sort(x)[np.arange(1, bin_count) * len(x) // max(bin_count, 1)]
    bins = np.unique(np.searchsorted(edges, x, "right"), return_inverse=True)[1]
    if not bins.any():
        return
    weights = np.ones(len(x)) if weights is None else weights
    centers, mean, square = (
        np.bincount(bins, v * weights) / np.bincount(bins, weights) for v in (x, y, y**2)
    )
    ax.plot(centers, mean, color=COLORS[1], linewidth=1.4)
    if sd:
        std = np.sqrt((square - mean**2).clip(0))
        for bound in mean + std, mean - std:
            ax.plot(centers, bound, "--", color=COLORS[1], linewidth=0.9)


def _draw_qq(ax: Axes, residuals: Floats) -> None:
    count = len(residuals)
    ranks = np.arange(1, count + 1)
    expected = special.ndtri((ranks - 0.5) / count)
    # The k-th of n uniform values has a beta distribution.
    subset = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 80)))
    limits = special.betaincinv(ranks[subset], count + 1 - ranks[subset], [[0.025], [0.975]])
    ax.fill_between(expected[subset], *special.ndtri(limits), color="0.88", linewidth=0)
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=GRAY, linewidth=0.8)
    ax.plot(expected, np.sort(residuals), "o", markersize=2.5, markeredgewidth=0, color=COLORS[0])
    ax.lines[-1].set_rasterized(count > 1000)
    ax.set_xlabel("normal quantile")


def _compute_whitened_residuals(fit: Fit, source: Source) -> Floats:
    sample = source.draw_sample(MAX_ROWS)
    return (np.asarray(sample.response) - fit.predict_linear(sample)) / fit.scale**0.5


def _compute_residuals(fit: Fit, sample: Batch, linear: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the means, the weights and the quantile residuals. Levels count as their codes."""
    family, response = fit.family, np.asarray(sample.response)
    if not family.is_distributional:
        state = family.evaluate_rows(sample, linear)
        mean, weights = np.broadcast_arrays(state.mean, state.weights)
        return mean, weights, family.compute_quantile_residuals(response, mean, fit.scale, weights)
    require_distribution(family, is_ordered=True)
    mean = family.compute_expectation(predictors := predict_predictors(fit, sample))
    mean = mean if mean.ndim == 1 else np.arange(len(mean)) @ mean
    weights = np.broadcast_to(family.get_weights(sample), sample.size)
    return mean, weights, compute_quantile_residuals(fit, sample, predictors)


def _draw_autocorrelations(
    ax: Axes, fit: Fit, source: TableSource, whitened: tuple[Fit, Source] | None
) -> None:
    """Draw the residuals' correlations, and the 95% limits for independent ones."""
    key, problems = None, dict[str, tuple[Fit, Source]](residuals=(fit, source))
    if (process := fit.autoregression) is not None and whitened is not None:
        key, ordered = process.spec.series_key, sort_series(fit.encoding, process.spec, source)[0]
        problems = {"residuals": (fit, ordered), "whitened": whitened}
    for index, (name, problem) in enumerate(problems.items()):
        values, counts = compute_autocorrelations(*problem, key)
        lags, color = np.arange(1, len(values) + 1), (GRAY, COLORS[0])[index - len(problems)]
        ax.bar(lags + 0.4 * index - 0.2 * (len(problems) - 1), values, 0.4, color=color, label=name)
    limits = special.ndtri(0.975) / np.sqrt(counts)
    ax.fill_between(lags, -limits, limits, color="0.9", linewidth=0, zorder=0)
    ax.locator_params("x", integer=True)
    ax.set(xlabel="lag, in rows", ylabel="correlation")
    ax.legend(frameon=False, fontsize="small")
    set_title(ax, "Autocorrelation")


def plot_residuals(
    fit: Fit, source: TableSource, ax: Any, whitened: tuple[Fit, Source] | None = None
) -> Figure:
    """Draw the Q-Q plot, residuals by fit and by row, and the response by fit.

    With autoregressive errors, `whitened` is the equivalent problem with independent ones. Serial
    data has a fifth panel of autocorrelations, unless `ax` has only four.
    """
    sample, indices = source.draw_sample(MAX_ROWS), select_sample_indices(fit.nobs, MAX_ROWS)
    linear, response = fit.predict_linear(sample), np.asarray(sample.response)
    mean, weights, residuals = _compute_residuals(fit, sample, linear)
    sandwich = fit.posterior.sandwich
    is_serial = whitened is not None or (sandwich is not None and sandwich.kind == "HAC")
    has_fifth = is_serial and (ax is None or np.size(ax) > len(_TITLES))
    axes = get_axes(ax, [*_TITLES, *["Autocorrelation"] * has_fifth])
    qq_ax, fit_ax, order_ax, response_ax = axes[:4]
    if has_fifth:
        _draw_autocorrelations(axes[4], fit, source, whitened)

    ordered = residuals if whitened is None else _compute_whitened_residuals(*whitened)
    _draw_qq(qq_ax, ordered if fit.family.is_least_squares else residuals)
    for each, x, y in (fit_ax, linear, residuals), (order_ax, indices.astype(float), ordered):
        each.axhline(0, color=GRAY, linewidth=0.8)
        draw_points(each, x, y)
        _draw_trend(each, x, y, sd=True)
    fit_ax.set_xlabel("fitted mean" if np.array_equal(mean, linear) else "linear predictor")
    suffix = f" ({sample.size:,} of {fit.nobs:,} shown)" if sample.size < fit.nobs else ""
    order_ax.set_xlabel(f"row{suffix}")
    name = "standardised residual" if fit.family.is_least_squares else "quantile residual"
    for each in qq_ax, fit_ax, order_ax:
        is_whitened = each is order_ax or (each is qq_ax and fit.family.is_least_squares)
        each.set_ylabel("whitened residual" if whitened and is_whitened else name)

    limits = np.nanmin(mean), np.nanmax(mean)
    response_ax.plot(limits, limits, color=GRAY, linewidth=0.8)
    draw_points(response_ax, mean, response)
    _draw_trend(response_ax, mean, response, False, weights)
    response_ax.set_xlabel("fitted mean")
    set_text(response_ax.yaxis.label, fit.encoding.response)
    for each, title in zip(axes, _TITLES):
        each.locator_params("x", nbins=5)
        set_title(each, title.replace("row", "time") if whitened else title)
    return get_root_figure(qq_ax)
