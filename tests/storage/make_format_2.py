"""Write the format 2 files that later releases are tested against, and their expected numbers.

Once format 2 is released, never regenerate a file; add a new one for a new tag or member.
Run from the repository's root: python -m tests.storage.make_format_2
"""

import json
import warnings
from pathlib import Path

import pandas as pd
from statsmodels.genmod import families

import splinenet as sn
from tests.models import make_table
from tests.storage.make_version_1 import FOLDER, FORMULAS, answers, bend  # noqa: F401

OUTPUT_DIRECTORY = Path(__file__).with_name("format_2")
# The formula, the arguments of `gam`, and those of `fit`.
MODELS = {
    "counts": (FORMULAS["counts"], {"family": "nb"}, {}),
    "surface": (FORMULAS["surface"], {"weights": "w"}, {"cov_type": "cluster", "groups": "firm"}),
    "aliased": ("answer ~ s(x, k=5) + g + u + I(2 * u)", {"family": "binomial"}, {}),
    "tweedie": (
        "claims ~ s(x, knots=[2, 4])",
        {"family": families.Tweedie(families.links.Power(0.1), var_power=1.5)},
        {"cov_type": "HAC", "method": "gcv"},
    ),
    "overdispersed": ("clumped ~ s(x, k=5)", {"family": "poisson"}, {}),
    "unsupported": ("y ~ te(x, I(x + u), k=6)", {}, {"method": "ls"}),
}


def read_new_rows():
    rows = pd.read_csv(FOLDER / "new.csv")
    return rows.assign(date=pd.to_datetime(rows.date, utc=True))


def main():
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    path = OUTPUT_DIRECTORY / "expected.json"
    expected = json.loads(path.read_text()) if path.exists() else {}
    for name, (formula, arguments, options) in MODELS.items():
        if name not in expected:
            with warnings.catch_warnings(action="ignore", category=sn.SplineNetWarning):
                results = sn.gam(formula, make_table(300), **arguments).fit(**options)
            results.save(OUTPUT_DIRECTORY / f"{name}.splinenet")
            expected[name] = answers(results, read_new_rows())
    path.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
