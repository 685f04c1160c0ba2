"""Plot the terms and the residuals of two models of real data, one of them after saving it.

Pass an output directory to keep the images: python examples/plots.py docs/images
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from statsmodels.datasets import co2, star98

import splinenet as sn

weekly = co2.load_pandas().data.rename_axis("date").reset_index()
air = sn.gam("co2 ~ s(date, k=20) + s(date, period=365.25)", weekly).fit(cov_type="HAC")

# The share of pupils above the national median in mathematics, in 303 Californian districts.
names = {
    "LOWINC": "low_income",
    "PERSPENK": "spending",
    "AVSALK": "salary",
    "AVYRSEXP": "experience",
}
districts = star98.load_pandas().data.rename(columns=names)
districts["pupils"] = districts.NABOVE + districts.NBELOW
districts["share"] = districts.NABOVE / districts.pupils
formula = "share ~ s(low_income) + s(spending) + te(salary, experience)"
schools = sn.gam(formula, districts, family="binomial", weights="pupils").fit()

with tempfile.TemporaryDirectory() as temporary:
    schools.save(model := Path(temporary, "schools.splinenet"))
    print(f"{model.stat().st_size:,} bytes hold {sn.load(model)}")

    figures = {
        "co2": air.plot(),
        "co2_residuals": air.plot_diagnostics(),
        "schools": sn.load(model).plot(scale="response"),
    }
    output_directory = Path(sys.argv[1] if sys.argv[1:] else temporary)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(path := output_directory / f"{name}.png", dpi=100)
        plt.close(figure)
        print("wrote", path)
