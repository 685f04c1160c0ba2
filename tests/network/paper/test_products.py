import itertools

import numpy as np
import pytest

from splinenet.network.paper.products import build_product, build_square, build_tensor_product
from tests.network.support import evaluate_layers, make_unit_builder


def get_hidden_widths(layers):
    return [len(layer.bias) for layer in layers[:-1]]


def sample_unit_cube(axis_count):
    corners = list(itertools.product([0, 0.5, 1], repeat=axis_count))
    return np.vstack([corners, np.random.default_rng(0).random((5000, axis_count))])


@pytest.mark.parametrize("m", [1, 2, 3, 6, 10])
def test_proposition_a1(m):
    net, x = make_unit_builder(1), np.linspace(0, 1, 2**12 + 1)[:, None]
    layers = net.build_layers(build_square(net, net.inputs, m))
    # The bound is attained, midway between the points where SQ is exact.
    assert abs(evaluate_layers(layers, x) - x**2).max() == 2.0 ** (-2 * m - 2)
    assert len(get_hidden_widths(layers)) == 2 * m and max(get_hidden_widths(layers)) <= 4


@pytest.mark.parametrize("m", [1, 2, 5, 9])
def test_proposition_a2(m):
    net, points = make_unit_builder(2), sample_unit_cube(2)
    layers = net.build_layers(build_product(net, net.inputs[0], net.inputs[1], m))
    actual = evaluate_layers(layers, points)[:, 0]
    assert actual.min() >= 0 and actual.max() <= 1
    assert abs(actual - points.prod(axis=1)).max() <= 4.0 ** (1 - m)
    assert len(get_hidden_widths(layers)) == 2 * m + 2 and max(get_hidden_widths(layers)) <= 12


@pytest.mark.parametrize(("s", "m"), [(2, 3), (3, 2), (4, 4), (6, 7)])
def test_proposition_1(s, m):
    net, points = make_unit_builder(s), sample_unit_cube(s)
    layers = net.build_layers(build_tensor_product(net, [net.inputs[j] for j in range(s)], m))
    actual, bound = evaluate_layers(layers, points)[:, 0], (s - 1) * 4.0 ** (1 - m)
    assert actual.min() >= 0 and actual.max() <= 1
    assert abs(actual - points.prod(axis=1)).max() <= bound
    assert (
        len(get_hidden_widths(layers)) == (s - 1) * (2 * m + 3) - 1
        and max(get_hidden_widths(layers)) <= 10 + s
    )

    delta = 0.01
    perturbed = np.clip(
        points + np.random.default_rng(1).choice([-delta, delta], points.shape), 0, 1
    )
    assert (
        abs(evaluate_layers(layers, perturbed)[:, 0] - points.prod(axis=1)).max()
        <= bound + s * delta
    )
