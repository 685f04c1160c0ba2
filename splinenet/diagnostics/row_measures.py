"""Each training row's residuals and influence, with statsmodels' definitions for a GLM."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from splinenet.arrays import Floats
from splinenet.errors import OptionError
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, EncodedRows


def require_variance_function(fit: Fit, name: str) -> None:
    if fit.family.is_distributional:
        raise OptionError(
            f"{name} needs one mean with a variance function, which this {fit.family} fit lacks; "
            "predict_cdf() and predict_log_likelihood() show how well each row is fitted."
        )


def compute_residuals(fit: Fit, kind: str, batch: Batch) -> Floats:
    """Return the "weighted", "pearson" or "deviance" residuals, not divided by the scale."""
    family, y = fit.family, np.asarray(batch.response)
    state = family.evaluate_rows(batch, fit.predict_linear(batch))
    if kind == "deviance":
        squares = state.weights * family.compute_unit_deviance(state.response, state.mean)
        return np.sign(y - state.mean) * np.sqrt(squares.clip(0))
    return (y - state.mean) * np.sqrt(state.weights / (state.variance if kind == "pearson" else 1))


def label_residuals(fit: Fit, kind: str, rows: EncodedRows) -> pd.Series:
    values = compute_residuals(fit, kind, rows.batch) if rows.batch.size else np.empty(0)
    return pd.Series(values, rows.index)


def sum_squares(fit: Fit, kind: str, batch: Batch) -> float:
    return float(np.square(compute_residuals(fit, kind, batch)).sum())


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """The effect of deleting each row, with the smoothing parameters held fixed."""

    _fit: Fit
    row_labels: pd.Index
    hat_matrix_diag: Floats
    resid_studentized: Floats

    @classmethod
    def from_rows(cls, fit: Fit, rows: EncodedRows) -> Influence:
        require_variance_function(fit, "get_influence()")
        if fit.autoregression is not None:
            raise OptionError(
                "get_influence() takes the rows as independent, and these errors are "
                "autoregressive; summary() lists any influential rows."
            )
        compute_leverage = fit.posterior.make_leverage_function()
        leverages = fit.design.map_chunks(
            rows.batch, lambda b, x: compute_leverage(x) * fit.evaluate_rows(b, x).information
        )
        variances = np.where(leverages < 1 - 1e-10, fit.scale * (1 - leverages), np.nan)
        studentized = compute_residuals(fit, "pearson", rows.batch) / np.sqrt(variances)
        return cls(fit, rows.index, leverages, studentized)

    def __repr__(self) -> str:
        return f"<splinenet influence of {len(self.row_labels):,} rows: see summary_frame()>"

    @property
    def resid_studentized_internal(self) -> Floats:
        return self.resid_studentized

    @property
    def resid_studentized_external(self) -> Floats:
        """Studentized by the scale of the other rows, if the scale is estimated."""
        df, values = self._fit.df_resid, self.resid_studentized
        if not self._fit.scale_estimated:
            return values
        return values * np.sqrt((df - 1) / np.maximum(df - values**2, 1e-12))

    @property
    def _odds(self) -> Floats:
        return self.hat_matrix_diag / np.maximum(1 - self.hat_matrix_diag, 1e-10)

    @property
    def cooks_distance(self) -> tuple[Floats, Floats]:
        """Cook's distances, and their tail probabilities under an F distribution."""
        distances = self.resid_studentized**2 * self._odds / self._fit.edf
        return distances, special.fdtrc(self._fit.edf, self._fit.df_resid, distances)

    @property
    def dffits(self) -> tuple[Floats, float]:
        """The change of each row's own fitted value in standard errors, and the usual threshold."""
        threshold = 2 * (self._fit.edf / self._fit.nobs) ** 0.5
        return self.resid_studentized_external * np.sqrt(self._odds), threshold

    def summary_frame(self) -> pd.DataFrame:
        columns = {
            "cooks_d": self.cooks_distance[0],
            "standard_resid": self.resid_studentized,
            "hat_diag": self.hat_matrix_diag,
            "dffits_internal": self.resid_studentized * np.sqrt(self._odds),
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        return pd.DataFrame(columns, self.row_labels)
