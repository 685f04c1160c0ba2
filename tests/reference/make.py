"""Write mgcv.json. Requires R and mgcv: ``PYTHONPATH=tests python -m reference.make``."""

import json
from pathlib import Path

from benchmarks.common import run_r

from .cases import CASES

REFERENCE_DIRECTORY = Path(__file__).parent


def fit_in_mgcv(case):
    data = case.load()
    knots, sizes = {}, {}
    for name, interior in case.knots.items():
        lower, upper = float(data[name].min()), float(data[name].max())
        if name in case.periods:
            knots[name] = [lower, *interior, lower + case.periods[name]]
            sizes[name] = len(interior) + 2
        else:
            # Clamped, since a tensor's penalties depend on the basis of each margin.
            knots[name] = [lower] * 4 + interior + [upper] * 4
            sizes[name] = len(interior) + 4
    settings = {
        "formula": case.mgcv.format(**sizes),
        "knots": knots,
        "family": case.family,
        "method": case.method,
        "weights": case.weights,
    }
    return run_r(REFERENCE_DIRECTORY / "mgcv.R", data, settings)


if __name__ == "__main__":
    lines = [f'  "{name}": {json.dumps(fit_in_mgcv(case))}' for name, case in CASES.items()]
    (REFERENCE_DIRECTORY / "mgcv.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
