"""All that a model must give after loading. As a script, it lists them for a folder's models."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import splinenet as sn
from tests.models import make_table


def drawn(res):
    """Return the coordinates and words of the terms' panels, on the scale that uses the most."""
    figure = Figure()
    res.plot(scale="response", ax=[figure.add_subplot() for _ in range(6)])
    return [
        [
            ax.get_title(),
            *(line.get_xydata() for line in ax.lines),
            *(np.vstack([path.vertices for path in each.get_paths()]) for each in ax.collections),
        ]
        for ax in figure.axes
    ]


def outputs(res):
    new, terms = make_table(20, seed=1), res.term_table()
    smooth = next((label for label in terms.index if label[:2] in ("s(", "te")), "u:w")
    with warnings.catch_warnings(action="ignore", category=sn.SplineNetWarning):
        found = {
            "summary": res.summary().as_text(),
            "terms": terms.to_numpy(),
            "check": res.check().to_dict(),
            "params": [res.params.to_dict(), res.pvalues.to_numpy(), res.cov_params().to_numpy()],
            "measures": [res.llf, res.aic, res.rsquared, res.cov_re.to_dict(), res.cov_type],
            "prediction": res.get_prediction(new).summary_frame().to_numpy(),
            "parts": res.predict(new, "terms").to_numpy(),
            "effect": res.effect(smooth, simultaneous=True).to_csv(),
            "plot": drawn(res),
        }
    if not smooth.startswith("te(x, u, w"):
        layers = res.to_network(tol=0.05).layers
        found["network"] = [(weight.data, weight.indices, bias) for weight, bias in layers]
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    found = {path.stem: outputs(sn.load(path)) for path in folder.glob("*.splinenet")}
    (folder / "outputs.pickle").write_bytes(pickle.dumps(found))
