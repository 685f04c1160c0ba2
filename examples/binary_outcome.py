"""A binary outcome: the expected vote in the 1996 American National Election Study."""

import pandas as pd
from statsmodels.datasets import anes96

import splinenet as sn

voters = anes96.load_pandas().data
voters["vote"] = voters["vote"].map({0: "Clinton", 1: "Dole"})

# selfLR runs from 1, very liberal, to 7, very conservative.
formula = "vote ~ s(selfLR, shape='increasing') + s(age) + s(np.log1p(popul)) + income"
res = sn.gam(formula, voters, family="binomial").fit()
print(res.summary())

print("\nThe probability of voting for Dole, from left to right:")
new = pd.DataFrame({"selfLR": range(1, 8), "age": 45, "popul": 20, "income": 17})
probabilities = res.get_prediction(new).summary_frame().set_index(new["selfLR"])
print(probabilities[["mean", "mean_ci_lower", "mean_ci_upper"]].round(3))
