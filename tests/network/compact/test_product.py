import numpy as np
import pytest

from splinenet.network.compact.product import bound_product_error, build_weighted_means
from tests.network.support import evaluate_layers, make_unit_builder


@pytest.mark.parametrize("steps", [1, 2, 3, 8])
def test_means_are_within_the_bound_and_exact_at_a_single_weight(steps):
    random, net = np.random.default_rng(0), make_unit_builder(9)
    layers = net.build_layers(build_weighted_means(net, net.inputs[:6], net.inputs[6:], steps))
    values = random.random((4003, 2, 3))
    weights = np.vstack([np.eye(3), random.dirichlet(np.ones(3), 4000)])
    actual = evaluate_layers(layers, np.hstack([values.reshape(-1, 6), weights]))
    errors = abs(actual - np.einsum("ijk,ik->ij", values, weights))
    assert bound_product_error(steps) < errors.max() <= 3 * bound_product_error(steps)
    assert errors[:3].max() < 1e-15
    assert len(layers) - 1 == steps
