"""The coefficients and the measures of fit, under statsmodels' names."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.data.source import TableSource
from splinenet.diagnostics import row_measures
from splinenet.diagnostics.statistics import FitStatistics
from splinenet.fitting.fit import Fit
from splinenet.inference import coefficients
from splinenet.inference.marginal_likelihood import compute_marginal_llf
from splinenet.inference.robust import add_test_reference
from splinenet.inference.serial import copy_sandwiches
from splinenet.inference.variance_components import build_variance_table, compute_random_variances
from splinenet.prediction.parameters import compute_response_residuals, predict_values
from splinenet.reporting.names import ModelNames
from splinenet.storage.rowless import EmptyTrainingData
from splinenet.threads import limit_blas_threads
from splinenet.training import TrainingData


class Measures:
    """The attributes of `Results`."""

    def __init__(
        self,
        fit: Fit,
        training: TrainingData,
        grouped: tuple[TableSource, ...] = (),
        **statistics: object,
    ) -> None:
        self._fit, self._training, self._grouped = fit, training, grouped
        self._statistics = FitStatistics(fit, lambda: training.source, grouped, **statistics)

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._fit.design.names)

    @cached_property
    def _tested_fit(self) -> Fit:
        """The fit with all that the tests of its coefficients need."""
        sandwich = self._fit.test_posterior.sandwich
        if isinstance(self._training, EmptyTrainingData) or not sandwich or sandwich.reference:
            return self._fit
        whitened, sources = self._statistics.get_test_problem()
        return copy_sandwiches(add_test_reference(whitened, lambda: sources[0]), self._fit)

    @cached_property
    def model(self) -> ModelNames:
        """The formula and the names that statsmodels' tables read."""
        encoding = self._fit.encoding
        return ModelNames(encoding.formula, encoding.response, self._fit.design.names)

    @property
    def params(self) -> pd.Series:
        """Parametric coefficients, random effects, then each smooth's B-spline coefficients."""
        return pd.Series(self._fit.posterior.params, self._names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(self._fit.posterior.standard_errors, self._names)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`; zero for a coefficient that was fixed at zero."""
        return pd.Series(coefficients.compute_ratios(self._fit), self._names)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of `params`. For a smooth as a whole, see `term_table`."""
        return pd.Series(coefficients.compute_pvalues(self._tested_fit), self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the lower and upper confidence limits of `params`, as columns 0 and 1."""
        return pd.DataFrame(
            coefficients.compute_confidence_limits(self._tested_fit, alpha), self._names
        )

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of `params`."""
        covariance = self._fit.posterior.params_covariance
        return pd.DataFrame(covariance, self._names, self._names, copy=True)

    @property
    def cov_type(self) -> str:
        """The kind of covariance that every interval and test uses."""
        sandwich = self._fit.posterior.sandwich
        return "nonrobust" if sandwich is None else sandwich.kind

    @property
    def cov_re(self) -> pd.Series:
        """The variance of each random intercept and slope, on the linear predictor's scale."""
        return compute_random_variances(self._fit.posterior)

    def get_variance_components(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the random terms' standard deviations and correlations, and then the residual's.

        Examples
        --------
        >>> import numpy as np, splinenet as sn
        >>> rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 5)
        >>> y = rng.normal(0, 2, 200)[g] + rng.normal(0, 1, 1000)
        >>> sn.gam("y ~ (1 | g)", {"g": g, "y": y}).fit().get_variance_components().round(1)
              group       term statistic  estimate  lower  upper
        0         g  Intercept        sd       1.9    1.7    2.1
        1  Residual                   sd       1.0    0.9    1.0
        """
        with limit_blas_threads(self._fit.design.dense_size):
            return build_variance_table(self._fit.posterior, alpha)

    @property
    def ar_params(self) -> Floats:
        """The errors' autoregressive coefficients, from lag 1; empty for independent errors."""
        process = self._fit.autoregression
        return np.empty(0) if process is None else process.params.copy()

    @property
    def family(self) -> Any:
        """The family with its estimated constants, such as `alpha`; statsmodels' if it has one."""
        return self._fit.family.to_statsmodels()

    @property
    def nobs(self) -> int:
        """The number of rows in the fit."""
        return self._fit.nobs

    @property
    def edf(self) -> float:
        """The total effective degrees of freedom."""
        return self._fit.edf

    @property
    def df_model(self) -> float:
        """`edf` less the intercept."""
        return self._statistics.df_model

    @property
    def df_resid(self) -> float:
        """`nobs` less `edf`."""
        return self._fit.df_resid

    @property
    def scale(self) -> float:
        """The dispersion: for a Gaussian fit, the noise variance. With a formula, it is NaN."""
        return self._fit.family.get_scale(self._fit.scale)

    @property
    def converged(self) -> bool:
        """Whether the coefficients and the smoothing parameters converged."""
        return self._fit.converged

    @property
    def deviance(self) -> float:
        """The deviance: for a Gaussian fit, the weighted residual sum of squares."""
        return self._fit.deviance

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the model explains."""
        return self._statistics.rsquared

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the effective degrees of freedom."""
        return self._statistics.rsquared_adj

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only an intercept and any offset."""
        return self._statistics.goodness.null_deviance

    @property
    def llnull(self) -> float:
        """The log-likelihood of that model, at this one's scale."""
        return self._statistics.llnull

    def _sum_squares(self, name: str, kind: str) -> float:
        if self._fit.family.is_least_squares:
            return self._fit.deviance
        row_measures.require_variance_function(self._fit, name)
        return self._training.source.reduce(partial(row_measures.sum_squares, self._fit, kind))

    @cached_property
    def ssr(self) -> float:
        """The weighted sum of the squares of `resid`."""
        return self._sum_squares("ssr", "weighted")

    @cached_property
    def pearson_chi2(self) -> float:
        """The sum of the squares of `resid_pearson`."""
        return self._sum_squares("pearson_chi2", "pearson")

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return self._statistics.goodness.llf

    @cached_property
    def marginal_llf(self) -> float:
        """The log-likelihood with random effects and penalized coefficients integrated out."""
        return compute_marginal_llf(self._fit, self.llf)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting `edf` parameters."""
        return self._statistics.compute_criterion(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting `edf` parameters."""
        return self._statistics.compute_criterion(float(np.log(self.nobs)))

    @cached_property
    def fittedvalues(self) -> Any:
        """The fitted mean of each row in the fit; with levels, a frame of their probabilities."""
        return self._training.map_rows(partial(predict_values, self._fit, which="mean"))

    @cached_property
    def resid(self) -> Any:
        """The response, or the indicators of its levels, less `fittedvalues`."""
        return self._training.map_rows(partial(compute_response_residuals, self._fit))

    def _map_residuals(self, kind: str) -> Any:
        row_measures.require_variance_function(self._fit, f"resid_{kind}")
        return self._training.map_rows(partial(row_measures.label_residuals, self._fit, kind))

    @cached_property
    def resid_pearson(self) -> Any:
        """`resid` over its standard deviation at a scale of 1."""
        return self._map_residuals("pearson")

    @cached_property
    def resid_deviance(self) -> Any:
        """The signed root of each row's part of the deviance."""
        return self._map_residuals("deviance")

    def get_influence(self) -> row_measures.Influence:
        """Return each row's leverage, studentized residual and Cook's distance."""
        return row_measures.Influence.from_rows(self._fit, self._training.encoded)
