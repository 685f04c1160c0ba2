"""Write the version 1 files beside this script, and what they must go on giving.

They stand for the files that users hold, so once version 1 is released they are never made again.
Run it from the repository's root: python -m tests.storage.make_version_1
"""

import json
from pathlib import Path

import numpy as np

import splinenet as sn
from tests.models import make_table

FOLDER = Path(__file__).with_name("version_1")
FORMULAS = {
    "counts": "clumped ~ s(bend(x), k=5, by=g) + re(firm % 4) + epoch + offset(np.log(w))",
    "surface": (
        "y ~ te(date, hour, k=3, period=(None, 24)) + s(z, k=4, shape='increasing')"
        " + scale(u):C(g, Sum) + poly(x, 2) + flag"
    ),
}


def bend(x):
    return np.sqrt(x + 1)


def answers(res, new):
    """Return numbers that follow from the file alone, however later releases test and report."""
    frame = res.get_prediction(new).summary_frame()
    return {
        "params": res.params.to_dict(),
        "bse": res.bse.to_dict(),
        "mean": frame["mean"].tolist(),
        "mean_se": frame["mean_se"].tolist(),
        "measures": [res.nobs, res.edf, res.scale, res.llf, res.rsquared],
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    table = make_table(300)
    new = table.head(5).assign(date=table.date.head(5).map(lambda date: date.isoformat()))
    new[["x", "z", "u", "w", "hour", "epoch", "g", "firm", "flag", "date"]].to_csv(
        FOLDER / "new.csv", index=False
    )
    fits = {
        "counts": sn.gam(FORMULAS["counts"], table, family="poisson").fit(),
        "surface": sn.gam(FORMULAS["surface"], table, weights="w").fit(
            cov_type="cluster", groups="firm"
        ),
    }
    for name, res in fits.items():
        res.save(FOLDER / f"{name}.splinenet")
    expected = {name: answers(res, table.head(5)) for name, res in fits.items()}
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
