"""Smoothing under the dependence that a cluster or HAC covariance declares."""

import numpy as np
import pandas as pd
import pytest

import splinenet as sn
from tests.serial.series import simulate_noise

CLUSTER = {"cov_type": "cluster", "groups": "person"}


def simulate_people(seed):
    rng, person = np.random.default_rng(seed), np.arange(100).repeat(10)
    data = pd.DataFrame({"person": person, "x": rng.normal(size=100)[person]})
    data["z"], data["noise"] = rng.uniform(size=1_000), rng.normal(size=1_000)
    return data.assign(y=data.x + rng.normal(size=100)[person] + data.noise)


def test_a_smooth_between_clusters_is_that_of_their_means():
    distances = []
    for data in map(simulate_people, range(5)):
        results = sn.gam("y ~ s(x)", data).fit(**CLUSTER)
        expected = sn.gam("y ~ s(x)", data.groupby("person").mean()).fit()
        distances.append(np.std(results.fittedvalues - expected.predict(data)))
        errors = (each.get_prediction(data).summary_frame().mean_se for each in (results, expected))
        assert np.divide(*errors).median() == pytest.approx(1, abs=0.1)
        assert results.scale == pytest.approx(results.deviance / results.df_resid)
    assert np.mean(distances) < 0.07  # half the error of either fit


def test_a_smooth_within_clusters_keeps_its_detail():
    data = simulate_people(0)
    data["y"] += 0.5 * np.sin(8 * np.pi * data.z)
    model = sn.gam("y ~ s(x, k=30) + s(z, k=30)", data)
    plain, robust = (model.fit(**options).term_table().edf for options in ({}, CLUSTER))
    assert robust["s(x)"] < 4 < plain["s(x)"]
    assert robust["s(z)"] > 0.8 * plain["s(z)"]


@pytest.mark.parametrize("options", [CLUSTER, {"cov_type": "HAC"}])
def test_independent_rows_are_smoothed_as_without_the_covariance(options):
    data = simulate_people(0).assign(x=np.sort(np.random.default_rng(1).uniform(size=1_000)))
    model = sn.gam("y ~ s(x)", data.assign(y=np.sin(12 * np.pi * data.x) + data.noise / 2))
    distance = np.std(model.fit(**options).fittedvalues - model.fit().fittedvalues)
    assert distance < 0.02  # the error of the fit is 0.07


@pytest.mark.parametrize(("family", "method"), [("gaussian", "gcv"), ("poisson", "reml")])
def test_hac_does_not_follow_correlated_noise(family, method):
    rng, t = np.random.default_rng(0), np.arange(1_000)
    linear = np.sin(t / 160) + simulate_noise(rng, 1_000, 0.8) / 2
    data = {"t": t, "y": linear if family == "gaussian" else rng.poisson(np.exp(2 + linear))}
    model = sn.gam("y ~ s(t) + ar(t, order=0)", data, family=family)
    assert model.fit(method, cov_type="HAC").edf < 12 < 25 < model.fit(method).edf
