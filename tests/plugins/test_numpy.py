import json

import numpy as np
from scipy import sparse

from splinenet.testing import check_backend
from tests.network.support import evaluate_layers, get_data, get_fit


def test_backend_satisfies_the_contract():
    check_backend("numpy")


def test_saved_file_contains_arrays_and_metadata(tmp_path):
    net = get_fit("count ~ s(x, k=8) + g", "poisson").to_network("numpy")
    net.save(tmp_path / "network.npz")
    with np.load(tmp_path / "network.npz") as file:
        layers = [
            (
                sparse.csr_array(
                    (file[f"data_{i}"], file[f"indices_{i}"], file[f"indptr_{i}"]),
                    shape=file[f"shape_{i}"],
                ),
                file[f"bias_{i}"],
            )
            for i in range(file["n_layers"])
        ]
        assert json.loads(str(file["inputs"])) == net.inputs
        assert json.loads(str(file["link"])) == [["exp", 0.0]]
    actual = np.exp(evaluate_layers(layers, net.encode(get_data()))[:, 0])
    np.testing.assert_array_equal(actual, net.native(net.encode(get_data())))
