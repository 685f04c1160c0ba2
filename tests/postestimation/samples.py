"""A table with skewed columns, unbalanced factors and a response for each family."""

import numpy as np
import pandas as pd
from scipy import special


def simulate_table(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.lognormal(0, 0.8, row_count),
            "z": rng.normal(size=row_count),
            "g": rng.choice(list("abc"), row_count, p=[0.6, 0.3, 0.1]),
            "flag": rng.random(row_count) < 0.3,
            "unit": rng.geometric(0.08, row_count).clip(max=25),
            "exposure": rng.uniform(1, 3, row_count),
        }
    )
    linear = 0.6 * np.log(data.x) + 0.5 * np.sin(data.z) + 0.5 * (data.g == "b") - 0.3 * data.flag
    linear += rng.normal(0, 0.4, 26)[data.unit]
    noisy = linear + rng.logistic(size=row_count)
    return data.assign(
        y=linear + rng.normal(0, 0.5, row_count),
        event=(rng.random(row_count) < special.expit(linear)).astype(int),
        count=rng.poisson(data.exposure * np.exp(linear)),
        amount=rng.gamma(4, np.exp(linear) / 4),
        rating=pd.cut(noisy, [-99, -0.5, 1, 99], labels=["low", "mid", "high"]),
    )


DATA = simulate_table()
