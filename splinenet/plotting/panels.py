"""Panel types. Each holds precomputed values and draws them on one `Axes`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array

from splinenet.arrays import Floats, Mask
from splinenet.plotting.canvas import (
    COLORS,
    GRAY,
    STYLES,
    AxisTransform,
    Points,
    draw_legend,
    draw_scatter,
    set_text,
    truncate_label,
)
from splinenet.plotting.values import Values

_RUG_HEIGHT = 0.035
_MAX_LABELS = 20
_MAX_ASPECT = 10  # a longer map would be a line, and its columns have different units
_MAX_ERROR_BARS = 80


class Quantity(NamedTuple):
    """The label of the value axis, and whether zero means no effect."""

    name: str
    has_zero: bool


class Line(NamedTuple):
    """One curve, with optional rug intensities from `CovariateHistograms`, and residuals."""

    name: str
    values: Values
    intensities: np.ndarray | None
    residuals: tuple[Floats, Floats] | None = None


def _draw_value_axis(ax: Axes, quantity: Quantity, vertical: bool = False) -> None:
    set_text((ax.xaxis if vertical else ax.yaxis).label, quantity.name)
    if quantity.has_zero:
        (ax.axvline if vertical else ax.axhline)(0, color=GRAY, linewidth=0.6, zorder=1)


@dataclass(frozen=True, eq=False)
class Curves:
    """Curves along one axis. Up to four get bands and a legend; more are thin lines.

    Panels of the same term share their `limits`. With `marks_nonzero`, a curve is thick where its
    band excludes zero.
    """

    title: str
    quantity: Quantity
    transform: AxisTransform
    x: Floats
    lines: Sequence[Line]
    limits: tuple[float, float]
    marks_nonzero: bool = False

    def draw(self, ax: Axes) -> None:
        is_empty = not ax.has_data()
        self.transform.configure_axis(ax.xaxis)
        x, has_bands = self.transform.to_axis_units(self.x), len(self.lines) <= len(COLORS)
        rugs = [line.intensities for line in self.lines if line.intensities is not None]
        if has_bands:
            self._draw_bands(ax, x)
        else:
            curves = [np.column_stack([x, line.values.estimate]) for line in self.lines]
            ax.add_collection(LineCollection(curves, colors=COLORS[0], linewidths=0.7, alpha=0.4))
            rugs = [np.max(rugs, axis=0)] if rugs else []
        height = _RUG_HEIGHT if len(rugs) < 2 else 0.6 * _RUG_HEIGHT
        for row, intensities in enumerate(rugs):
            color = COLORS[row] if rugs[1:] else "0.15"
            self._draw_rug(ax, intensities, row * height, height, color)
        _draw_value_axis(ax, self.quantity)
        low, high = self.limits
        y_range = high - low or abs(high) or 1.0
        if is_empty:  # otherwise the limits must include the caller's artists
            ax.ignore_existing_data_limits = True
        ax.update_datalim([(x[0], low - 1.2 * y_range * height * len(rugs)), (x[-1], high)])
        ax.set_xmargin(0.02)
        ax.autoscale_view()
        colors = COLORS if has_bands and self.lines[1:] else ["0.35"] * len(self.lines)
        points = [
            Points(self.transform.to_axis_units(line.residuals[0]), line.residuals[1], color)
            for line, color in zip(self.lines, colors)
            if line.residuals is not None
        ]
        if points:
            draw_scatter(ax, points, ax.get_ylim(), x[[0, -1]])

    def _draw_bands(self, ax: Axes, x: Floats) -> None:
        handles, opacity = [], 0.22 if len(self.lines) == 1 else 0.16
        for line, color, style in zip(self.lines, COLORS, STYLES):
            estimate, lower, upper = line.values
            ax.fill_between(x, lower, upper, color=color, alpha=opacity, linewidth=0)
            handles += ax.plot(x, estimate, color=color, linestyle=style, linewidth=1.5)
            if self.marks_nonzero:
                marked = np.where((lower > 0) | (upper < 0), estimate, np.nan)
                ax.plot(x, marked, color=color, linewidth=3.5, solid_capstyle="butt", gid="nonzero")
        if len(handles) > 1:
            draw_legend(ax, handles, [line.name for line in self.lines])

    def _draw_rug(
        self, ax: Axes, intensities: np.ndarray, bottom: float, height: float, color: str
    ) -> None:
        """Draw a tick for each non-empty bin, with opacity increasing in its intensity."""
        x = self.transform.to_axis_units(self.transform.get_bin_centers(len(intensities)))[
            intensities > 0
        ]
        ticks = np.stack(np.broadcast_arrays(x[:, None], [bottom, bottom + height]), axis=-1)
        colors = to_rgba_array([color] * len(x), 0.2 + 0.8 * intensities[intensities > 0] / 255)
        rug = LineCollection(ticks, colors=colors, transform=ax.get_xaxis_transform(), gid="rug")
        rug.set_linewidth(0.7 if len(x) > 25 else 1.8)  # distinct from the axis ticks
        rug.set_snap(False)
        ax.add_collection(rug, autolim=False)


@dataclass(frozen=True, eq=False)
class Surface:
    """Contours over two axes, drawn where `near_mask` is true. Arrays are indexed by x, then y.

    Slices of the same term share their `limits`, and therefore their color scale.
    """

    title: str
    quantity: Quantity
    transforms: tuple[AxisTransform, AxisTransform]
    values: Values
    near_mask: Mask
    limits: tuple[float, float]
    is_isotropic: bool = False

    def draw(self, ax: Axes) -> None:
        x, y = (
            t.to_axis_units(t.make_grid(n)) for t, n in zip(self.transforms, self.near_mask.shape)
        )
        for transform, axis in zip(self.transforms, (ax.xaxis, ax.yaxis)):
            transform.configure_axis(axis)
        ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
        if self.is_isotropic and 1 / _MAX_ASPECT < np.ptp(x) / np.ptp(y) < _MAX_ASPECT:
            ax.set_aspect("equal")
        ax.spines[:].set_visible(True)
        estimate, lower, upper = (np.ma.array(each, mask=~self.near_mask).T for each in self.values)
        levels = ticker.MaxNLocator(13, steps=[1, 2, 2.5, 5, 10]).tick_values(*self.limits)
        if self.quantity.has_zero:
            bound = np.abs(levels).max()
            colors, norm = colormaps["RdBu_r"](np.linspace(0.1, 0.9, 64)), Normalize(-bound, bound)
        else:
            colors, norm = colormaps["YlGnBu"](np.linspace(0.08, 0.75, 64)), Normalize()
        filled = ax.contourf(x, y, estimate, levels, cmap=ListedColormap(colors), norm=norm)
        bar = ax.figure.colorbar(filled, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        bar.ax.tick_params(labelsize="small", length=2)
        bar.outline.set_linewidth(0.5)
        set_text(bar.ax.yaxis.label, self.quantity.name, fontsize="small")
        if not self.near_mask.any():
            ax.text(0.5, 0.5, "no data nearby", ha="center", color=GRAY, transform=ax.transAxes)
            return
        ax.contour(x, y, estimate, levels, colors="0.25", linewidths=0.45)
        zero_distance = np.ma.maximum(lower, -upper)
        if self.quantity.has_zero and zero_distance.min() < 0:
            ends = [zero_distance.min(), 0]
            hatching = ax.contourf(x, y, zero_distance, ends, colors="none", hatches=["////"])
            hatching.set(edgecolor=(0.3, 0.3, 0.3, 0.3), linewidth=0, gid="unsure")
            set_text(bar.ax.yaxis.label, f"{self.quantity.name}\n(hatched: band holds 0)")


@dataclass(frozen=True, eq=False)
class Levels:
    """An estimate and interval per name; above `_MAX_LABELS`, unlabeled and sorted by estimate.

    With `total_count`, the names are at even ranks among that many.
    """

    title: str
    quantity: Quantity
    names: Sequence[str]
    values: Values
    ranked: bool = False
    total_count: int | None = None

    def draw(self, ax: Axes) -> None:
        count, color = len(self.names), COLORS[0]
        unlabeled = count > _MAX_LABELS
        order = np.argsort(self.values.estimate) if unlabeled or self.ranked else np.arange(count)
        (estimate, lower, upper), indices = (v[order] for v in self.values), np.arange(count)
        _draw_value_axis(ax, self.quantity, vertical=not unlabeled)
        if unlabeled:
            ranks = np.linspace(1, total := self.total_count or count, count)
            if as_band := count > _MAX_ERROR_BARS:
                ax.fill_between(ranks, lower, upper, step="mid", color=color, alpha=0.22, lw=0)
            else:
                ax.vlines(ranks, lower, upper, color, linewidth=0.8, alpha=0.5)
            ax.plot(ranks, estimate, "-" if as_band else "o", color=color, markersize=2)
            ax.set_xlabel(f"{total:,} levels, by rank")
            return
        ax.hlines(indices, lower, upper, color, linewidth=1.3)
        ax.plot(estimate, indices, "o", color=color, markersize=4.5 if count < 12 else 3)
        names, size = (
            [truncate_label(self.names[i]) for i in order],
            "medium" if count < 11 else "x-small",
        )
        ax.set_yticks(indices, names, parse_math=False, usetex=False, fontsize=size)
        ax.set_ylim(*((-0.6, count - 0.4) if self.ranked else (count - 0.4, -0.6)))
        ax.tick_params(axis="y", length=0)
        ax.locator_params("x", nbins=5)


type Panel = Curves | Surface | Levels
