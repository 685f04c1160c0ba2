"""A curve as one hidden layer, with a hinge at each vertex of an interpolating polyline."""

import math

import numpy as np

from splinenet.arrays import Floats
from splinenet.network import bernstein
from splinenet.network.assembly import TermOutput
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.hinges import bound_input_rounding, build_input_hinges
from splinenet.network.predictor import Spline

SAMPLES_PER_INTERVAL = 16


class FlatCurve:
    """A curve, with `curvatures` that bound |f''| on subdivisions of its knot intervals.

    Lengths are normalized by `span`, so that their squares cannot overflow.
    """

    def __init__(self, curve: Spline) -> None:
        (self.axis,) = curve.axes
        self.coefficients = curve.coefficients.T
        basis = self.axis.basis
        self.span = float(np.ptp(basis.breaks))
        self.edges, self.curvatures = basis.breaks, np.zeros(basis.interval_count)
        if basis.degree > 1:
            self.edges = np.unique(
                np.linspace(basis.breaks[:-1], basis.breaks[1:], SAMPLES_PER_INTERVAL)
            )
            knots, slopes = bernstein.differentiate_spline(basis.knots, self.coefficients)
            knots, curvatures = bernstein.differentiate_spline(knots, slopes * self.span)
            self.curvatures = abs(
                bernstein.compute_control_points(knots, curvatures * self.span, self.edges)
            ).max((1, 2))

    @property
    def complexity(self) -> float:
        """K, such that about sqrt(K / tolerance) hinges are needed."""
        return float(np.sqrt(self.curvatures / 8) @ np.diff(self.edges) / self.span) ** 2

    def estimate_hinge_count(self, tolerance: float) -> float:
        """Estimate the number of hinges for `tolerance`, without placing them."""
        if self.axis.basis.degree == 1:
            return len(self.edges) + 1
        return 3 + math.sqrt(self.complexity / tolerance)

    def place_vertices(self, tolerance: float) -> tuple[Floats, float]:
        """Return greedy vertices with h^2 max|f''| / 8 <= `tolerance`, and the achieved bound."""
        if self.axis.basis.degree == 1:
            return self.edges, 0.0
        vertices, curvature = [float(self.edges[0])], 0.0
        for left, right, local in zip(self.edges[:-1], self.edges[1:], self.curvatures.tolist()):
            curvature = max(curvature, local)
            while curvature * ((right - vertices[-1]) / self.span) ** 2 > 8 * tolerance:
                limit = vertices[-1] + self.span * math.sqrt(8 * tolerance / curvature)
                successor = math.nextafter(vertices[-1], math.inf)
                vertices.append(max(math.nextafter(limit, -math.inf), left, successor))
                curvature = local
        points = np.unique([*vertices, self.edges[-1]])
        # Split at every edge and vertex, to find the maximum curvature on each segment.
        cuts = np.union1d(self.edges, points)[:-1]
        curvatures = self.curvatures[np.searchsorted(self.edges, cuts, side="right") - 1]
        largest = np.maximum.reduceat(curvatures, np.searchsorted(cuts, points[:-1]))
        return points, float(np.max(largest * (np.diff(points) / self.span) ** 2) / 8)

    def build_term(self, net: NetworkBuilder, tolerance: float) -> TermOutput:
        """Add the polyline and its linear extrapolation to the network."""
        axis = self.axis
        vertices, error = self.place_vertices(tolerance)
        values = bernstein.evaluate_spline(axis.basis.knots, self.coefficients, vertices)[:, 0]
        before, after = axis.compute_end_slopes(self.coefficients)
        slopes = np.concatenate([before, np.diff(values) / np.diff(vertices), after])
        # Hinges point away from the middle vertex, which reduces their magnitude and rounding.
        middle = len(vertices) // 2
        left, right = slopes[middle::-1], slopes[middle + 1 :]
        knots = np.concatenate([vertices[middle::-1], vertices[middle:]])
        signs = np.repeat([-1.0, 1.0], [len(left), len(right)])
        hinges, scale = build_input_hinges(net, net.inputs[axis.column], knots, signs)
        slope_changes = np.concatenate([np.diff(-left, prepend=0), np.diff(right, prepend=0)])
        polyline = hinges.transform(slope_changes / scale) + values[middle]

        has_before, has_after = axis.extension_counts
        edges = np.union1d(vertices, axis.edges[[0, -1]])
        increments = slopes[1 - has_before : len(slopes) - 1 + has_after] * np.diff(edges)
        heights = values[0] - has_before * increments[0] + np.cumsum([0, *increments])
        polyline = polyline.with_bounds(heights.min(), heights.max())
        return TermOutput(
            [
                polyline.with_error(
                    polyline.error + bound_input_rounding(net, edges, abs(increments))
                )
            ],
            error,
        )
