"""The result of `get_margeff`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from splinenet.fitting.fit import Fit
from splinenet.postestimation.estimates import Estimates

_COLUMNS = ["dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects:
    """Marginal effects under statsmodels' names.

    With an ordinal or multinomial response, each series is a frame with a column per level.
    """

    _fit: Fit
    _at: Any
    _labels: list[str]
    _levels: Any
    _estimates: Estimates

    def __repr__(self) -> str:
        return f"<splinenet marginal effects of {len(self._labels):,} columns: see summary()>"

    def _label_values(self, values: Any) -> Any:
        if self._levels is None:
            return pd.Series(values, self._labels, copy=True)
        matrix = values.reshape(len(self._labels), -1)
        return pd.DataFrame(matrix, self._labels, list(self._levels), copy=True)

    @property
    def margeff(self) -> Any:
        return self._label_values(self._estimates.values)

    @property
    def margeff_se(self) -> Any:
        return self._label_values(self._estimates.errors)

    @property
    def tvalues(self) -> Any:
        return self.margeff / self.margeff_se

    @property
    def pvalues(self) -> Any:
        return self._label_values(self.summary_frame().iloc[:, 3].to_numpy())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower and upper confidence limits, as columns 0 and 1."""
        return self.summary_frame(alpha).iloc[:, 4:].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the table of `summary`, with statsmodels' column names as it spells them."""
        index: Any = self._labels
        if self._levels is not None:
            index = pd.MultiIndex.from_product([index, list(self._levels)])
        frame = self._estimates.to_frame(index, alpha)
        frame["z"] = frame["estimate"] / frame["se"]
        return frame[["estimate", "se", "z", "pvalue", "lower", "upper"]].set_axis(_COLUMNS, axis=1)

    def summary(self, alpha: float = 0.05) -> Any:
        """Return a statsmodels `Summary`."""
        from splinenet.reporting.summary import build_margins_summary  # imports statsmodels

        return build_margins_summary(self._fit, self.summary_frame(alpha), self._at, alpha)
