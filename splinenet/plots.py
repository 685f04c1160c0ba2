"""The methods of `Results` that draw figures. Each imports matplotlib when it is called."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from splinenet.data.source import select_sample_indices
from splinenet.errors import DataError, OptionError, require_flags
from splinenet.formula import Batch, as_frame
from splinenet.measures import Measures
from splinenet.posterior.bands import BandOptions
from splinenet.prediction.distribution import encode_observations
from splinenet.storage.rowless import EmptyTrainingData

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plots(Measures):
    """The plots of `Results`."""

    def _draw_table(self, data: Any) -> pd.DataFrame:
        from splinenet.plotting.diagnostics import MAX_ROWS

        rows = self._training.draw_table(MAX_ROWS) if data is None else as_frame(data)
        return rows.iloc[select_sample_indices(len(rows), MAX_ROWS)]

    def _draw_sample(self, data: Any) -> Batch:
        from splinenet.plotting.diagnostics import MAX_ROWS

        if data is None and not isinstance(self._training, EmptyTrainingData):
            return self._training.source.draw_sample(MAX_ROWS)
        rows = encode_observations(self._fit, self._draw_table(data), None, None, response=True)
        if not rows.batch.size:
            raise DataError("data= has no complete row.")
        return rows.batch

    def plot(
        self,
        terms: Any = None,
        *,
        scale: str = "link",
        alpha: float = 0.05,
        simultaneous: bool = False,
        rug: bool = True,
        residuals: bool = False,
        derivative: int = 0,
        data: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """Draw each term with its band and a rug, and return the figure.

        Parameters
        ----------
        terms : str or list of str, optional
            Labels, as for `effect`; by default all of them.
        scale : {"link", "response"}
            The term's part of the linear predictor, or the mean response as the term varies and
            the others stay at their average.
        alpha, simultaneous
            As for `effect`.
        rug : bool
            Whether to mark where the data lie along a curve.
        residuals : bool
            Whether to draw partial residuals around each curve, for at most 5,000 rows.
        derivative : int
            Draw this derivative of each curve, thick where its band excludes zero.
        data : table, optional
            The rows of the residuals; by default those of the fit.
        ax : Axes, or a list or array of them, optional
            One for each panel; by default a new figure is made.

        Examples
        --------
        >>> import numpy as np, splinenet as sn
        >>> from matplotlib.figure import Figure
        >>> x = np.linspace(0, 6, 100)
        >>> res = sn.gam("y ~ s(x)", {"x": x, "y": np.sin(x)}).fit()
        >>> res.plot("s(x)", ax=Figure().add_subplot()).axes[0].get_ylabel()
        'effect on y'
        """
        from splinenet.plotting.terms import plot_terms

        require_flags(rug=rug, residuals=residuals)
        options = BandOptions(derivative, simultaneous, alpha)
        sample, histograms = (
            self._draw_sample(data) if residuals else None,
            self._statistics.histograms,
        )
        return plot_terms(self._tested_fit, histograms, terms, scale, options, rug, sample, ax)

    def plot_difference(
        self,
        term: str,
        level: Any,
        reference: Any,
        *,
        intercepts: bool = True,
        derivative: int = 0,
        simultaneous: bool = True,
        alpha: float = 0.05,
        ax: Any = None,
    ) -> "Figure":
        """Draw `difference`, thick where its band excludes zero, and return the figure."""
        from splinenet.plotting.terms import plot_difference

        options, histograms = (
            BandOptions(derivative, simultaneous, alpha),
            self._statistics.histograms,
        )
        return plot_difference(
            self._fit, histograms, term, [level, reference], options, intercepts, ax
        )

    def plot_predictions(
        self,
        x: str,
        by: str | None = None,
        at: Any = None,
        *,
        alpha: float = 0.05,
        data: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """Draw the fitted mean along the column `x`, with its interval and over the data.

        There is a curve for each level of `by`, or for three quantiles of a number. Random effects
        are zero unless their factor is named. The other arguments are as for `plot_distribution`.
        """
        from splinenet.plotting.predictions import plot_predictions

        if self._fit.family.response_format == "number":
            return plot_predictions(self._fit, self._draw_table(data), x, by, at, alpha, ax)
        if by is not None:
            raise OptionError(f"by= needs a numeric response; choose a value of {by} with at=.")
        return self.plot_distribution(x, at=at, data=data, ax=ax)

    def plot_distribution(
        self, x: str, q: Any = None, *, at: Any = None, data: Any = None, ax: Any = None
    ) -> "Figure":
        """Draw quantiles, or each level's probability, along the column `x` and over the data.

        Parameters
        ----------
        x : str
        q : list of float, optional
            The quantiles; by default seven, from 0.03 to 0.97.
        at : dict, optional
            Values of other columns. By default each is at its median or its commonest level.
        data : table, optional
            The rows to draw; by default those of the fit. At most 5,000 are shown.
        ax : Axes, optional
        """
        from splinenet.plotting.distribution import plot_distribution

        return plot_distribution(self._fit, self._draw_table(data), x, q, at, ax)

    def plot_diagnostics(self, *, ax: Any = None) -> "Figure":
        """Draw four views of the residuals, and a fifth for serial data; return the figure."""
        from splinenet.plotting.diagnostics import plot_residuals

        fit, (source, *_) = self._statistics.get_test_problem()
        whitened = (fit, source) if self._fit.autoregression else None
        return plot_residuals(self._fit, self._training.source, ax, whitened)
