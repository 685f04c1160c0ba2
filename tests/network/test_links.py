import numpy as np
import pytest
from scipy import sparse

from splinenet.families import FAMILIES, Link
from splinenet.families.links import LINK_NAMES
from splinenet.network.contract import Blueprint, Layer, Step
from splinenet.network.registry import load_backend
from tests.plugins.support import BACKENDS

POSITIVE = ("Sqrt", "InversePower", "InverseSquared", "Power")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", LINK_NAMES)
def test_every_link_is_statsmodels_inverse(name, backend):
    family = FAMILIES["gaussian"](Link(name, 0.3 if name == "Power" else None))
    linear = np.linspace(0.01 if name in POSITIVE else -30, 30, 1001)
    identity = Layer(sparse.csr_array(np.eye(1)), np.zeros(1))
    steps = tuple(Step(*step) for step in family.link.inverse_steps)
    runtime = load_backend(backend)(Blueprint((identity,), steps, ("x",)))
    actual = runtime.predict(linear[:, None])
    np.testing.assert_allclose(
        actual, family.link.to_statsmodels().inverse(linear), rtol=1e-13, atol=1e-14
    )
