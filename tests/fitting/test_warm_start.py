import numpy as np

import splinenet as sn


def test_fit_recovers_from_a_pilot_that_misses_the_tails():
    rng = np.random.default_rng(0)
    a, b, c, _ = np.log(rng.lognormal(size=(4, 120_000)))
    y = rng.poisson(np.exp(np.sin(a) + 0.3 * b + np.tanh(c)))
    res = sn.gam(
        "y ~ s(a) + s(b)", {"a": np.exp(a), "b": np.exp(b), "y": y}, family="poisson"
    ).fit()
    assert res.converged
    assert np.std(res.predict(which="linear") - np.sin(a) - 0.3 * b) < 0.02
