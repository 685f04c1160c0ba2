"""Choose the panels for each term of a model, and draw them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from splinenet.arrays import Floats
from splinenet.diagnostics.histograms import CovariateHistograms, Grid, make_grids
from splinenet.errors import LimitError, OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.inference.coefficients import compute_confidence_limits
from splinenet.plotting import slices
from splinenet.plotting.canvas import (
    COLORS,
    AxisTransform,
    compute_band_limits,
    get_axes,
    get_root_figure,
    set_title,
)
from splinenet.plotting.levels import iter_level_panels, make_curve_panel
from splinenet.plotting.panels import Curves, Levels, Line, Panel, Quantity, Surface
from splinenet.plotting.residuals import WorkingResiduals
from splinenet.plotting.values import TermEvaluator, Values, describe_mean
from splinenet.posterior.bands import BandOptions
from splinenet.prediction.effects import compute_difference, find_level_smooth
from splinenet.terms import Component, Term
from splinenet.threads import limit_blas_threads

MAX_PANELS = 60
_MAX_SEPARATE_PANELS = 12  # levels whose curves get a panel each
_SURFACE_STEPS = 81
_RANKED_PANELS = 24  # the panels of a model that has too many to draw all


class _LevelGroup(NamedTuple):
    """One combination of the levels of a term's factors."""

    component: Component
    levels: dict[str, Any]

    @property
    def name(self) -> str:
        return ", ".join(map(str, self.levels.values()))


def _list_groups(fit: Fit, components: Sequence[Component]) -> list[_LevelGroup]:
    term = components[0].term
    if term.level_key and term.levels:
        return [
            _LevelGroup(each, {term.level_key: term.levels[each.level or 0]}) for each in components
        ]
    levels = {
        each.key: fit.encoding.levels[each.key] if each.as_labels else (False, True)
        for each in term.variables
        if each.is_discrete and not term.bases
    }
    return [
        _LevelGroup(components[0], dict(zip(levels, cell))) for cell in product(*levels.values())
    ]


def _make_positions(term: Term, axis: AxisTransform) -> Floats:
    if not term.bases:
        return axis.make_grid(100)
    # Knots follow the data, so a skewed column has most of its detail in a few intervals.
    breaks = term.bases[0].breaks
    within = np.interp(np.arange(4 * len(breaks) - 3) / 4, np.arange(len(breaks)), breaks)
    return np.union1d(axis.make_grid(200), within.clip(axis.span.low, axis.span.high))


@dataclass(frozen=True, eq=False)
class _PanelBuilder:
    """Computes the panels of one term, or of some levels of a smooth by a factor."""

    evaluator: TermEvaluator
    components: Sequence[Component]
    grid: Grid | None
    intensities: np.ndarray | None
    rug: bool
    residuals: WorkingResiduals | None = None

    @property
    def fit(self) -> Fit:
        return self.evaluator.fit

    @property
    def quantity(self) -> Quantity:
        term, encoding = self.components[0].term, self.fit.encoding
        family, levels = self.fit.family, encoding.response_levels
        parameter = family.predictor_names[term.predictor].replace("_", " ")
        if self.evaluator.uses_response_scale(term):
            return Quantity(describe_mean(self.fit) if parameter == "mean" else parameter, False)
        if order := self.evaluator.options.derivative:
            name = {1: "slope", 2: "second derivative"}.get(order, f"derivative {order}")
            return Quantity(f"{name} in {term.keys[0]}", True)
        if term.multiplier_key:
            return Quantity(f"coefficient of {term.multiplier_key}", True)
        if levels and family.response_format == "classes":
            return Quantity(
                f"effect on log odds of {levels[term.predictor + 1]} : {levels[0]}", True
            )
        link = family.get_link(term.predictor).name.lower()
        name = parameter if term.predictor else encoding.response
        name = name if link == "identity" else f"{link}({name})"
        return Quantity(f"effect on {name}", True)

    def iter_panels(self) -> Iterator[Panel]:
        fit, component = self.fit, self.components[0]
        term = component.term
        if term.is_random and term.spline and self.grid:
            intensities = self.intensities if self.rug else None
            yield make_curve_panel(self.evaluator, term, self.quantity, self.grid, intensities)
        elif term.is_eliminated or (term.is_random and not term.indicator_key):
            yield from iter_level_panels(self.evaluator, term, self.quantity)
        elif self.grid is not None:
            transforms = [AxisTransform(fit.encoding, span) for span in self.grid.spans]
            groups = _list_groups(fit, self.components)
            yield from (self._iter_surfaces if transforms[1:] else self._iter_curves)(
                groups, transforms
            )
        elif all(variable.is_discrete for variable in term.variables):
            groups = _list_groups(fit, self.components)
            frame, names = pd.DataFrame([g.levels for g in groups]), [g.name for g in groups]
            values = self.evaluator.compute_values(component, frame)
            yield Levels(term.label, self.quantity, names, values, term.is_random)
        else:
            limits = compute_confidence_limits(fit, self.evaluator.options.alpha)[term.columns]
            values = Values(fit.posterior.params[term.columns], *limits.T)
            names = [name.removeprefix(term.label) or name for name in term.names]
            yield Levels(term.label, Quantity("coefficient", True), names, values)

    def _compute_values(
        self, group: _LevelGroup, transforms: Sequence[AxisTransform], at: Sequence[Floats]
    ) -> Values:
        columns = {
            axis.span.key: axis.restore_values(values) for axis, values in zip(transforms, at)
        }
        levels = {
            key: pd.Series([level]).repeat(len(at[0])).array for key, level in group.levels.items()
        }
        return self.evaluator.compute_values(group.component, pd.DataFrame(columns | levels))

    def _get_intensities(self, group: _LevelGroup) -> np.ndarray | None:
        return None if self.intensities is None else self.intensities[group.component.level or 0]

    def _format_title(self, group: _LevelGroup) -> str:
        is_named = group.component.level is not None or not group.levels
        return group.component.label if is_named else f"{group.component.label}[{group.name}]"

    def _iter_curves(
        self, groups: Sequence[_LevelGroup], transforms: Sequence[AxisTransform]
    ) -> Iterator[Panel]:
        (axis,), term = transforms, self.components[0].term
        x, order = _make_positions(term, axis), self.evaluator.options.derivative
        separate = len(COLORS) < len(groups) <= _MAX_SEPARATE_PANELS
        lines = []
        for group in groups:
            has_rug = self.rug and (
                separate or group is groups[0] or group.component.level is not None
            )
            intensities = self._get_intensities(group) if has_rug else None
            values, points = self._compute_values(group, transforms, [x]), None
            if self.residuals is not None and not term.multiplier_key:
                curve = x, values.estimate
                points = self.residuals.add_curve(term.predictor, axis.span, group.levels, *curve)
            lines.append(Line(group.name, values, intensities, points))
        quantity, has_bands = self.quantity, len(groups) <= _MAX_SEPARATE_PANELS
        limits = compute_band_limits([line.values for line in lines], has_bands)
        if separate or len(groups) == 1:
            for group, line in zip(groups, lines):
                yield Curves(
                    self._format_title(group), quantity, axis, x, [line], limits, bool(order)
                )
        else:
            title = term.label if has_bands else f"{term.label}, {len(groups):,} levels"
            yield Curves(title, quantity, axis, x, lines, limits, bool(order))

    def _iter_surfaces(
        self, groups: Sequence[_LevelGroup], transforms: Sequence[AxisTransform]
    ) -> Iterator[Panel]:
        assert self.intensities is not None
        square, side = (_SURFACE_STEPS,) * 2, self.intensities.shape[1]
        plane = np.meshgrid(
            *(axis.make_grid(_SURFACE_STEPS) for axis in transforms[:2]), indexing="ij"
        )
        slice_values = [
            sorted({axis.round_value(value) for value in axis.get_bin_centers(side)[bins]})
            for axis, bins in zip(
                transforms[2:], slices.find_slice_bins(self.intensities.max(axis=0))
            )
        ]
        cuts, surfaces = list(product(*slice_values)), []
        _require_panel_count(len(groups) * len(cuts))
        for group, cut in product(groups, cuts):
            fixed = list(zip(transforms[2:], cut))
            bins = [
                int(np.abs(axis.get_bin_centers(side) - value).argmin()) for axis, value in fixed
            ]
            at = [*(each.ravel() for each in plane), *(np.full(prod(square), v) for _, v in fixed)]
            values = Values(
                *(each.reshape(square) for each in self._compute_values(group, transforms, at))
            )
            near = slices.mask_near_data(
                self.intensities[group.component.level or 0], bins, _SURFACE_STEPS
            )
            position = ", ".join(axis.format_value(value) for axis, value in fixed)
            title = self._format_title(group) + (position and f"\nat {position}")
            surfaces.append((title, values, near & np.isfinite(values.estimate)))
        shown = np.concatenate([values.estimate[near] for _, values, near in surfaces])
        limits = (float(shown.min()), float(shown.max())) if len(shown) else (0.0, 0.0)
        is_isotropic = self.components[0].term.is_isotropic
        for title, values, near in surfaces:
            yield Surface(
                title,
                self.quantity,
                (transforms[0], transforms[1]),
                values,
                near,
                limits,
                is_isotropic,
            )


def _require_panel_count(panel_count: int) -> None:
    if panel_count > MAX_PANELS:
        raise LimitError(
            f"The plot needs at least {panel_count} panels, and a figure may have {MAX_PANELS}; "
            "name the terms to draw, as in plot(res.term_table().index[:12])."
        )


def _select_components(fit: Fit, labels: Any) -> list[list[Component]]:
    """Return the components to draw, grouped by term. Smooths come first."""
    if labels is None:
        components = sorted(
            fit.design.components, key=lambda each: (each.term.predictor, not each.term.bases)
        )
    else:
        labels = labels if pd.api.types.is_list_like(labels) else [labels]
        components = [each for label in labels for each in fit.design.find_components(label)]
    components = [each for each in dict.fromkeys(components) if each.term.variables]
    if not components:
        raise OptionError("There is no term to plot: an intercept alone has no picture.")
    return [list(group) for _, group in groupby(components, lambda each: each.term)]


def _select_curves(selected: list[list[Component]], is_named: bool) -> list[list[Component]]:
    """Return the smooths of one argument, which have a derivative to draw."""
    curves = [each for each in selected if len(each[0].term.bases) == 1]
    if not curves or (is_named and len(curves) < len(selected)):
        label = next(each for each in selected if each not in curves)[0].term.label
        raise OptionError(
            f"derivative= draws smooths of one argument, and {label} is none; effect() gives the "
            "derivatives of a surface."
        )
    return curves


def _build_ranked_panels(
    selected: list[list[Component]], histograms: CovariateHistograms, build: Any
) -> tuple[list[Panel], str]:
    """Return the panels of the most important terms, and a title that says so."""
    panels, count, importances = list[Panel](), 0, histograms.importances
    for each in sorted(selected, key=lambda each: -sum(importances.get(c.label, 0) for c in each)):
        if len(panels) >= _RANKED_PANELS:
            break
        panels, count = panels + build(each), count + 1
    choice = f"{count} most important" if importances else f"first {count}"
    return panels, f"The {choice} of {len(selected):,} terms"


def _draw_panels(panels: Sequence[Panel], ax: Any) -> Figure:
    _require_panel_count(len(panels))
    axes = get_axes(ax, [panel.title.replace("\n", " ") for panel in panels])
    for panel, each in zip(panels, axes):
        panel.draw(each)
        set_title(each, panel.title)
    return get_root_figure(axes[0])


def plot_terms(
    fit: Fit,
    histograms: CovariateHistograms,
    labels: Any,
    scale: str,
    options: BandOptions,
    rug: bool,
    sample: Batch | None,
    ax: Any,
) -> Figure:
    """Draw the terms with these labels, or all of them. No figure is opened before all is known.

    The rows of `sample` are drawn as partial residuals.
    """
    require_choice("scale", scale, ("link", "response"))
    if scale == "response" and fit.family.response_format != "number":
        raise OptionError(
            f'scale="response" does not apply to a {fit.family} fit; plot_distribution() draws '
            "each level's probability."
        )
    if (scale == "response") + bool(options.derivative) + (sample is not None) > 1:
        raise OptionError('Give at most one of scale="response", derivative= and residuals=True.')
    evaluator = TermEvaluator(fit, histograms.means, scale == "response", options)
    grids, selected = make_grids(fit, histograms.windows), _select_components(fit, labels)
    selected = _select_curves(selected, labels is not None) if options.derivative else selected
    residuals = None if sample is None else WorkingResiduals.from_sample(fit, sample)

    def build_panels(components: list[Component]) -> list[Panel]:
        label = components[0].term.label
        arguments = grids.get(label), histograms.intensities.get(label), rug, residuals
        with limit_blas_threads(fit.design.dense_size):
            return list(_PanelBuilder(evaluator, components, *arguments).iter_panels())

    panels, title = list[Panel](), ""
    for index, components in enumerate(selected):
        if (least_count := len(panels) + len(selected) - index) <= MAX_PANELS:
            panels += build_panels(components)
        if labels is None and selected[1:] and max(least_count, len(panels)) > MAX_PANELS:
            panels, title = _build_ranked_panels(selected, histograms, build_panels)
            break
        _require_panel_count(least_count)
    figure = _draw_panels(panels, ax)
    if title:
        figure.suptitle(title)
    return figure


def plot_difference(
    fit: Fit,
    histograms: CovariateHistograms,
    label: str,
    levels: list[Any],
    options: BandOptions,
    intercepts: bool,
    ax: Any,
) -> Figure:
    """Draw the first level's curve less the second's, thick where the band excludes zero."""
    term = find_level_smooth(fit, label)
    if len(term.bases) != 1:
        raise OptionError(f"{term.label} is a surface; difference() gives its values.")
    axis = AxisTransform(fit.encoding, make_grids(fit, histograms.windows)[term.label].spans[0])
    at = {axis.span.key: axis.restore_values(x := _make_positions(term, axis))}
    frame = compute_difference(fit, label, levels, at, options, intercepts)
    values = Values(*(frame[name].to_numpy() for name in Values._fields))
    evaluator = TermEvaluator(fit, histograms.means, False, options)
    name = _PanelBuilder(evaluator, term.components, None, None, False).quantity.name
    quantity = Quantity(f"difference in {name.removeprefix('effect on ')}", True)
    title, lines = f"{term.short_label}: {levels[0]} less {levels[1]}", [Line("", values, None)]
    panel = Curves(title, quantity, axis, x, lines, compute_band_limits([values]), True)
    return _draw_panels([panel], ax)
