"""The simulated benchmark models, with their formulas in each package's syntax."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Model:
    """A response y, uniform covariates x1, x2, ... and, given `levels`, a factor g.

    The first `smooths` covariates each get an ``s()`` of size `k`. The terms in
    `extra` follow, and `mgcv_extra` replaces them where mgcv's syntax differs. With
    `k=None` splinenet selects the basis size, and the peers use 20.
    """

    covariate_count: int = 4
    smooth_count: int = 4
    k: int | None = 20
    extra: str = ""
    mgcv_extra: str = ""
    level_count: int = 0
    text_factor: bool = False
    interaction: bool = False
    family: str = "gaussian"

    @property
    def columns(self):
        return [f"x{j + 1}" for j in range(self.covariate_count)]

    @property
    def peer_k(self):
        return self.k or 20

    @property
    def formula(self):
        return self.format_formula(f"s({{}}, k={self.k})" if self.k else "s({})", self.extra)

    @property
    def mgcv_formula(self):
        # Cubic regression splines: mgcv's fastest basis, and the default in its tensors.
        return self.format_formula(
            f"s({{}}, k={self.peer_k}, bs='cr')", self.mgcv_extra or self.extra
        )

    def format_formula(self, template, extra):
        """Return the formula with each smoothed column substituted into `template`."""
        terms = [template.format(name) for name in self.columns[: self.smooth_count]]
        return "y ~ " + " + ".join(filter(None, [*terms, extra]))

    def simulate_data(self, row_count, seed=0):
        rng = np.random.default_rng(seed)
        data = {name: rng.uniform(size=row_count) for name in self.columns}
        signal = sum(np.sin((3 + 2 * (j % 5)) * x + j) for j, x in enumerate(data.values()))
        if self.interaction:
            signal += np.sin(6 * np.prod(list(data.values())[:3], axis=0))
        if self.level_count:
            codes = rng.integers(self.level_count, size=row_count)
            effects = rng.normal(0, 0.5, self.level_count)[codes]
            signal += effects * (1 + np.cos(4 * data["x1"]) if "by=" in self.extra else 1)
            factor = pd.Categorical.from_codes(
                codes, [f"level {j}" for j in range(self.level_count)]
            )
            data["g"] = (
                factor.astype(str) if self.text_factor else factor.remove_unused_categories()
            )
        if self.family == "binomial":
            data["y"] = rng.binomial(1, expit(signal)).astype(float)
        elif self.family == "poisson":
            data["y"] = rng.poisson(np.exp(signal / 2)).astype(float)
        else:
            data["y"] = signal + rng.normal(size=row_count)
        return pd.DataFrame(data)


ADDITIVE = Model()
WITH_FACTOR = Model(extra="g", level_count=50)
TENSOR = Model(2, 0, 12, "te(x1, x2, k=(12, 12))", "te(x1, x2, k=c(12, 12))", interaction=True)
