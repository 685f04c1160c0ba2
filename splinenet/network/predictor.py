"""The linear predictor as input to the constructions: coefficients on indexed inputs."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.network import bernstein
from splinenet.splines.basis import Basis


@dataclass(frozen=True, eq=False)
class Axis:
    """A B-spline basis on the input with index `column`, on the domain [`low`, `high`].

    Where the domain exceeds the basis's boundaries, the axis has an extension interval, on which
    the splines are linear.
    """

    column: int
    basis: Basis
    low: float
    high: float

    @cached_property
    def extension_counts(self) -> tuple[int, int]:
        """The number of extension intervals, 0 or 1, before and after the knot intervals."""
        breaks = self.basis.breaks
        return int(self.low < breaks[0]), int(self.high > breaks[-1])

    @cached_property
    def edges(self) -> Floats:
        """The breakpoints and the outer ends of the extension intervals, of a minimum width."""
        breaks, (before, after) = self.basis.breaks, self.extension_counts
        min_width = np.ptp(breaks) / 64
        start, stop = min(self.low, breaks[0] - min_width), max(self.high, breaks[-1] + min_width)
        return np.concatenate([[start] * before, breaks, [stop] * after])

    @property
    def size(self) -> int:
        """The number of basis functions: the B-splines, and one per extension interval."""
        return self.basis.size + sum(self.extension_counts)

    def compute_end_slopes(self, coefficients: Floats) -> Floats:
        """Return the slopes of the linear extrapolation, with shape (2, functions)."""
        if self.basis.periodic or self.basis.holds_ends:
            return np.zeros((2, coefficients.shape[1]))
        return bernstein.differentiate_spline(self.basis.knots, coefficients)[1][[0, -1]]

    def extend_coefficients(self, coefficients: Floats) -> Floats:
        """Pad `coefficients` with the values at the outer ends of the extension intervals."""
        (before, after), slopes = self.extension_counts, self.compute_end_slopes(coefficients)
        distances = self.edges[[0, -1]] - self.basis.breaks[[0, -1]]
        first, last = coefficients[[0, -1]] + slopes * distances[:, None]
        return np.vstack([*[first] * before, coefficients, *[last] * after])

    def compute_control_points(self, extended: Floats) -> Floats:
        """Return the Bernstein coefficients between `edges`, given the `extended` coefficients."""
        basis, (before, after) = self.basis, self.extension_counts
        inner = bernstein.compute_control_points(
            basis.knots, extended[before:][: basis.size], basis.breaks
        )
        first, last = np.linspace(extended[[0, -2]], extended[[1, -1]], basis.degree + 1, axis=1)
        return np.concatenate([*[first[None]] * before, inner, *[last[None]] * after])

    def drop_extensions(self) -> Axis:
        """Return the axis without extension intervals."""
        return Axis(self.column, self.basis, self.basis.breaks[0], self.basis.breaks[-1])


@dataclass(frozen=True, eq=False)
class Spline:
    """A tensor-product spline, or one for each level of a factor.

    `coefficients` has shape (levels, B-splines of each axis...). `indicators` holds the input index
    of each level's indicator; without a factor it is empty and there is one level.
    """

    axes: tuple[Axis, ...]
    coefficients: Floats
    indicators: tuple[int, ...] = ()

    @property
    def is_curve(self) -> bool:
        """Whether the term needs no product, so that its bound holds on the whole real line."""
        return len(self.axes) == 1 and not self.indicators

    @cached_property
    def extended(self) -> Floats:
        """The coefficients, extended along every axis."""
        values = self.coefficients
        for dimension, axis in enumerate(self.axes, 1):
            values = from_columns(
                axis.extend_coefficients(as_columns(values, dimension)), values, dimension
            )
        return values

    @cached_property
    def control_points(self) -> list[Floats]:
        """For each axis, the Bernstein coefficients of every slice of `extended` along it."""
        return [
            axis.compute_control_points(as_columns(self.extended, dimension))
            for dimension, axis in enumerate(self.axes, 1)
        ]

    def bound_evaluation_error(self) -> float:
        """Bound the float64 rounding error of the fit's own evaluation on the domain."""
        amplification, operation_count = 1.0, 0.0
        for axis in self.axes:
            basis = axis.basis
            distances = np.array([basis.breaks[0] - axis.low, axis.high - basis.breaks[-1]])
            amplification *= 1 + basis.degree * max(0, *(distances / basis.widths[[0, -1]]))
            # On a knot interval, the B-splines' absolute power coefficients sum to at most
            # 3^degree.
            operation_count += 4 * (basis.degree + 1) ** 2 + 3**basis.degree
        return float(
            np.finfo(float).eps * operation_count * amplification * abs(self.coefficients).max()
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """``constant + slopes @ x + splines``, for inputs x between `low` and `high`.

    Inputs with the same value in `groups` are mutually exclusive: at most one is non-zero in any
    row. `indicators` holds the indices of the inputs that are always 0 or 1.
    """

    low: Floats
    high: Floats
    groups: Ints
    slopes: Floats
    constant: float
    splines: tuple[Spline, ...]
    indicators: Ints = field(default_factory=lambda: np.empty(0, dtype=int))

    def estimate_range(self) -> float:
        """Return the approximate sum of the terms' ranges, as a scale for tolerances."""
        return float(
            self._bound_linear_terms(self.high - self.low).sum()
            + sum(np.ptp(spline.coefficients) for spline in self.splines)
        )

    def bound_evaluation_error(self) -> float:
        """Bound the float64 rounding error of the fit's own evaluation of the predictor."""
        magnitudes = self._bound_linear_terms(np.maximum(-self.low, self.high))
        count = (
            2
            + np.count_nonzero(magnitudes)
            + sum(spline.axes[0].basis.degree for spline in self.splines)
        )
        linear = np.finfo(float).eps * count * (abs(self.constant) + magnitudes.sum())
        return float(linear + sum(spline.bound_evaluation_error() for spline in self.splines))

    def _bound_linear_terms(self, extents: Floats) -> Floats:
        magnitudes = np.zeros(len(self.groups))
        np.maximum.at(magnitudes, self.groups, abs(self.slopes) * extents)
        return magnitudes


def as_columns(values: Floats, dimension: int) -> Floats:
    """Return a matrix whose columns are the slices of `values` along one dimension."""
    return np.moveaxis(values, dimension, 0).reshape(values.shape[dimension], -1)


def from_columns(columns: Floats, reference: Floats, dimension: int) -> Floats:
    """Invert `as_columns` of `reference`; the length of the columns may have changed."""
    return np.moveaxis(columns.reshape(-1, *np.delete(reference.shape, dimension)), 0, dimension)
