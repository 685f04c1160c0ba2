"""Join the networks of several linear predictors, which share their inputs, side by side."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from splinenet.network.contract import Layer


def _deepen_layers(layers: Sequence[Layer], count: int) -> list[Layer]:
    """Return `count` layers with the same output: x = relu(x) - relu(-x), which does not round."""
    if len(layers) == count:
        return list(layers)
    weight, bias = layers[-1]
    halves = Layer(sparse.vstack([weight, -weight], "csr"), np.append(bias, -bias))
    copies = [Layer(sparse.eye_array(2, format="csr"), np.zeros(2))] * (count - len(layers) - 1)
    return [*layers[:-1], halves, *copies, Layer(sparse.csr_array([[1.0, -1.0]]), np.zeros(1))]


def stack_networks(networks: Sequence[Sequence[Layer]]) -> list[Layer]:
    """Return the layers of one network with an output for each of `networks`."""
    if len(networks) == 1:
        return list(networks[0])
    count, stacked = max(map(len, networks)), list[Layer]()
    for layers in zip(*(_deepen_layers(each, count) for each in networks)):
        weights, biases = zip(*layers)
        join = sparse.block_diag if stacked else sparse.vstack
        stacked.append(Layer(sparse.csr_array(join(weights)), np.concatenate(biases)))
    return stacked
