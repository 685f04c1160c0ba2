"""The results of a fit: a facade with statsmodels' names."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from splinenet.analysis import Analysis
from splinenet.arrays import Ints
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.errors import OptionError
from splinenet.formula import EncodedRows
from splinenet.formula.state import Functions
from splinenet.inference import coefficients
from splinenet.inference.anova import ComparisonInputs, build_anova_table, run_added_test
from splinenet.inference.minimax import MinimaxTest, minimax_test
from splinenet.inference.nestedness import require_comparable
from splinenet.inference.serial import copy_sandwiches
from splinenet.inference.term_tests import Significance, TermTest, run_term_tests
from splinenet.network import Network, convert_to_network
from splinenet.partitioned import LazyPrediction, is_partitioned, predict_lazily
from splinenet.partitioned.prediction import map_observations
from splinenet.plots import Plots
from splinenet.posterior.bands import BandOptions
from splinenet.prediction import distribution
from splinenet.prediction.effects import compute_difference, compute_effect
from splinenet.prediction.exclusion import exclude_terms, mask_rows
from splinenet.prediction.parameters import make_prediction, predict_values
from splinenet.prediction.rows import Prediction, encode_new
from splinenet.reporting.tables import build_check_table, build_term_table
from splinenet.storage import pickling
from splinenet.storage.files import FilePath, read_model, write_model
from splinenet.storage.rowless import EmptyTrainingData
from splinenet.storage.schema import SavedModel
from splinenet.threads import limit_blas_threads


class Results(Analysis, Plots):
    """A fitted model, as `Model.fit` returns it.

    Examples
    --------
    >>> import numpy as np, splinenet as sn
    >>> rng = np.random.default_rng(0)
    >>> x, z = rng.uniform(0, 6, (2, 500))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + rng.normal(0, 0.3, 500)}
    >>> res = sn.gam("y ~ s(x) + s(z)", data).fit()
    >>> (res.term_table().pvalue < 0.01).to_dict()
    {'s(x)': True, 's(z)': False}
    >>> res.effect("s(x)", {"x": [np.pi]}, derivative=1).estimate.round().tolist()
    [-1.0]
    >>> res.minimax_test("s(x)", null="linear").pvalue < 0.01
    True
    >>> res.check().basis_ok.tolist()
    [True, True]
    """

    def __repr__(self) -> str:
        fit = self._fit
        return (
            f"<splinenet results: {fit.encoding.formula}, {fit.family.name}, {fit.nobs:,} rows, "
            f"{self.edf:.1f} edf>"
        )

    def _repr_html_(self) -> str:
        """Show the terms."""
        from splinenet.reporting.document import (  # imports statsmodels
            SummaryDocument,
            SummaryTable,
        )

        fit, terms = self._fit, self.term_table()
        rows = [[label, f"{edf:.2f}", f"{p:.2g}"] for label, edf, _, p in terms.itertuples()]
        table = SummaryTable(
            [*rows, ["Total", f"{self.edf:.2f}", ""]], "lrr", ["", "edf", "p-value"]
        )
        title = f"splinenet results: {fit.family.name}, {fit.nobs:,} rows"
        return SummaryDocument(title, fit.encoding.formula, [table], []).as_html()

    def __getstate__(self) -> tuple[pickling.PickledResults, dict[str, Any]]:
        packed = pickling.pack_results(self._fit, self._training, self._grouped)
        return packed, self._statistics.known

    def __setstate__(self, state: tuple[pickling.PickledResults, dict[str, Any]]) -> None:
        Analysis.__init__(self, *pickling.unpack_results(state[0]), **state[1])

    @cached_property
    def _tests(self) -> tuple[TermTest, ...]:
        with limit_blas_threads(self._fit.design.dense_size):
            return run_term_tests(self._tested_fit, self._statistics.score_tests)

    def _test_coordinates(self, indices: Ints) -> Significance:
        """Test that some coordinates are zero, with the rows if the model has them."""
        fit, statistics, sources = self._tested_fit, self._statistics, list[Source]()
        if not isinstance(self._training, EmptyTrainingData):
            whitened, (*sources,) = statistics.get_test_problem()
            fit = copy_sandwiches(fit, whitened)
        with limit_blas_threads(self._fit.design.dense_size):
            return run_added_test(fit, indices, sources, lambda: statistics.score_tests)

    @cached_property
    def _model_test(self) -> Significance:
        """The test of all terms but the intercepts and the random effects."""
        fit, design = self._tested_fit, self._fit.design
        tested = [c for c in design.components if c.term.variables and not c.term.is_random]
        if design.smooths:
            indices = [fit.posterior.get_indices(c) for c in tested if not c.term.is_eliminated]
            return self._test_coordinates(np.concatenate(indices))
        return Significance(*coefficients.run_constant_test(fit))

    @property
    def fvalue(self) -> float:
        """The statistic for all terms' being zero, but the intercept and grouping factors."""
        fit = self._fit
        is_independent = not (fit.encoding.random_effects or fit.autoregression)
        if fit.design.smooths and is_independent and fit.test_posterior.sandwich is None:
            return (self.null_deviance - self.deviance) / self.df_model / fit.scale
        return self._model_test.statistic

    @property
    def f_pvalue(self) -> float:
        """The p-value for that hypothesis. It allows for the estimated smoothness."""
        return self._model_test.pvalue

    @cached_property
    def _influential_row_names(self) -> list[str]:
        rows = self._statistics.checks.influential_rows
        return [] if rows is None else self._training.describe_rows(rows.indices)

    def predict(
        self, new: Any = None, which: str = "mean", *, exclude: Any = None, offset: Any = None
    ) -> Any:
        """Return one prediction per row of `new`, on its index; for a Dask frame, lazily.

        `which` is "mean", "linear", "terms" or a parameter's name, such as "scale". The mean of an
        ordinal or multinomial response is a frame of probabilities, and several linear predictors
        are a frame too. `exclude` lists terms, or "offset", to set to zero; `new` needs no column
        that only they read.
        """
        fit = exclude_terms(self._fit, exclude)
        if new is None:
            return self._training.map_rows(
                lambda rows: predict_values(fit, mask_rows(fit, rows), which), offset=offset
            )
        if is_partitioned(new):
            return predict_lazily(fit, new, which, offset)
        return predict_values(fit, encode_new(fit, new, offset), which)

    def get_prediction(
        self,
        new: Any = None,
        which: str = "mean",
        *,
        exclude: Any = None,
        offset: Any = None,
        weights: Any = None,
    ) -> Prediction | LazyPrediction:
        """Return predictions with standard errors; see `Prediction.summary_frame`.

        `which` is "mean" or "linear", and `exclude` is as for `predict`.
        `weights`, a column's name or an array, are the precisions of the new observations and
        matter only to their intervals. The default is the fit's column if `new` has it, else 1.
        """
        fit = exclude_terms(self._fit, exclude)
        if is_partitioned(new):
            return LazyPrediction.from_frame(fit, new, which, offset, weights)
        if new is not None:
            precisions = distribution.read_weights(fit.encoding, new, weights)
            return make_prediction(fit, encode_new(fit, new, offset), precisions, which)
        return self._training.map_prediction(
            lambda rows: make_prediction(fit, mask_rows(fit, rows), which=which),
            offset=offset,
            weights=weights,
        )

    def _map_observations(
        self,
        function: Callable[[EncodedRows], Any],
        new: Any,
        offset: Any,
        weights: Any,
        *,
        response: bool,
    ) -> Any:
        if new is None:
            return self._training.map_rows(function, offset=offset, weights=weights)
        if is_partitioned(new):
            return map_observations(self._fit, new, function, offset, weights, response=response)
        return function(
            distribution.encode_observations(self._fit, new, offset, weights, response=response)
        )

    def predict_quantiles(
        self,
        new: Any = None,
        q: Any = (0.025, 0.5, 0.975),
        *,
        offset: Any = None,
        weights: Any = None,
    ) -> Any:
        """Return quantiles of a new observation, in a column for each probability in `q`.

        They are those of the fitted distribution, so they never cross. The other arguments are as
        for `get_prediction`, whose intervals also allow for the error of the fitted mean.

        Examples
        --------
        >>> import splinenet as sn
        >>> res = sn.gam("y ~ 1", {"y": [3, 5, 4, 6, 2, 4]}, family="poisson").fit()
        >>> res.predict_quantiles(q=[0.1, 0.5, 0.9]).iloc[0].tolist()
        [2.0, 4.0, 7.0]
        """
        distribution.require_distribution(self._fit.family, is_ordered=True)
        function = partial(distribution.predict_quantiles, self._fit, distribution.read_levels(q))
        return self._map_observations(function, new, offset, weights, response=False)

    def predict_cdf(self, new: Any = None, *, offset: Any = None, weights: Any = None) -> Any:
        """Return the fitted distribution function at each row's response, which `new` must have."""
        distribution.require_distribution(self._fit.family, is_ordered=True)
        function = partial(distribution.predict_at_response, self._fit, distribution.compute_cdf)
        return self._map_observations(function, new, offset, weights, response=True)

    def predict_log_likelihood(
        self, new: Any = None, *, offset: Any = None, weights: Any = None
    ) -> Any:
        """Return the log density, or log probability, of each row's response, as `predict_cdf`."""
        distribution.require_distribution(self._fit.family, is_ordered=False)
        compute = distribution.compute_log_likelihood
        function = partial(distribution.predict_at_response, self._fit, compute)
        return self._map_observations(function, new, offset, weights, response=True)

    def summary(self, alpha: float = 0.05) -> Any:
        """Return a statsmodels `Summary`: the fit, the coefficients, the terms and cautions."""
        from splinenet.reporting.summary import build_summary  # imports statsmodels

        _ = self._statistics.minimax  # before the tests of terms, which then share its pass
        rows = self._training.dropped_count, self._influential_row_names
        return build_summary(self._tested_fit, self._tests, self._statistics, *rows, alpha)

    def term_table(self) -> pd.DataFrame:
        """Return each term's `edf`, and the `statistic` and `pvalue` for its being zero."""
        return build_term_table(self._tests)

    def check(self) -> pd.DataFrame:
        """Return, per smooth, checks of its basis size, concurvity, variance and dependence."""
        return build_check_table(self._tests, self._statistics.checks)

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear combinations of `params` one by one: text, a matrix R, or a pair (R, q)."""
        from splinenet.reporting.contrasts import EscapingContrastResults  # imports statsmodels

        results = coefficients.run_t_test(self._tested_fit, r_matrix)
        return EscapingContrastResults.from_results(results)

    def f_test(self, r_matrix: Any) -> Any:
        """Test linear combinations of `params` jointly; the argument is as for `t_test`."""
        return coefficients.run_f_test(self._tested_fit, r_matrix)

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True) -> Any:
        """Like `f_test`, whose p-value it has; without `use_f` the statistic is not divided by q.

        By default `use_f` is whether the test has finite denominator degrees of freedom.
        """
        return coefficients.run_wald_test(self._tested_fit, r_matrix, use_f, scalar)

    def minimax_test(
        self,
        term: str | None = None,
        *,
        null: str = "zero",
        adaptive: bool = False,
        smoothness: float = 2,
    ) -> MinimaxTest:
        """Test a smooth, or with no `term` the whole function, by its unpenalised projection.

        `null` is "zero", "constant" or "linear". The resolution is the formula's `k`, or else the
        testing rate for a function with `smoothness` derivatives; `adaptive` tries a range of them.
        """
        fit, sources = self._statistics.get_test_problem()
        with limit_blas_threads(self._fit.design.dense_size):
            return minimax_test(fit, sources, term, null, adaptive, smoothness)

    def effect(
        self,
        term: str,
        at: Any = None,
        *,
        derivative: Any = 0,
        simultaneous: bool = False,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return a term's covariates with `estimate`, `se`, `lower` and `upper`, on the link scale.

        Parameters
        ----------
        term : str
            A label of `term_table`. Without its level, a smooth by a factor gives every level.
        at : table, optional
            The points; by default a grid over the training range.
        derivative : int, tuple or dict
            The order; for a tensor one per margin, as ``(1, 0)`` or ``{"x1": 1}``. It is per unit
            of the smooth's argument: of log x for ``s(np.log(x))``, and per day for a date. The
            frame's ``attrs["derivative"]`` states the order by argument.
        simultaneous : bool
            Whether the band holds for the whole curve at once, rather than point by point.
        """
        return compute_effect(self._fit, term, at, BandOptions(derivative, simultaneous, alpha))

    def difference(
        self,
        term: str,
        level: Any,
        reference: Any,
        at: Any = None,
        *,
        intercepts: bool = True,
        derivative: Any = 0,
        simultaneous: bool = True,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return one level's smooth less another's, in the form of `effect`.

        The gap between the two levels' `intercepts` is included, so that zero means that they have
        the same mean there. Without it, only the shapes of the two centred curves are compared.
        """
        options = BandOptions(derivative, simultaneous, alpha)
        return compute_difference(self._fit, term, [level, reference], at, options, intercepts)

    def save(self, path: FilePath) -> None:
        """Write the model, without its rows, to one file that `splinenet.load` reads."""
        dropped_count = self._training.dropped_count
        write_model(path, SavedModel(self._tested_fit, self._statistics, dropped_count))

    def to_network(
        self,
        backend: str = "numpy",
        *,
        tol: float | None = None,
        construction: str = "compact",
        m: int | None = None,
        dtype: Any = "float64",
        domain: Any = None,
    ) -> Network:
        """Return a ReLU network that computes the fit's linear predictor.

        Parameters
        ----------
        backend : str
            One of `splinenet.backends`.
        tol : float, optional
            The largest error allowed; by default, small beside the fit's standard errors.
        construction : {"compact", "paper"}
            The smaller network, or the paper's, which takes either `tol` or its own parameter `m`.
        dtype : {"float64", "float32"}
        domain : dict, optional
            Intervals on which the bound must hold, as in ``{"x": (0, 1)}``.
        """
        return convert_to_network(
            self._fit, backend, tol=tol, construction=construction, m=m, dtype=dtype, domain=domain
        )

    def spline(self, term: str) -> Any:
        """Return a smooth as a scipy `BSpline`, or `NdBSpline` for a tensor.

        Beyond the training range it is NaN; `effect` gives the model's linear continuation there.
        """
        from scipy.interpolate import BSpline, NdBSpline

        component, *others = self._fit.design.find_components(term)
        if others or not (bases := component.term.bases):
            raise OptionError(f"{term!r} is not a single smooth.")
        shape = [basis.size for basis in bases]
        coefficients = self._fit.posterior.params[component.columns].reshape(shape).copy()
        knots = tuple(basis.knots.copy() for basis in bases)
        if len(knots) > 1:
            degrees = tuple(basis.degree for basis in bases)
            return NdBSpline(knots, coefficients, degrees, extrapolate=False)
        basis = bases[0]
        return BSpline(
            knots[0], coefficients, basis.degree, "periodic" if basis.periodic else False
        )


def load(path: FilePath, functions: Functions | None = None) -> Results:
    """Read a model that `Results.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or Path
    functions : dict, optional
        Your own functions that the formula calls, by the names that it uses.

    Examples
    --------
    >>> import tempfile, splinenet as sn
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     sn.gam("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 2, 4, 7]}).fit().save(f"{directory}/line")
    ...     res = sn.load(f"{directory}/line")
    >>> res.predict({"x": [10]}).round(1).tolist()
    [20.5]
    """
    fit, statistics, dropped_count = read_model(path, functions)
    return Results(fit, EmptyTrainingData(fit.encoding, dropped_count), **vars(statistics))


def anova(*results: Results) -> pd.DataFrame:
    """Test each of some nested fits against the one before it. They must share their rows.

    Examples
    --------
    >>> import numpy as np, splinenet as sn
    >>> x = np.linspace(0, 3, 200)
    >>> data = {"x": x, "y": np.sin(x) + np.random.default_rng(0).normal(0, 0.3, 200)}
    >>> table = sn.anova(sn.gam("y ~ x", data).fit(), sn.gam("y ~ s(x)", data).fit())
    >>> bool(table.pvalue.iloc[1] < 0.001)
    True
    """
    if len(results) < 2 or not all(isinstance(each, Results) for each in results):
        raise OptionError("anova compares two or more fits, as in anova(res0, res1).")
    samples = []
    for a, b in pairwise(results):
        # With the same count and the same sums, rows can differ only by which were dropped.
        is_complete = not (a._training.dropped_count and b._training.dropped_count)
        same = is_complete or a._training.hash_index_labels() == b._training.hash_index_labels()
        has_rows = not any(isinstance(each._training, EmptyTrainingData) for each in (a, b))
        draws = (each._training.source.draw_sample(SAMPLE_SIZE) for each in (a, b))
        samples.append((next(draws), next(draws)) if has_rows else None)
        require_comparable(a._fit, b._fit, same, samples[-1])
    return build_anova_table(
        [each._fit for each in results],
        samples,
        {
            each._fit: ComparisonInputs(
                each._test_coordinates, partial(getattr, each, "marginal_llf")
            )
            for each in results
        },
    )
