"""A loaded fit, and a fit to a Dask frame, convert like the fit in memory."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import splinenet as sn
from tests.partitioned.helpers import simulate_data, split_frame

DATA = simulate_data(600)
MODELS = [
    ("y ~ te(x, u, k=5) + s(day) + g + re(school)", "gaussian"),
    ("count ~ s(x, by=flag, k=6) + offset(np.log(w))", "poisson"),
]


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_a_loaded_fit_gives_the_same_network(formula, family, tmp_path):
    res = sn.gam(formula, DATA, family=family).fit()
    res.save(tmp_path / "model")
    net, again = res.to_network(), sn.load(tmp_path / "model").to_network()
    assert (again.inputs, again.domain, repr(again)) == (net.inputs, net.domain, repr(net))
    assert_array_equal(again.predict(DATA), net.predict(DATA))


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_a_fit_to_partitions_gives_a_network_within_its_bound(formula, family):
    net = sn.gam(formula, split_frame(DATA), family=family).fit().to_network(tol=1e-5)
    res = sn.gam(formula, DATA, family=family).fit()
    linear = res.family.link(net.predict(DATA))
    assert_allclose(linear, res.predict(DATA, "linear"), rtol=0, atol=1e-5)
