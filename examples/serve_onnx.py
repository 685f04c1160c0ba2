"""Fit a model of doctor visits, save it as ONNX, and answer requests with onnxruntime alone.

Needs the ``onnx`` extra and onnxruntime. The inputs here are columns and indicators;
network_inputs.py computes those of any formula.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from statsmodels.datasets import randhie

import splinenet as sn


class Server:
    """Everything that the serving side needs. It uses neither splinenet nor pandas."""

    def __init__(self, path: Path) -> None:
        self.session = onnxruntime.InferenceSession(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.inputs, self.levels = json.loads(metadata["inputs"]), json.loads(metadata["levels"])

    def predict(self, request: dict) -> float:
        values = dict(request)
        for factor, indicators in self.levels.items():
            # The baseline has no indicator: it is the level at which all of them are zero.
            indicator = indicators[values.pop(factor)]
            values |= {name: name == indicator for name in indicators.values() if name}
        row = np.array([[values[name] for name in self.inputs]], dtype=float)
        (mean,) = self.session.run(["mean"], {"inputs": row})
        return float(mean[0, 0])


data = randhie.load_pandas().data
ratings = {"good": data.hlthg, "fair": data.hlthf, "poor": data.hlthp}
data["health"] = np.select([item == 1 for item in ratings.values()], list(ratings), "excellent")

res = sn.gam("mdvis ~ s(disea, k=6) + s(lpi, k=6) + health", data, family="poisson").fit()
net = res.to_network("onnx", tol=1e-4)
print(net)

requests = [
    {"disea": 5.0, "lpi": 6.0, "health": "excellent"},
    {"disea": 14.0, "lpi": 4.5, "health": "fair"},
    {"disea": 30.0, "lpi": 6.5, "health": "poor"},
]
with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "visits.onnx")
    net.save(path)
    print(f"{path.name}: {path.stat().st_size:,} bytes\n")
    server = Server(path)

table = pd.DataFrame(requests)
print(table.assign(served=[server.predict(item) for item in requests], fit=res.predict(table)))
