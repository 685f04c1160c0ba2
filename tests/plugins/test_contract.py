import pickle
from dataclasses import replace

import numpy as np
import pytest
from splinenet_numpy import NumpyRuntime

from splinenet.testing import check_backend
from tests.network.support import get_data, get_fit, predict_linear
from tests.plugins.support import BACKENDS


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ 1", "gaussian", {}),
        ("y ~ te(x, z, k=5) + s(epoch, k=8) + g", "gaussian", {"tol": 1e-7}),
        ("count ~ s(x, k=12) + offset(np.log(exposure))", "poisson", {"construction": "paper"}),
        ("event ~ s(x, k=8, by=g) + re(site)", "binomial", {}),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_the_backends_agree_to_rounding(backend, formula, family, options):
    res = get_fit(formula, family)
    first, other = (
        res.to_network(name, **options).predict(get_data()) for name in ("numpy", backend)
    )
    np.testing.assert_allclose(first, res.predict(get_data()), rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(other, first, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("formula", "tol"), [("y ~ s(x) + s(z)", 2e-4), ("y ~ te(x, w)", 2e-3)])
def test_float32_bound_holds_on_each_backend(backend, formula, tol):
    res = get_fit(formula)
    net = res.to_network(backend, tol=tol, dtype="float32")
    assert abs(net.predict(get_data()) - predict_linear(res, get_data())).max() <= net.error_bound


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_network_that_has_predicted_can_be_pickled(backend):
    net = get_fit("count ~ s(x, k=8) + g", "poisson").to_network(backend)
    before = net.predict(get_data())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).predict(get_data()), before)


class ColumnVectorRuntime(NumpyRuntime):
    def predict(self, inputs):
        return super().predict(inputs)[:, None]


class LowPrecisionRuntime(NumpyRuntime):
    def predict(self, inputs):
        return super().predict(inputs.astype(np.float32)).astype(inputs.dtype)


class WrongPathRuntime(NumpyRuntime):
    def save(self, path):
        super().save(path.with_suffix(".npz"))


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (ColumnVectorRuntime, r"shape \(37, 1\)"),
        (LowPrecisionRuntime, "float64: predict has relative error"),
        (WrongPathRuntime, "exactly its path"),
        (lambda blueprint: NumpyRuntime(replace(blueprint, link=())), "the step 'scale'"),
    ],
)
def test_check_backend_reports_the_violation(backend, message):
    with pytest.raises(AssertionError, match=message):
        check_backend(backend)


def test_check_backend_checks_the_saved_file():
    with pytest.raises(AssertionError, match="the saved file has relative error"):
        check_backend("numpy", lambda path: lambda inputs: inputs[:, 0])
