import numpy as np
import pytest
from scipy.interpolate import BSpline

from splinenet.network.paper.basis import (
    bound_basis_error,
    bound_tensor_error,
    build_basis_network,
    convert_coefficients,
    make_distinct_knots,
)
from splinenet.network.paper.products import build_tensor_product
from splinenet.network.predictor import Axis
from splinenet.splines.basis import Basis
from tests.network.support import (
    evaluate_bsplines,
    evaluate_layers,
    make_unit_builder,
    multiply_row_wise,
)

BREAKS = {"even": np.linspace(0, 1, 6), "uneven": np.array([0, 0.01, 0.05, 0.6, 0.62, 1])}


def evaluate_paper_basis(basis, x):
    return BSpline(make_distinct_knots(basis), np.eye(basis.size), basis.degree)(x)


@pytest.mark.parametrize("spacing", BREAKS)
@pytest.mark.parametrize(("k", "m"), [(2, 1), (3, 2), (3, 7), (4, 5), (6, 10)])
def test_lemma_1(spacing, k, m):
    net, basis = make_unit_builder(1), Basis(BREAKS[spacing], k - 1)
    layers = net.build_layers(build_basis_network(net, Axis(0, basis, 0, 1), m))
    x = np.union1d(basis.breaks, np.linspace(0, 1, 2001))
    actual = evaluate_layers(layers, x[:, None])
    assert actual.shape[1] == basis.interval_count + k - 1
    assert actual.min() >= 0 and actual.max() <= 1
    assert bound_basis_error(k - 1, m) <= 8**k / 14 * 4.0**-m
    # Order 2 is exact, but for rounding.
    assert abs(actual - evaluate_paper_basis(basis, x)).max() <= bound_basis_error(k - 1, m) + 1e-14
    assert len(layers) - 1 <= k * (2 * m + 3)


@pytest.mark.parametrize(("d", "k", "m"), [(2, 2, 3), (2, 4, 6), (3, 3, 5)])
def test_lemma_2(d, k, m):
    net, basis = make_unit_builder(d), Basis(np.array([0, 0.3, 1]), k - 1)
    margins = [build_basis_network(net, Axis(j, basis, 0, 1), m) for j in range(d)]
    layers = net.build_layers(build_tensor_product(net, margins, m))
    random = np.random.default_rng(0)
    points = np.vstack([random.random((600, d)), random.choice(basis.breaks, (100, d))])
    actual = evaluate_layers(layers, points)
    exact = multiply_row_wise([evaluate_paper_basis(basis, x) for x in points.T])
    assert actual.min() >= 0 and actual.max() <= 1
    bound = bound_tensor_error([k - 1] * d, m)
    assert abs(actual - exact).max() <= bound <= (4 * (d - 1) + 8**k) * 4.0**-m
    assert len(layers) - 1 <= (2 * m + 3) * (k + d - 1)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_conversion_to_distinct_knots_preserves_the_spline(degree):
    basis, x = Basis(BREAKS["uneven"], degree), np.linspace(0, 1, 500)
    coefficients = np.random.default_rng(0).normal(size=(basis.size, 2))
    actual = evaluate_paper_basis(basis, x) @ convert_coefficients(
        Axis(0, basis, 0, 1), coefficients
    )
    np.testing.assert_allclose(actual, evaluate_bsplines(basis, x) @ coefficients, atol=1e-11)
