"""Plot the criterion along a selection path."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from splinenet.plotting.canvas import COLORS, GRAY, get_axes, get_root_figure, truncate_label
from splinenet.selection.path import PathStep


def plot_path(steps: Sequence[PathStep], chosen: int, criterion: str, ax: Any) -> Figure:
    """Draw the criterion against the columns in their order of entry."""
    (axes,) = get_axes(ax, ["the path"])
    if ax is None:
        get_root_figure(axes).set_size_inches(max(5.5, 1 + 0.2 * len(steps)), 3.8)
    values = [step.criterion for step in steps]
    axes.axhline(values[chosen], color=GRAY, linewidth=0.8, linestyle=":")
    axes.plot(values, "o-", color=GRAY, markerfacecolor="white", linewidth=1, label="not selected")
    axes.plot(values[: chosen + 1], "o-", color=COLORS[0], label="selected")
    names = ["(start)", *(truncate_label(step.column) for step in steps[1:])]
    axes.set_xticks(range(len(steps)), names, rotation=90, parse_math=False, usetex=False)
    axes.set(xlabel="column added", ylabel=f"criterion ({criterion})")
    axes.legend(frameon=False, reverse=True)
    return get_root_figure(axes)
