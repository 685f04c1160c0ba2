"""Covariances, tests and checks make their own passes over the partitions."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import splinenet as sn
from splinenet.errors import DataError
from tests.partitioned.helpers import assert_same_fit, simulate_data, split_frame

DATA = simulate_data(1200).assign(x=lambda data: data.x.where(data.u < 1.8))
FRACTIONS = [0, 0.002, 0.005, *np.linspace(0.1, 1, 10)]  # two partitions are shorter than maxlags


def fit_both(formula, family="gaussian", **options):
    models = (sn.gam(formula, data, family=family) for data in (split_frame(DATA, FRACTIONS), DATA))
    return [model.fit(**options) for model in models]


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC3"},
        {"cov_type": "HAC", "maxlags": 9},
        {"cov_type": "cluster", "groups": "school"},
        {"cov_type": "cluster", "groups": "day"},
        {"cov_type": "cluster", "groups": "g"},
    ],
)
def test_robust_covariances(options):
    actual, expected = fit_both("y ~ s(x, k=8) + g", **options)
    assert_same_fit(actual, expected)
    assert_frame_equal(actual.term_table(), expected.term_table(), rtol=1e-7)


def test_groups_as_a_dask_series_and_a_missing_group():
    frame = split_frame(DATA)
    model = sn.gam("y ~ s(x, k=8)", frame)
    expected = sn.gam("y ~ s(x, k=8)", DATA).fit(cov_type="cluster", groups=DATA.school // 2)
    assert_same_fit(model.fit(cov_type="cluster", groups=frame.school // 2), expected)
    with pytest.raises(DataError, match="'groups' is missing at row"):
        model.fit(cov_type="cluster", groups=frame.school.where(frame.school > 0))


def test_anova_compares_the_dropped_rows():
    linear, smooth = fit_both("y ~ x"), fit_both("y ~ s(x, k=8)")
    assert_frame_equal(sn.anova(linear[0], smooth[0]), sn.anova(linear[1], smooth[1]), rtol=1e-7)
    assert_frame_equal(sn.anova(linear[1], smooth[0]), sn.anova(linear[1], smooth[1]), rtol=1e-7)
    relabelled = sn.gam("y ~ s(x, k=8)", split_frame(DATA.set_axis(DATA.index + 1))).fit()
    with pytest.raises(sn.SplineNetError, match="rows"):
        sn.anova(linear[0], relabelled)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_summary_checks_and_the_adaptive_test(response, family):
    actual, expected = fit_both(f"{response} ~ s(x) + s(u, k=6) + g", family)
    assert str(actual.summary()) == str(expected.summary())
    assert_frame_equal(actual.check(), expected.check(), rtol=1e-7)
    tests = [res.minimax_test("s(u)", adaptive=True) for res in (actual, expected)]
    assert tests[0].pvalue == pytest.approx(tests[1].pvalue, rel=1e-7)
