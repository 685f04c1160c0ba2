"""The panels of random slopes and curves, and of a factor with very many levels."""

from collections.abc import Iterator

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.diagnostics.histograms import Grid
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.plotting.canvas import COLORS, AxisTransform
from splinenet.plotting.panels import Curves, Levels, Line, Panel, Quantity
from splinenet.plotting.values import TermEvaluator, Values
from splinenet.posterior.level_curves import LevelCurve
from splinenet.terms import Term

_MAX_DRAWN_LEVELS, _MAX_DRAWN_CURVES = 2_000, 200
_CURVE_POINTS = 60


def _select_evenly(order: Ints, count: int) -> Ints:
    return order[np.linspace(0, len(order) - 1, min(count, len(order))).round().astype(int)]


def _compute_values(
    evaluator: TermEvaluator, term: Term, chunk: DesignChunk, on_response_scale: bool
) -> Values:
    batch = Batch(chunk.size, {}, {})
    fit, options, constant = evaluator.fit, evaluator.options, None
    if on_response_scale:
        constant = evaluator.means[:-1].copy()
        constant[term.columns] = 0.0
    curve = LevelCurve(fit.posterior, term, lambda _: chunk, constant)
    linear, se = curve.compute_values(batch)
    margin = curve.compute_critical_value(options.alpha, [batch] * options.simultaneous) * se
    if not on_response_scale:
        return Values(linear, linear - margin, linear + margin)
    linear += evaluator.offset
    return Values(fit.family.compute_mean(linear), *fit.family.compute_mean_limits(linear, margin))


def iter_level_panels(evaluator: TermEvaluator, term: Term, quantity: Quantity) -> Iterator[Panel]:
    """Yield the sorted levels for each of a term's effects. Of very many, even ranks are drawn."""
    fit, count = evaluator.fit, term.level_count
    estimates: Floats = fit.posterior.params[term.columns].reshape(count, -1)
    levels = fit.encoding.levels[term.variables[-1].key]
    for index, name in enumerate(term.effect_names):
        codes = _select_evenly(estimates[:, index].argsort(), _MAX_DRAWN_LEVELS).astype(np.int32)
        starts, entries = allocate_segments(1, len(codes))
        starts[0], entries[:] = codes * estimates.shape[1] + index, np.eye(entries.shape[2])[0]
        is_slope = name != "Intercept"
        chunk = DesignChunk(starts, entries)
        values = _compute_values(evaluator, term, chunk, not (is_slope or quantity.has_zero))
        title = term.label if term.indicator_key else f"{term.label}: {name}"
        shown = Quantity(f"coefficient of {name}", True) if is_slope else quantity
        names = [str(levels[code - count]) for code in codes]
        yield Levels(title, shown, names, values, ranked=True, total_count=len(levels))


def make_curve_panel(
    evaluator: TermEvaluator,
    term: Term,
    quantity: Quantity,
    grid: Grid,
    intensities: np.ndarray | None,
) -> Panel:
    """Return the random curves of all levels, or of an even selection of very many."""
    encoding, key, count = evaluator.fit.encoding, str(term.group_key), term.level_count
    axis = AxisTransform(encoding, grid.spans[0])
    x, codes = axis.make_grid(_CURVE_POINTS), _select_evenly(np.arange(count), _MAX_DRAWN_CURVES)
    numeric = {axis.span.key: np.tile(x, len(codes))}
    batch = Batch(len(x) * len(codes), numeric, {key: codes.repeat(len(x)).astype(np.int32)})
    chunk = term.evaluate_component(batch, {})
    values = np.reshape(
        _compute_values(evaluator, term, chunk, not quantity.has_zero), (3, -1, len(x))
    )
    lines = [
        Line(str(encoding.levels[key][code]), Values(*values[:, index]), None)
        for index, code in enumerate(codes)
    ]
    lines[0] = lines[0]._replace(intensities=None if intensities is None else intensities[0])
    shown = f"{len(codes):,} of " * (len(codes) < count)
    limits = values if len(codes) <= len(COLORS) else values[0]
    return Curves(
        f"{term.label}, {shown}{count:,} levels",
        quantity,
        axis,
        x,
        lines,
        (limits.min(), limits.max()),
    )
