"""A trend with a seasonal cycle: weekly carbon dioxide at Mauna Loa, 1958 to 2001.

The data are Keeling and Whorf's, as shipped with statsmodels. Some weeks are missing.
"""

import pandas as pd
from statsmodels.datasets import co2

import splinenet as sn

weeks = co2.load_pandas().data.rename_axis("date").reset_index()

# Neighbouring weeks share their weather, so the fit models AR(1) errors. The HAC covariance allows
# for the correlation that remains.
model = sn.gam("co2 ~ s(date, k=20) + s(date, period=365.25)", weeks)
res = model.fit(cov_type="HAC", maxlags=26)
print(res.summary())

print("\nGrowth of the trend, in ppm a year:")
decades = pd.DataFrame({"date": pd.to_datetime(["1965", "1975", "1985", "1995"])})
growth = res.effect("s(date)", decades, derivative=1).set_index("date")
print((365.25 * growth).round(2))
