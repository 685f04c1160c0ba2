"""Start a torch model from a spline fit, and adapt it to later data.

The CO2 record of Mauna Loa is fitted up to 1970. The trend is extrapolated linearly, which
underestimates later years. A few hundred gradient steps on the later weeks correct that, starting
from the fitted seasonal cycle. Needs the ``torch`` extra.
"""

import numpy as np
import torch
from statsmodels.datasets import co2

import splinenet as sn

data = co2.load_pandas().data.dropna()
data["year"] = data.index.year + (data.index.day_of_year - 1) / 365.25
early, late = data[data.year < 1970], data[(data.year >= 1970) & (data.year < 1980)]
train, test = late[::2], late[1::2]

res = sn.gam("co2 ~ s(year, k=6) + s(year, period=1, k=10)", early).fit()
# A loose tolerance gives one hidden layer, which is the easiest form to train.
net = res.to_network("torch", tol=0.2)
print(net, net.native, sep="\n")


def compute_test_rmse() -> float:
    return float(np.sqrt(np.mean((net.predict(test) - test.co2) ** 2)))


print(f"error on held-out later weeks, as fitted:  {compute_test_rmse():.2f} ppm")

# The first layer holds the knots, in years. Freeze it, and train the output layer.
net.native[0].requires_grad_(False)
inputs, target = torch.tensor(net.encode(train)), torch.tensor(train[["co2"]].to_numpy())
optimizer = torch.optim.Adam(net.native[-1].parameters(), lr=0.05)
for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(net.native(inputs), target).backward()
    optimizer.step()

print(f"error on held-out later weeks, fine-tuned: {compute_test_rmse():.2f} ppm")
