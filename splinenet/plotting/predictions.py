"""The fitted mean along one column, with its interval and over the data."""

from numbers import Real
from typing import Any

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splinenet.arrays import Floats
from splinenet.errors import LimitError, OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.plotting import canvas, grids
from splinenet.plotting.canvas import COLORS, STYLES, set_text, truncate_label
from splinenet.plotting.values import describe_mean, has_exposure
from splinenet.posterior.bands import BandOptions
from splinenet.prediction.distribution import encode_observations
from splinenet.prediction.effects import compute_effect
from splinenet.prediction.exclusion import OFFSET_LABEL, exclude_terms
from splinenet.prediction.parameters import make_prediction

_MAX_CURVES, _MAX_LEVELS, _MAX_HELD_NAMES = 10, 60, 4


def _list_levels(fit: Fit, rows: pd.DataFrame, name: str, limit: int) -> list[Any]:
    """Return a factor's levels, a number's few values, or else three of its quantiles."""
    values = rows[name].dropna()
    if not grids.is_factor(fit.encoding, rows, name) and values.nunique() > len(COLORS):
        return values.quantile([0.1, 0.5, 0.9], "nearest").unique().tolist()
    levels = list(fit.encoding.levels.get(name) or values.drop_duplicates().sort_values())
    if len(levels) > limit:
        raise LimitError(
            f"{name} has {len(levels):,} levels, and the plot shows {limit}; choose one with at=."
        )
    return levels


def _format_value(value: Any) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return f"{value:%Y-%m-%d}"
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return f"{float(value):.5g}" if is_number else truncate_label(value)


def _read_observations(fit: Fit, rows: pd.DataFrame) -> tuple[pd.DataFrame, Floats]:
    """Return the complete rows and their responses, as rates if there is an exposure.

    An exposure that was an array is unknown here, so there are no rows then.
    """
    if fit.encoding.arguments.get("offset", "") is None:
        return rows.iloc[:0], np.empty(0)
    observed = encode_observations(fit, rows, None, None, response=True)
    y, offset = np.asarray(observed.batch.response), observed.batch.offset
    y = y * np.exp(-offset) if offset is not None and has_exposure(fit) else y
    return rows if observed.kept is None else rows[observed.kept], y


def _convert_to_axis(ax: Axes, values: Any) -> Floats:
    series = pd.Series(values)
    if series.dtype.kind == "M":
        zone = series.dt.tz
        ax.xaxis.set_major_locator(locator := mdates.AutoDateLocator(zone, 3, 7))
        ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, zone))
        return np.asarray(mdates.date2num(series.to_numpy("M8[us]")))
    return (series / pd.Timedelta(days=1) if series.dtype.kind == "m" else series).to_numpy(float)


def _find_median_levels(fit: Fit) -> dict[str, Any]:
    """Return the level with the median effect, of each fixed factor with many levels."""
    found = {}
    for term in fit.design.terms:
        is_factor = term.indicator_key and len(term.variables) == 1 and not term.is_random
        if is_factor and term.variables[0].expression.is_column and len(term.names) > _MAX_CURVES:
            levels = fit.encoding.levels[(variable := term.variables[0]).key]
            effects = compute_effect(fit, term.label, None, BandOptions())["estimate"].to_numpy()
            found[variable.expression.columns[0]] = levels[effects.argsort()[len(levels) // 2]]
    return found


def _exclude_groups(fit: Fit, named: set[str]) -> tuple[Fit, Any]:
    """Return the fit without its exposure and the random effects of unnamed factors, and an offset.

    An offset that was an array and is no exposure stays at its mean.
    """
    labels = [
        term.label
        for term in fit.design.terms
        if term.is_random and not set(term.variables[-1].expression.columns) <= named
    ]
    if has_exposure(fit):
        return exclude_terms(fit, [*labels, OFFSET_LABEL]), None
    is_array, summary = fit.encoding.arguments.get("offset", "") is None, fit.data_summary
    return exclude_terms(
        fit, labels
    ), summary.weighted_offset / summary.weight if is_array else None


def plot_predictions(
    fit: Fit, rows: pd.DataFrame, x: str, by: str | None, at: Any, alpha: float, ax: Any
) -> Figure:
    """Draw the mean along `x` for each level of `by`, over a sample `rows` of the data."""
    at, varied = dict(at or {}), [x] if by is None else [x, by]
    for name in [*varied, *at]:
        require_choice("Each of x, by and the keys of at", name, fit.encoding.columns)
    if by == x:
        raise OptionError(f"x and by are both {x!r}; give another column as by.")
    model, offset = _exclude_groups(fit, {*varied, *at})
    held = grids.find_typical_values(model.encoding, rows, varied, _find_median_levels(fit) | at)
    is_discrete = grids.is_factor(fit.encoding, rows, x)
    steps = _list_levels(fit, rows, x, _MAX_LEVELS) if is_discrete else grids.make_steps(rows[x])
    levels = [None] if by is None else _list_levels(fit, rows, by, _MAX_CURVES)
    curves = []
    for level in levels:
        grid = grids.make_grid(x, steps, held | ({} if by is None else {by: level}))
        prediction = make_prediction(model, model.encoding.encode(grid, offset=offset))
        curves.append(np.array([prediction.predicted, *prediction.conf_int(alpha=alpha).T]))
    (rows, y), (axes,) = _read_observations(fit, rows), canvas.get_axes(ax, [x])

    if is_discrete:
        positions: Floats = np.arange(len(steps), dtype=float)
        observed = pd.Index(steps).get_indexer(rows[x])
        names = [truncate_label(each) for each in steps]
        rotation = 90 * (len(steps) * max(map(len, names)) > 45)
        axes.set_xticks(positions, names, parse_math=False, usetex=False, rotation=rotation)
        axes.set_xlim(-0.5, len(steps) - 0.5)
    else:
        positions, observed = _convert_to_axis(axes, steps), _convert_to_axis(axes, rows[x])
    groups = np.zeros(len(y), int) if by is None else pd.Index(levels).get_indexer(rows[by])
    groups = groups if (groups >= 0).all() else np.full(len(y), -1)
    colors = COLORS if len(levels) <= len(COLORS) else colormaps["tab10"](np.arange(_MAX_CURVES))
    shifts = 0.5 / len(levels) * (np.arange(len(levels)) - (len(levels) - 1) / 2) * is_discrete
    is_binary, points = np.isin(y, (0, 1)).all(), []
    for group in np.unique(groups):
        own_x, own_y = observed[groups == group].astype(float), y[groups == group]
        if is_binary and is_discrete:
            means = pd.Series(own_y).groupby(own_x).mean()
            own_x, own_y = means.index.to_numpy(), means.to_numpy()
        elif is_binary:
            own_x, own_y = grids.average_in_bins(own_x, own_y)
        elif is_discrete:
            own_x += np.random.default_rng(0).uniform(-0.15, 0.15, len(own_x)) / len(levels)
        color = colors[group] if by and group >= 0 else canvas.GRAY
        points.append(canvas.Points(own_x + shifts[group] * (group >= 0), own_y, color))
    limits = canvas.compute_band_limits(curves)
    canvas.draw_scatter(axes, points, limits, None if is_discrete else positions[[0, -1]])
    handles = []
    for index, (mean, lower, upper) in enumerate(curves):
        color, own_x = colors[index], positions + shifts[index]
        if is_discrete:
            axes.vlines(own_x, lower, upper, "0.1", linewidth=1.6, zorder=3)
        else:
            axes.fill_between(own_x, lower, upper, color=color, alpha=0.2, linewidth=0)
        style = "o" if is_discrete else STYLES[index % len(STYLES)]
        handles += axes.plot(own_x, mean, style, color=color, mec="0.1", linewidth=1.6, zorder=3)
    if by is not None:
        canvas.draw_legend(axes, handles, [*map(_format_value, levels)], by)
    is_cut = not is_discrete and len(y) > 0 and np.ptp(observed) > 1.5 * np.ptp(positions)
    unit = " (days)" * (rows[x].dtype.kind == "m")
    set_text(axes.xaxis.label, x + unit + canvas.CUT_NOTE * bool(is_cut))
    set_text(axes.yaxis.label, describe_mean(fit).removeprefix("mean "))
    shown = [f"{name}={_format_value(value)}" for name, value in held.items()]
    shown[_MAX_HELD_NAMES:] = ["…"] * (len(shown) > _MAX_HELD_NAMES)
    canvas.set_title(axes, f"Fitted mean at {', '.join(shown)}" if shown else "Fitted mean")
    return canvas.get_root_figure(axes)
