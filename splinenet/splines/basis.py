"""A B-spline basis on one axis."""

from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import make_read_only
from splinenet.splines import kernels
from splinenet.splines.kernels import LANES


class PieceTable(NamedTuple):
    """A basis as polynomial pieces: one per knot interval, and a linear piece at each end.

    `edges` are the pieces' left ends, padded with infinity. For an x in bucket b of a uniform grid,
    the piece index is in [bucket_starts[b], bucket_starts[b] + 2 search_step). `scalings` holds
    each piece's origin and reciprocal width, and `coefficients`, of shape (pieces, segments,
    powers, lanes), its polynomials in the scaled variable, highest power first.
    """

    edges: Floats
    bucket_starts: Ints
    search_step: int
    scalings: Floats
    coefficients: Floats


class CurvaturePrior(NamedTuple):
    """A penalty as the normal prior of f''. The default is white noise: the integral of f''^2.

    Lengths are fractions of the basis's range. `splinenet.splines.curvature` has the formulas.

    Attributes
    ----------
    correlation_length
        The distance over which f'' is correlated.
    log_scale_series
        The cosine series, along the knots, of the log standard deviation of f''.
    gap_width
        A wider knot interval may bend no more than one of this width.
    max_deviation
        A limit on the prior standard deviation of the spline, which bounds its smoothing parameter.
    """

    correlation_length: float = 0.0
    log_scale_series: tuple[float, ...] = ()
    gap_width: float = np.inf
    max_deviation: float = np.inf


def wrap_periodic(x: Floats, origin: float, period: float) -> Floats:
    """Reduce x modulo `period` to the interval [origin, origin + period]."""
    return np.clip(x - period * np.floor((x - origin) / period), origin, origin + period)


@dataclass(frozen=True, eq=False)
class Basis:
    """The B-splines of one degree on strictly increasing `breaks`, boundaries included.

    Beyond the boundaries each function is linear, or with `holds_ends` constant. A periodic basis
    wraps x instead; its last `degree` functions are shifted copies of the first, and a periodic
    spline gives each such pair one coefficient.

    The plain penalty is on the derivative of `penalty_order`, and `prior` replaces it.
    `initial_size` is the `free_count` that the default rule started from, if cross-validation then
    compared other sizes.
    """

    breaks: Floats
    degree: int = 3
    periodic: bool = False
    prior: CurvaturePrior | None = None
    initial_size: int | None = None
    penalty_order: int = 2
    holds_ends: bool = False

    @property
    def interval_count(self) -> int:
        return len(self.breaks) - 1

    @property
    def size(self) -> int:
        """The number of B-splines."""
        return self.interval_count + self.degree

    @property
    def free_count(self) -> int:
        """The dimension of the spline space: a smooth's `k`."""
        return self.interval_count if self.periodic else self.size

    @property
    def is_reduced(self) -> bool:
        """Whether a default basis was made smaller, because rows with tied x share their noise."""
        return self.free_count < (self.initial_size or 0)

    @property
    def segment_count(self) -> int:
        return self.degree // LANES + 1

    @cached_property
    def knots(self) -> Floats:
        """The full knot vector: repeated boundaries, or the breaks continued periodically."""
        knot_indices = np.arange(-self.degree, self.size + 1)
        if not self.periodic:
            return self.breaks.take(knot_indices, mode="clip")
        periods, indices = np.divmod(knot_indices, self.interval_count)
        knots = self.breaks[indices] + periods * (self.breaks[-1] - self.breaks[0])
        knots[self.size] = self.breaks[-1]
        return knots

    @cached_property
    def greville(self) -> Floats:
        """The coefficients of the straight line ``x - breaks[0]``."""
        inner = self.knots[1:-1] - self.breaks[0]
        return np.convolve(inner, np.full(self.degree, 1 / self.degree), "valid")

    def compute_powers(self, count: int) -> Floats:
        """Return as columns the coefficients of the first `count` powers of x, from 0 to 1.

        By Marsden's identity they are the means of all products of so many of the inner knots.
        """
        scaled = (self.knots[1:-1] - self.breaks[0]) / (self.breaks[-1] - self.breaks[0])
        sums = np.eye(1, count).repeat(self.size, axis=0)
        for start in range(self.degree):
            sums[:, 1:] += sums[:, :-1] * scaled[start : start + self.size, None]
        return sums / [comb(self.degree, power) for power in range(count)]

    @cached_property
    def widths(self) -> Floats:
        return self.breaks[1:] - self.breaks[:-1]

    @cached_property
    def polynomials(self) -> Floats:
        """The non-zero B-splines in u = (x - left) / width, shaped (intervals, powers, functions).

        This is the Cox-de Boor recursion, run on coefficients with the lowest power first.
        scipy's `BSpline` takes 2.5 times as long, which would add 4% to a small fit.
        """
        degree = self.degree
        window = self.knots[np.arange(self.interval_count)[:, None] + np.arange(1, 2 * degree + 1)]
        local = ((window - self.breaks[:-1, None]) / self.widths[:, None]).T
        # Knot intervals are the last axis, so that numpy's inner loops are long.
        values = np.zeros((degree + 1, degree + 1, self.interval_count))
        values[0, 0] = 1.0
        for order in range(1, degree + 1):
            low, high = local[degree - order : degree], local[degree : degree + order]
            scaled = values[:, :order] / (high - low)
            increment = scaled * -low
            increment[1:] += scaled[:-1]
            values[:, :order] -= increment
            values[:, 1 : order + 1] += increment
        return values.transpose(2, 0, 1)

    @cached_property
    def _table(self) -> PieceTable:
        order, piece_count = self.degree + 1, self.interval_count + 2
        pieces = np.zeros((piece_count, order, self.segment_count * LANES))
        pieces[1:-1, :, :order] = self.polynomials
        pieces[0, :2] = pieces[1, :2]
        pieces[-1, 0] = pieces[-2].sum(axis=0)
        pieces[-1, 1] = np.arange(order) @ pieces[-2]
        pieces[[0, -1], 1] *= not self.holds_ends
        scalings = np.empty((piece_count, 2))
        scalings[1:, 0], scalings[1:-1, 1] = self.breaks, 1 / self.widths
        scalings[0], scalings[-1, 1] = scalings[1], scalings[-2, 1]
        edges = np.full(3 * piece_count, np.inf)
        edges[:piece_count] = scalings[:, 0]
        edges[piece_count - 1] = np.nextafter(self.breaks[-1], np.inf)
        segments = pieces[:, ::-1].reshape(piece_count, order, -1, LANES).transpose(0, 2, 1, 3)
        # Each search range has a margin of half a bucket on both sides, for rounding errors.
        bucket_scale = 4 * piece_count / (self.breaks[-1] - self.breaks[0])
        positions = (self.breaks - self.breaks[0]) * bucket_scale
        counts = positions.searchsorted(np.arange(-0.5, 4 * piece_count + 2)).astype(np.int32)
        search_step = 1 << int((counts[2:] - counts[:-2]).max()).bit_length() >> 1
        return PieceTable(edges, counts[:-2], search_step, scalings, np.ascontiguousarray(segments))

    def build_table(self, derivative: int = 0) -> PieceTable:
        """Return the pieces of the basis functions' derivative of order `derivative`."""
        pieces = self._table
        for _ in range(derivative):
            derived = np.zeros_like(pieces.coefficients)
            powers = np.arange(self.degree, 0, -1)[:, None]
            derived[:, :, 1:] = pieces.coefficients[:, :, :-1] * powers
            pieces = pieces._replace(coefficients=derived * pieces.scalings[:, 1, None, None, None])
        return pieces

    def is_within(self, finer: Basis) -> bool:
        """Whether this basis is in the span of `finer`, which must have the same range."""
        return finer.degree == self.degree and bool(np.isin(self.breaks, finer.breaks).all())

    def compute_refinement(self, finer: Basis) -> Floats:
        """Return the knot insertion matrix R with B = B_finer R. Requires `is_within(finer)`.

        This is the Oslo algorithm: Cox-de Boor's recursion, at the next finer knot in each step.
        `BSpline.insert_knot` inserts one knot per call, and takes 9 times as long at the default k.
        """
        degree, rows = self.degree, np.arange(finer.size)[:, None]
        # Periodic functions have support below the range, so the coarse knots are padded there.
        padding = self.knots[0] - np.arange(degree, 0, -1) * (self.breaks[-1] - self.breaks[0])
        knots = np.append(padding, self.knots)
        last = knots.searchsorted(finer.knots[rows], "right") - 1
        values = np.zeros((finer.size, degree + 1))
        values[:, 0] = 1.0
        for order in range(1, degree + 1):
            upper = last + np.arange(1, order + 1)
            low, high = knots[upper - order], knots[upper]
            increment = values[:, :order] * ((finer.knots[rows + order] - low) / (high - low))
            values[:, :order] -= increment
            values[:, 1 : order + 1] += increment
        matrix = np.zeros((finer.size, degree + self.size))
        matrix[rows, last + np.arange(-degree, 1)] = values
        return matrix[:, degree:]

    def wrap_values(self, x: Floats) -> Floats:
        """Return x, reduced to the range of `breaks` if the basis is periodic."""
        low, high = self.breaks[0], self.breaks[-1]
        return wrap_periodic(x, low, high - low) if self.periodic else x

    def write_segments(
        self, x: Floats, starts: Ints, values: Floats, offset: int = 0, derivative: int = 0
    ) -> None:
        """Write the basis at x as `segment_count` segments whose columns begin at `offset`."""
        kernels.evaluate_basis(
            make_read_only(self.wrap_values(x)),
            *self.build_table(derivative),
            offset,
            starts,
            values,
        )
