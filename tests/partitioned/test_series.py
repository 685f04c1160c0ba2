"""Autoregressive errors on a Dask frame equal those in memory."""

import dask
import numpy as np
import pytest

import splinenet as sn
from splinenet.errors import DataError
from splinenet.partitioned import sorting
from tests.partitioned.helpers import assert_same_fit, split_frame
from tests.serial.series import simulate_panel

PANEL = simulate_panel().query("t % 11 != 5")
SHUFFLED = PANEL.sample(frac=1, random_state=0)


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(
    ("formula", "data", "family", "options"),
    [
        ("y ~ s(x) + ar(t, by=g, order=2)", PANEL, "gaussian", {}),
        ("y ~ s(x) + ar(t, by=g)", SHUFFLED, "gaussian", {"cov_type": "cluster", "groups": "t"}),
        ("count ~ z + ar(t, by=g)", SHUFFLED, "poisson", {}),
        ("y ~ s(row) + s(x)", SHUFFLED.reset_index(names="row"), "gaussian", {}),
        ("y ~ z + ar(x)", SHUFFLED, "gaussian", {}),
    ],
)
def test_a_fit_equals_that_in_memory(formula, data, family, options):
    frame = split_frame(data, (0, 0.005, 0.01, 0.5, 1))  # lags span the partitions of one row
    actual, expected = (
        sn.gam(formula, each, family=family, weights="w").fit(**options) for each in (frame, data)
    )
    assert_same_fit(actual, expected)
    assert expected.ar_params.size
    np.testing.assert_allclose(actual.ar_params, expected.ar_params, 1e-7)
    assert actual.summary().as_text() == expected.summary().as_text()
    np.testing.assert_allclose(actual.resid.compute(), expected.resid, atol=1e-7)


def test_large_data_are_not_persisted(monkeypatch):
    monkeypatch.setattr(sorting, "_MAX_PERSISTED_BYTES", 0)
    actual, expected = (
        sn.gam("y ~ z + ar(t, by=g)", each).fit() for each in (split_frame(SHUFFLED), SHUFFLED)
    )
    assert_same_fit(actual, expected)


def test_a_time_repeated_across_partitions_is_refused():
    with pytest.raises(DataError, match="by=subject"):
        sn.gam("y ~ z + ar(t)", split_frame(PANEL, (0.25, 0.5, 0.75))).fit()
