import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from splinenet.linalg.chunks import allocate_segments
from splinenet.splines.basis import Basis
from splinenet.splines.knots import place_breaks
from splinenet.splines.penalty import compute_derivative_jumps, compute_roughness_root
from splinenet.splines.sketch import QuantileSketch
from tests.oracles import compute_dense_roughness, evaluate_dense_basis, seeded

log_widths = st.lists(st.floats(-5, 2), min_size=2, max_size=30)


def make_breaks(widths):
    return np.cumsum([-3.0, *np.exp(widths)])


def evaluate_basis(basis, x, derivative=0):
    starts, values = allocate_segments(basis.segment_count, len(x))
    basis.write_segments(x, starts, values, derivative=derivative)
    dense = np.zeros((len(x), basis.size + 4))
    for start, value in zip(starts, values):
        dense[np.arange(len(x))[:, None], start[:, None] + np.arange(4)] += value
    assert not dense[:, basis.size :].any()
    return dense[:, : basis.size]


@seeded
@given(log_widths, st.integers(1, 8), st.integers(0, 2))
def test_values_and_derivatives_match_scipy_with_extrapolation(widths, degree, derivative):
    breaks = make_breaks(widths)
    basis = Basis(breaks, degree)
    adjacent = [np.nextafter(breaks[1:-1], direction) for direction in (-np.inf, np.inf)]
    x = np.concatenate([breaks, *adjacent, np.linspace(breaks[0] - 2, breaks[-1] + 2, 1200)])
    expected = evaluate_dense_basis(x, basis.knots, degree, derivative)
    assert_allclose(
        evaluate_basis(basis, x, derivative), expected, atol=1e-10 * (1 + abs(expected).max())
    )


@seeded
@given(log_widths, st.integers(1, 5))
def test_periodic_basis_matches_scipy_over_several_periods(widths, degree):
    basis = Basis(make_breaks(widths), degree, periodic=True)
    coefficients = np.sin(np.arange(basis.size) % basis.free_count)
    x = np.linspace(-40, 40, 701)
    expected = BSpline(basis.knots, coefficients, degree, extrapolate="periodic")(x)
    assert_allclose(evaluate_basis(basis, x) @ coefficients, expected, atol=1e-9)


@seeded
@given(log_widths, st.integers(2, 6))
def test_roughness_is_the_integrated_squared_second_derivative(widths, degree):
    basis = Basis(make_breaks(widths), degree)
    root = compute_roughness_root(basis)
    expected = compute_dense_roughness(basis.knots, degree) * np.ptp(basis.breaks) ** 3
    assert_allclose(root.T @ root, expected, atol=1e-9 * expected.max())


def test_linear_spline_roughness_converges_to_the_integral():
    basis = Basis(np.linspace(0, 1, 201) ** 1.5, 1)
    assert np.sum((compute_roughness_root(basis) @ basis.breaks**2) ** 2) == pytest.approx(
        4, rel=0.01
    )


def test_derivative_jumps_are_zero_only_at_redundant_knots():
    coarse = BSpline(np.pad([0.0, 1, 3], 3, "edge"), [1.0, -2, 0, 5, 2], 3)
    fine = coarse.insert_knot(0.4).insert_knot(2.5)
    jumps = compute_derivative_jumps(Basis(np.unique(fine.t))) @ fine.c[:7]
    assert (abs(jumps) > 1e-9).tolist() == [False, True, False]


def test_quantile_knots_match_numpy():
    x = np.random.default_rng(0).lognormal(size=300)
    breaks = place_breaks(QuantileSketch.from_values(x), 7, "quantile", x.max())
    assert_allclose(breaks, np.quantile(x, np.linspace(0, 1, 8)))


@pytest.mark.parametrize("rule", [None, "quantile"])
def test_knot_placement_handles_ties_and_outliers(rule):
    x = np.concatenate([np.zeros(800), np.linspace(0.01, 1, 199), [1000.0]])
    breaks = place_breaks(QuantileSketch.from_values(x), 20, rule, 1000.0)
    assert len(breaks) == 21
    assert np.diff(breaks).min() > 0.005
    assert np.count_nonzero(breaks > 1.01) == 1


@seeded
@given(log_widths, st.integers(1, 6), st.booleans(), st.randoms())
def test_refinement_expresses_coarse_basis_in_fine_basis(widths, degree, periodic, random):
    breaks = np.cumsum([0, *np.exp(widths)])
    retained = [True, *(random.random() < 0.4 for _ in breaks[2:]), True]
    coarse, fine = Basis(breaks[retained], degree, periodic), Basis(breaks, degree, periodic)
    x = np.append(breaks, breaks[:-1] + 0.3 * fine.widths)
    combined = evaluate_dense_basis(x, fine.knots, degree) @ coarse.compute_refinement(fine)
    assert_allclose(combined, evaluate_dense_basis(x, coarse.knots, degree), atol=1e-12)
    assert coarse.is_within(fine) and fine.is_within(coarse) == all(retained)
