"""Coarse histograms of the covariates: all that the plots of terms need from the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.design.design import Design
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.chunks import pad_columns
from splinenet.prediction.rows import iter_term_values
from splinenet.splines.basis import wrap_periodic

_BIN_COUNTS = {1: 400, 2: 48, 3: 16, 4: 10}  # along each axis, by the number of axes
_MAX_OUTLIER_SHARE, _MIN_OUTLIER_GAP = 0.005, 2.0  # the gap is in ranges of the other values
_MAX_UNRANKED_COUNT = 12  # a figure has room for this many components


def find_window(values: Floats) -> tuple[float, float] | None:
    """Return the range of the values without a few that are far beyond it, if there are any."""
    ordered, count = np.sort(values), max(1, int(_MAX_OUTLIER_SHARE * len(values)))
    if len(ordered) < 10 or not ordered[count] < ordered[-1 - count]:
        return None
    ends = []
    for side in -ordered[::-1], ordered:
        gaps, widths = np.diff(side[-1 - count :]), side[-1 - count : -1] - side[count]
        far = np.flatnonzero(gaps > _MIN_OUTLIER_GAP * widths)
        ends.append(float(side[-1 - count + far[0]] if len(far) else side[-1]))
    return None if (-ends[0], ends[1]) == (ordered[0], ordered[-1]) else (-ends[0], ends[1])


class Span(NamedTuple):
    """The range over which a numeric key is drawn. A periodic one is wrapped into it.

    `is_cut` is whether outliers lie beyond it.
    """

    key: str
    low: float
    high: float
    periodic: bool = False
    is_cut: bool = False

    def assign_bins(self, batch: Batch, count: int) -> Ints:
        """Return each row's index among `count` equal bins."""
        x, width = batch.numeric[self.key], self.high - self.low
        x = (wrap_periodic(x, self.low, width) if self.periodic else x) - self.low
        x *= count * (1 - 1e-12) / width
        return (x.clip(0, count - 1) if self.is_cut else x).astype(np.int32)


class Grid(NamedTuple):
    """A term's numeric axes, once for each level of the factor `by` if there is one."""

    spans: tuple[Span, ...]
    by: str | None = None
    level_count: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.level_count, *[_BIN_COUNTS[len(self.spans)]] * len(self.spans)

    def count_rows(self, batch: Batch) -> Ints:
        """Return the number of rows in each bin, flattened."""
        side, bins = self.shape[1], None if self.by is None else batch.codes[self.by]
        for span in self.spans:
            indices = span.assign_bins(batch, side)
            bins = indices if bins is None else bins * side + indices
        assert bins is not None
        return np.bincount(bins, minlength=prod(self.shape))


def make_grids(
    fit: Fit, windows: Mapping[str, tuple[float, float]] | None = None
) -> dict[str, Grid]:
    """Return, by label, a grid for each smooth and for each other term in one or two numbers."""
    grids = {}
    for term in fit.design.terms:
        if term.spline:
            pairs = zip(term.keys, term.spline.bases)
            spans = tuple(
                Span(k, float(b.breaks[0]), float(b.breaks[-1]), b.periodic) for k, b in pairs
            )
            grids[term.label] = Grid(spans, term.level_key, len(term.components))
            continue
        keys = [each.key for each in term.variables if not (each.is_discrete or each.fields)]
        spans = tuple(Span(key, *fit.data_summary.ranges[key]) for key in keys)
        if (
            not term.is_random
            and 1 <= len(spans) <= 2
            and all(span.low < span.high for span in spans)
        ):
            grids[term.label] = Grid(spans)

    def cut_span(span: Span) -> Span:
        window = None if span.periodic else (windows or {}).get(span.key)
        return span if window is None else Span(span.key, *window, is_cut=True)

    return {k: grid._replace(spans=tuple(map(cut_span, grid.spans))) for k, grid in grids.items()}


@dataclass(frozen=True, eq=False)
class CovariateHistograms:
    """An intensity for each bin of each term's `Grid`, and the average row.

    An intensity is 255 times the root of the bin's count over the largest count, rounded up, so
    only an empty bin has 0. `means` has the mean of each column of `params`, then of the offset.
    `windows` has the range to draw of each key with far outliers. A model with many components has
    their `importances`, from a sample.
    """

    intensities: dict[str, np.ndarray]
    means: Floats
    windows: dict[str, tuple[float, float]] = field(default_factory=dict)
    importances: dict[str, float] = field(default_factory=dict)


def compute_histograms(fit: Fit, source: Source) -> CovariateHistograms:
    """Count every row, so that no outlier is missed, and average the columns over a sample."""
    design, sample, windows = Design(fit.design.terms), source.draw_sample(SAMPLE_SIZE), {}
    for key in dict.fromkeys(span.key for grid in make_grids(fit).values() for span in grid.spans):
        values, ends = sample.numeric[key], fit.data_summary.ranges[key]
        # The sample may lack the extremes.
        if window := find_window(
            np.append(values, np.setdiff1d(ends, [values.min(), values.max()]))
        ):
            windows[key] = window
    grids, importances = make_grids(fit, windows), {}
    if len(design.components) > _MAX_UNRANKED_COUNT:
        for component, values in zip(design.components, iter_term_values(fit, sample)):
            importances[component.label] = float(np.abs(values - values.mean()).mean())
    totals = pad_columns(np.zeros(design.size))
    for _, chunk in design.iter_chunks(sample):
        chunk.add_transposed(np.ones(chunk.size), totals)
    offset = 0.0 if sample.offset is None else float(sample.offset.sum())

    def count_batch(batch: Batch) -> Ints:
        return np.concatenate(
            [np.empty(0, int), *(grid.count_rows(batch) for grid in grids.values())]
        )

    sizes, intensities = [prod(grid.shape) for grid in grids.values()], {}
    counts = np.split(source.reduce(count_batch, summary_size=sum(sizes)), np.cumsum(sizes))
    for (label, grid), flat in zip(grids.items(), counts):
        by_level = flat.reshape(grid.level_count, -1)
        shares = by_level / by_level.max(axis=1, keepdims=True).clip(1)
        intensities[label] = np.ceil(255 * np.sqrt(shares)).astype(np.uint8).reshape(grid.shape)
    means = np.append(totals[: design.size], offset) / sample.size
    return CovariateHistograms(intensities, means, windows, importances)
