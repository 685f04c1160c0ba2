"""Every form satisfies its error bound on splines with random coefficients."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from splinenet.network.compact.forms import iter_compact_forms
from splinenet.network.predictor import Axis, Predictor, Spline
from splinenet.splines.basis import Basis
from tests.network.support import evaluate_bsplines, evaluate_layers, multiply_row_wise


def make_random_predictor(random, degrees, level_count):
    axes = []
    for column, degree in enumerate(degrees):
        widths = random.lognormal(0, random.choice([0, 1, 2]), random.integers(1, 9))
        breaks = (random.choice([0, -3, 200]) + np.cumsum([0, *widths])) * 10.0 ** random.integers(
            -6, 7
        )
        before, after = random.choice([0, 0.25], 2) * np.ptp(breaks)
        axes.append(Axis(column, Basis(breaks, degree), breaks[0] - before, breaks[-1] + after))
    shape = (max(level_count, 1), *(axis.basis.size for axis in axes))
    indicators = np.arange(level_count) + len(axes)
    return Predictor(
        low=np.array([axis.low for axis in axes] + [0.0] * level_count),
        high=np.array([axis.high for axis in axes] + [1.0] * level_count),
        groups=np.minimum(np.arange(len(axes) + level_count), len(axes)),
        slopes=np.zeros(len(axes) + level_count),
        constant=1.5,
        splines=(Spline(tuple(axes), random.normal(size=shape), tuple(indicators)),),
        indicators=indicators,
    )


def sample_predictor(random, predictor, size=1000):
    (spline,) = predictor.splines
    columns = []
    for axis in spline.axes:
        edges = axis.edges
        intervals = random.integers(len(edges) - 1, size=size)
        fractions = np.choose(random.integers(4, size=size), [0, 1, *random.random((2, size))])
        columns.append(
            (edges[intervals] + fractions * np.diff(edges)[intervals]).clip(axis.low, axis.high)
        )
    level_count = len(spline.coefficients)
    levels = np.eye(level_count)[random.integers(level_count, size=size)]
    design = multiply_row_wise(
        [levels, *(evaluate_bsplines(a.basis, x) for a, x in zip(spline.axes, columns))]
    )
    points = np.column_stack([*columns, levels[:, : len(spline.indicators)]])
    return points, predictor.constant + design @ spline.coefficients.ravel()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    degrees=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    level_count=st.sampled_from([0, 0, 3]),
    digits=st.integers(1, 12),
    dtype=st.sampled_from(["float64", "float32"]),
)
def test_each_form_satisfies_its_approximation_and_total_bounds(
    seed, degrees, level_count, digits, dtype
):
    random = np.random.default_rng(seed)
    predictor = make_random_predictor(random, degrees, level_count)
    points, values = sample_predictor(random, predictor)
    tolerance = 10.0**-digits * np.ptp(values)
    for forms in iter_compact_forms(predictor, np.dtype(dtype), tolerance):
        for form in forms:
            candidate = form(tolerance)
            assert candidate.approximation_error <= tolerance * (1 + 1e-9)
            layers = [
                (weight.astype(dtype), bias.astype(dtype)) for weight, bias in candidate.layers
            ]
            actual = evaluate_layers(layers, points.astype(dtype))[:, 0]
            assert abs(actual - values).max() <= candidate.error_bound
