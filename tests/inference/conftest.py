import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def frame():
    """Numeric and factor covariates, and a response per family. Only x and g have an effect."""
    rng = np.random.default_rng(0)
    n = 400
    data = pd.DataFrame(rng.uniform(size=(n, 4)), columns=list("xzuv"))
    data["g"] = rng.choice(list("abc"), n)
    data["id"] = rng.integers(0, 25, n)
    data["w"] = rng.uniform(0.5, 2, n)
    linear = np.sin(2 * np.pi * data.x) + 0.5 * (data.g == "b")
    data["y"] = linear + rng.normal(0, 0.5, n)
    data["count"] = rng.poisson(np.exp(linear))
    data["flag"] = rng.binomial(1, 1 / (1 + np.exp(-linear)))
    data["amount"] = rng.gamma(4, np.exp(linear / 2) / 4)
    return data
