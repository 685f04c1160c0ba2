"""The fitted distribution along one column, over the data: quantiles or levels' probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from splinenet.arrays import Floats
from splinenet.errors import OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.plotting.canvas import (
    COLORS,
    GRAY,
    draw_points,
    get_axes,
    get_root_figure,
    set_text,
    set_title,
)
from splinenet.plotting.grids import (
    average_in_bins,
    find_typical_values,
    is_factor,
    make_grid,
    make_steps,
)
from splinenet.prediction.distribution import (
    encode_observations,
    predict_quantiles,
    read_levels,
    require_distribution,
)
from splinenet.prediction.parameters import predict_values

DEFAULT_LEVELS = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)


def _draw_probabilities(
    ax: Axes, grid: Any, probabilities: pd.DataFrame, x: Any, y: Floats
) -> None:
    """Draw each level's probability, and its observed share in bins of equal counts."""
    for code, (level, values) in enumerate(probabilities.items()):
        color, style = COLORS[code % len(COLORS)], ("-", "--", ":")[code // len(COLORS) % 3]
        ax.plot(grid, values, style, color=color, label=str(level).replace("$", r"\$"))
        ax.plot(*average_in_bins(x, y == code), "o", color=color, markersize=3)
    ax.set_ylim(-0.02, 1.02)


def _draw_quantiles(ax: Axes, grid: Any, quantiles: pd.DataFrame) -> None:
    """Draw the curves, in one style for each pair of complementary levels."""
    tails = np.round(np.minimum(levels := quantiles.columns.to_numpy(float), 1 - levels), 9)
    for rank, tail in enumerate(np.unique(tails)[::-1]):
        name = ", ".join(f"{100 * level:g}%" for level in levels[tails == tail])
        style = ("-", "--", "-.", ":")[rank % 4]
        lines = ax.plot(
            grid, quantiles.loc[:, tails == tail], style, color=COLORS[1], linewidth=1.2
        )
        lines[0].set_label(name)


def plot_distribution(
    fit: Fit, rows: pd.DataFrame, x: str, q: Sequence[float] | None, at: Any, ax: Any
) -> Figure:
    """Draw the fit along the column `x`, over a sample `rows` of the data."""
    encoding, family, at = fit.encoding, fit.family, dict(at or {})
    for name in [x, *at]:
        require_choice("Each of x and the keys of at", name, encoding.columns)
    has_levels = family.response_format != "number"
    is_curve = q is None and not family.has_likelihood
    if has_levels and q is not None:
        raise OptionError(f"q= needs a numeric response; a {family} fit shows probabilities.")
    if not is_curve:
        require_distribution(family, is_ordered=False)
    # An offset that was given as an array stays at its mean.
    offset = None
    if encoding.arguments.get("offset", "") is None:
        offset = fit.data_summary.weighted_offset / fit.data_summary.weight
    if is_factor(encoding, rows, x):
        raise OptionError(f"x must be a column of numbers or times, and {x!r} is a factor.")
    grid = make_grid(x, make_steps(rows[x]), find_typical_values(encoding, rows, [x], at))
    encoded = encode_observations(fit, grid, offset, None, response=False)
    observed = encode_observations(fit, rows, offset, None, response=True)
    if has_levels or is_curve:
        values = predict_values(fit, encoded, "mean")
    else:
        values = predict_quantiles(fit, read_levels(DEFAULT_LEVELS if q is None else q), encoded)
    positions = (rows[x] if observed.kept is None else rows[x][observed.kept]).reset_index(
        drop=True
    )
    y, (axes,) = np.asarray(observed.batch.response), get_axes(ax, [x])
    if has_levels:
        _draw_probabilities(axes, grid[x], values, positions, y)
    else:
        draw_points(axes, positions, y, GRAY)
        if is_curve:
            axes.plot(grid[x], values, color=COLORS[1], label=str(family))
        else:
            _draw_quantiles(axes, grid[x], values)
    set_text(axes.xaxis.label, x)
    set_text(axes.yaxis.label, "probability" if has_levels else encoding.response)
    axes.legend(fontsize="small", frameon=False)
    set_title(axes, f"Fitted distribution of {encoding.response}")
    return get_root_figure(axes)
