"""Find three genes with an effect among 20,000, from 300 simulated patients."""

import numpy as np
import pandas as pd

import splinenet as sn

rng = np.random.default_rng(0)
n, p = 300, 20_000
genes = pd.DataFrame(rng.lognormal(0, 0.5, (n, p))).add_prefix("gene ")
patients = pd.DataFrame({"age": rng.uniform(20, 80, n), "sex": rng.choice(["f", "m"], n)})
patients["response"] = (
    np.sin(patients["age"] / 12)
    + 0.5 * (patients["sex"] == "m")
    + genes["gene 17"]  # a straight line
    + 2 * np.log(genes["gene 4242"]) ** 2  # a U shape
    + np.tanh(4 * (genes["gene 19000"] - 1))  # a threshold
    + rng.normal(0, 0.5, n)
)
# With one reading in 500 lost, no patient has a complete row.
df = patients.join(genes.mask(rng.random((n, p)) < 0.002))

selection = sn.select("response ~ s(age) + sex + .", df)
print(selection)
print(selection.fit().summary())
