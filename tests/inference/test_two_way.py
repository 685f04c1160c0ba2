import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import splinenet as sn
from tests.inference.test_small_sample import make_panel
from tests.oracles import seeded

TWO_WAY = {"cov_type": "cluster", "groups": ["firm", "year"]}


def make_shocked_panel(copy_count):
    """Return `copy_count` rows for each firm and year, with shocks of both in x and y."""
    rng, data = np.random.default_rng(0), make_panel(30, 20 * copy_count)
    data["year"] %= 20
    for name in "xy":
        data[name] += rng.normal(size=30)[data.firm] + rng.normal(size=20)[data.year]
    return data


@pytest.mark.parametrize("copy_count", [1, 3])
def test_two_way_covariance_matches_statsmodels(copy_count):
    data = make_shocked_panel(copy_count)
    ways = data[["firm", "year"]]
    expected = cov_cluster_2groups(smf.ols("y ~ x", data).fit(), ways.to_numpy())[0]
    model = sn.gam("y ~ x", data)
    for groups in ["firm", "year"], ("year", data.firm.to_numpy()), ways, ways.to_numpy():
        res = model.fit(cov_type="cluster", groups=groups)
        assert_allclose(res.cov_params(), expected, rtol=1e-8)
    assert "cluster (30 and 20 groups)" in str(res.summary())
    assert model.fit(cov_type="cluster", groups=["firm"]).bse.equals(
        model.fit(cov_type="cluster", groups="firm").bse
    )


@seeded
@given(st.integers(0, 1000))
def test_two_way_covariance_is_positive_semidefinite_and_only_grows(seed):
    data = make_panel(8, 5, seed)
    formula = "y ~ x + C(year)"
    raw = cov_cluster_2groups(smf.ols(formula, data).fit(), data.firm.values, data.year.values)[0]
    res = sn.gam(formula, data).fit(**TWO_WAY)
    names = smf.ols(formula, data).exog_names
    actual = res.cov_params().loc[names, names]
    assert np.linalg.eigvalsh(raw)[0] < 0
    assert np.linalg.eigvalsh([actual, actual - raw]).min() > -1e-12
    rescaled = sn.gam(formula, data.assign(x=1000 * data.x + 5)).fit(**TWO_WAY)
    assert 1000 * rescaled.bse["x"] == pytest.approx(res.bse["x"])


@pytest.mark.parametrize("copy_count", [1, 2])
def test_two_way_clustering_on_dask_matches_memory(copy_count):
    data = make_shocked_panel(copy_count).sample(frac=1, random_state=0, ignore_index=True)
    data = data.assign(firm=data.firm.astype(str), x=data.x.mask(data.index == 3))
    expected, actual = (
        sn.gam("y ~ x + arm", each).fit(**TWO_WAY) for each in (data, dd.from_pandas(data, 3))
    )
    assert_allclose(actual.cov_params(), expected.cov_params(), rtol=1e-7)
    assert_allclose(actual.pvalues, expected.pvalues, rtol=1e-7)


def test_three_ways_are_rejected():
    with pytest.raises(sn.SplineNetError, match="one or two ways of clustering, got 3"):
        sn.gam("y ~ x", make_panel()).fit(cov_type="cluster", groups=["firm", "year", "arm"])
