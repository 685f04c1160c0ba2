"""Counts with exposure: does the rate of breast cancer depend on a county's size?

The data, as shipped with statsmodels, are counts and populations for 301 counties.
"""

import pandas as pd
from statsmodels.datasets import cancer

import splinenet as sn

counties = cancer.load_pandas().data

formula = "cancer ~ s(np.log(population)) + offset(np.log(population))"
res = sn.gam(formula, counties, family="poisson").fit()
print(res.summary())  # The counts are overdispersed, and the fit has allowed for that.

print("\nCases per thousand people:")
new = pd.DataFrame({"population": [1_000, 10_000, 50_000]}).set_index("population", drop=False)
counts = res.get_prediction(new).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
print(counts.div(new["population"] / 1000, axis=0).round(2))
