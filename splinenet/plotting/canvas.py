"""Shared plotting helpers: figure layout, colors, text escaping and date axes."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from splinenet.arrays import Floats
from splinenet.diagnostics.histograms import Span
from splinenet.errors import OptionError
from splinenet.formula import ModelSpec

# The Okabe-Ito palette. Each color has a line style, to be distinguishable in grayscale.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
STYLES = ("-", "--", "-.", ":")
GRAY = "0.55"
CUT_NOTE = " (far outliers not shown)"

_MAX_BAND_WIDTH = 4  # times the size of the estimate, or the usual width of the band
_MAX_POINT_DISTANCE = 1.5  # beyond the central 90% of the points, in their range
_PANEL_INCHES = 3.5, 2.9
_LINE_WIDTH = 34
_UNIT_DAYS = {"days": 1.0, "hours": 1 / 24, "minutes": 1 / 1440, "seconds": 1 / 86_400}


def get_axes(ax: Any, names: Sequence[str]) -> list[Axes]:
    """Return one `Axes` for each named panel: the caller's, or those of a new figure."""
    count = len(names)
    if ax is None:
        import matplotlib.pyplot as plt

        column_count = 2 if count == 4 else min(count, 3 if count < 13 else 4 if count < 25 else 6)
        row_count, scale = -(-count // column_count), 1.35 if count == 1 else 1.0
        size = _PANEL_INCHES[0] * column_count * scale, _PANEL_INCHES[1] * row_count * scale**0.5
        figure = plt.figure(figsize=size, layout="constrained")
        grid = figure.add_gridspec(row_count, column_count)
        axes = [figure.add_subplot(grid[index]) for index in range(count)]
        for each in axes:
            each.spines[["top", "right"]].set_visible(False)
        return axes
    axes = list(np.ravel(np.array(ax, dtype=object)))
    if not all(isinstance(each, Axes) for each in axes):
        raise OptionError(f"ax must be a matplotlib Axes or a list or array of them, got {ax!r}.")
    if len(axes) < count:
        preview = ", ".join(names[:8]) + (", ..." if count > 8 else "")
        raise OptionError(
            f"The plot has {count} panels ({preview}), and ax= holds {len(axes)}; give one Axes "
            "for each, or leave ax out."
        )
    return axes[:count]


def get_root_figure(ax: Axes) -> Figure:
    """Return the root figure of `ax`, which may be in a subfigure."""
    return ax.figure.figure


def set_text(text: Text, content: str, **style: Any) -> None:
    """Set `text` to `content`, wrapped to the panel width, with mathtext and TeX disabled."""
    lines = [textwrap.shorten(line, 150, placeholder="…") for line in content.split("\n")]
    wrapped = "\n".join(textwrap.fill(line, _LINE_WIDTH) for line in lines)
    text.set(text=wrapped, parse_math=False, usetex=False, **style)


def set_title(ax: Axes, content: str) -> None:
    """Set the panel title as plain text."""
    set_text(ax.set_title("", fontsize="medium"), content)


def truncate_label(name: object, max_length: int = 22) -> str:
    """Replace the middle of a label longer than `max_length` by an ellipsis."""
    text, half = str(name), max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"


def draw_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], title: str = "") -> None:
    """Draw a legend whose `names` and `title` are plain text."""
    options = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
    legend = ax.legend(handles, [" "] * len(handles), title=title and " ", **options)
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names]):
        set_text(text, truncate_label(name))


def compute_band_limits(curves: Sequence[Any], has_bands: bool = True) -> tuple[float, float]:
    """Return the range of some curves and their bands, each an estimate and two limits.

    A band that is very wide where the data are sparse must not flatten the curve.
    """
    estimate, lower, upper = (np.concatenate(each) for each in zip(*curves))
    if not (is_finite := np.isfinite(estimate)).any():
        return 0.0, 0.0
    low, high = float(estimate[is_finite].min()), float(estimate[is_finite].max())
    if not has_bands:
        return low, high
    width = np.quantile((upper / 2 - lower / 2)[is_finite], 0.25, method="nearest")
    margin = _MAX_BAND_WIDTH * max(high - low, abs(high), abs(low), 2 * width)
    return float(np.fmax(np.nanmin(lower), low - margin)), float(
        np.fmin(np.nanmax(upper), high + margin)
    )


def draw_points(ax: Axes, x: Any, y: Floats, color: Any = COLORS[0]) -> None:
    size, opacity = (4, 0.6) if len(x) < 300 else (2.5, 0.4) if len(x) < 2000 else (2, 0.25)
    style = {"markersize": size, "alpha": opacity, "markeredgewidth": 0, "color": color}
    ax.plot(x, y, "o", rasterized=len(x) > 1000, **style)


class Points(NamedTuple):
    x: Floats
    y: Floats
    color: Any


def draw_scatter(
    ax: Axes, points: Sequence[Points], limits: tuple[float, float], x_range: Any = None
) -> None:
    """Draw the points within `x_range`, and set the value axis to hold them and `limits`.

    A point that is far beyond both the others and `limits` is a triangle on the edge.
    """
    (low, high), values = limits, np.concatenate([np.empty(0), *(each.y for each in points)])
    if len(values := values[np.isfinite(values)]):
        first, last = np.quantile(values, [0.05, 0.95], method="nearest")
        first, last = min(first, low), max(last, high)
        reach = _MAX_POINT_DISTANCE * (last - first) or np.inf
        near = values[(values >= first - reach) & (values <= last + reach)]
        low, high = min(low, near.min()), max(high, near.max())
    margin = 0.06 * (high - low or abs(high) or 1.0)
    for x, y, color in points:
        if x_range is not None:
            slack = 1e-9 * np.ptp(x_range)
            is_shown = (x >= x_range[0] - slack) & (x <= x_range[1] + slack)
            x, y = x[is_shown], y[is_shown]
        is_near = (y >= low) & (y <= high)
        draw_points(ax, x[is_near], y[is_near], color)
        for is_far, edge, marker in (
            (y < low, low - margin / 2, "v"),
            (y > high, high + margin / 2, "^"),
        ):
            if is_far.any():
                ax.plot(
                    x[is_far], [edge] * is_far.sum(), marker, color=color, markersize=4, gid="far"
                )
    ax.set_ylim(low - margin, high + margin)


class AxisTransform:
    """Converts a numeric key's encoded values to the original dtype and to axis coordinates."""

    def __init__(self, encoding: ModelSpec, span: Span) -> None:
        self.encoding, self.span = encoding, span
        self.name, self._shift, self._unit = span.key, 0.0, 1.0
        self._kind = next(
            each.kind for each in encoding.variables if each.key == span.key and not each.as_labels
        )
        self._is_date = self._kind is not None and self._kind.name == "date"
        if self._is_date:
            self._shift = float(mdates.date2num(np.datetime64("1970-01-01")))
        elif self._kind is not None and self._kind.name == "duration":
            width = span.high - span.low
            unit = next((name for name, days in _UNIT_DAYS.items() if width > 3 * days), "seconds")
            self.name, self._unit = f"{span.key} ({unit})", _UNIT_DAYS[unit]

    def make_grid(self, count: int) -> Floats:
        """Return `count` equally spaced values that span the range."""
        return np.linspace(self.span.low, self.span.high, count)

    def get_bin_centers(self, count: int) -> Floats:
        """Return the centers of `count` equal-width bins."""
        return self.make_grid(2 * count + 1)[1::2]

    def restore_values(self, values: Floats) -> Any:
        """Return `values` in the dtype of the original column."""
        return self.encoding.restore_values(self.span.key, values)

    def to_axis_units(self, values: Floats) -> Floats:
        """Return `values` in axis coordinates."""
        return values / self._unit + self._shift

    def round_value(self, value: float) -> float:
        """Round `value` to the fewest digits that keep it inside the range."""
        width = (self.span.high - self.span.low) / self._unit
        digits = -int(np.floor(np.log10(width / 5)))
        low, high = self.span.low, self.span.high
        while not low <= (rounded := round(value / self._unit, digits) * self._unit) <= high:
            digits += 1
        return rounded + 0.0

    def format_value(self, value: float) -> str:
        """Format `value` as in ``x = 0.5``."""
        if not self._is_date:
            return f"{self.name} = {value / self._unit:.12g}"
        pattern = "%Y-%m-%d" if self.span.high - self.span.low >= 5 else "%Y-%m-%d %H:%M"
        return f"{self.name} = {self.restore_values(np.array([value]))[0]:{pattern}}"

    def configure_axis(self, axis: Axis) -> None:
        """Set the label, tick locator and tick formatter of `axis`."""
        set_text(axis.set_label_text(""), self.name + CUT_NOTE * self.span.is_cut)
        if not self._is_date:
            size = max(-self.span.low, self.span.high)
            # Long labels, such as longitudes in a narrow range, would overlap.
            if axis.axis_name == "x" and size > 100 * (self.span.high - self.span.low):
                axis.axes.locator_params("x", nbins=3)
            elif axis.axis_name == "x" and size >= 1000 * self._unit:
                axis.axes.locator_params("x", nbins=5)
            return
        assert self._kind is not None
        zone = self._kind.zone or "UTC"
        axis.axis_date(zone)
        locator = mdates.AutoDateLocator(zone, minticks=3, maxticks=7)
        formatter = mdates.ConciseDateFormatter(locator, zone, show_offset=not self.span.periodic)
        if self.span.periodic:  # a periodic axis has no specific year or day
            formatter.zero_formats = formatter.formats
        axis.set_major_locator(locator)
        axis.set_major_formatter(formatter)
