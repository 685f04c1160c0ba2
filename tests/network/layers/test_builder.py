import numpy as np
import pytest

from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.hinges import build_ramps
from tests.network.support import evaluate_layers, make_unit_builder

POINTS = np.random.default_rng(0).random((2000, 40))


def test_signal_arithmetic_is_affine_and_preserves_bounds():
    net = make_unit_builder(40)
    matrix = np.random.default_rng(1).normal(size=(3, 40))
    signal = 2.0 - net.inputs.transform(matrix) * np.array([1.0, -2.0, 0.5]) + net.inputs[:3]
    actual = evaluate_layers(net.build_layers(signal), POINTS)
    np.testing.assert_allclose(actual, 2 - POINTS @ matrix.T * [1, -2, 0.5] + POINTS[:, :3])
    assert (signal.low <= actual).all() and (actual <= signal.high).all()


def test_propagate_to_preserves_negative_values():
    net = make_unit_builder(40)
    layers = net.build_layers(net.propagate_to(net.inputs[0] * 3.0 - 2.0, 5))
    assert [layer.weight.nnz for layer in layers] == [1] * 6
    np.testing.assert_allclose(evaluate_layers(layers, POINTS)[:, 0], 3 * POINTS[:, 0] - 2)


def test_unused_neurons_are_pruned():
    net = make_unit_builder(40)
    hidden = net.add_relu(net.add_relu(net.inputs - 0.5))
    assert [layer.weight.shape for layer in net.build_layers(hidden[7])] == [
        (1, 40),
        (1, 1),
        (1, 1),
    ]


def test_constant_network_collapses_to_one_layer():
    net = make_unit_builder(40)
    (layer,) = net.build_layers(net.add_relu(net.add_relu(net.inputs[0]) * 0.0 + 2.0) * 3.0 + 1.0)
    assert layer.weight.nnz == 0 and layer.bias.tolist() == [7.0]


def measure_float32_sum(fan_in):
    net = make_unit_builder(40, "float32")
    weights = np.random.default_rng(2).normal(size=(2, 40))
    early, late = (net.add_relu(net.inputs - 0.3), net.add_relu(net.add_relu(net.inputs) - 0.6))
    total = net.sum_scalars([late.transform(weights[1]), early.transform(weights[0]) + 5.0], fan_in)
    points = POINTS.astype(np.float32)
    exact = np.maximum(points - np.array([0.3, 0.6])[:, None, None], 0)
    layers = [(w.astype(np.float32), b.astype(np.float32)) for w, b in net.build_layers(total)]
    error = evaluate_layers(layers, points)[:, 0] - np.einsum("kij,kj->i", exact, weights) - 5
    return abs(error).max(), (total.error + net.bound_rounding(total))[0]


def test_rounding_is_bounded_and_a_tree_has_the_smaller_bound():
    (plain_error, plain_bound), (tree_error, tree_bound) = (
        measure_float32_sum(None),
        measure_float32_sum(4),
    )
    assert 0 < plain_error <= plain_bound
    assert 0 < tree_error <= tree_bound < plain_bound / 2


def test_indicators_of_one_factor_count_as_one_term():
    net = NetworkBuilder(np.zeros(1000), np.ones(1000), "float32", groups=np.zeros(1000, dtype=int))
    assert net.bound_rounding(net.inputs.transform(np.full(1000, 0.7)))[0] < 2 * net.roundoff


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ramps_are_exactly_zero_or_one_outside_their_interval(dtype):
    edges = (1000 + np.cumsum(np.random.default_rng(3).lognormal(0, 2, 50))).astype(dtype)
    net = NetworkBuilder(np.array([0.0]), np.array([1e4]), dtype)
    fractions = build_ramps(net, net.inputs, edges.astype(float))
    layers = [(w.astype(dtype), b.astype(dtype)) for w, b in net.build_layers(fractions)]
    np.testing.assert_array_equal(evaluate_layers(layers, edges[:, None]), np.tri(50, 49, -1))
