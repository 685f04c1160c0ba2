"""`gam`, and the model that it returns."""

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from splinenet.design.sizes import make_rate_size_rule
from splinenet.errors import OptionError, SplineNetWarning, require_choice, require_flags
from splinenet.families import Family, resolve_family
from splinenet.families.registry import add_formulas
from splinenet.fitting.controls import require_penalty, require_target_edfs
from splinenet.fitting.grouping import resolve_grouping
from splinenet.fitting.quantile import calibrate_quantile
from splinenet.fitting.refusals import require_family_options
from splinenet.formula import get_caller_scope, prepare_data
from splinenet.formula.dots import collect_distinct_values
from splinenet.formula.sets import FormulaSet, expand_smooth_dots, split_formulas
from splinenet.formula.tables import DataTable
from splinenet.inference.dependent import fit_dependent_model
from splinenet.inference.robust import require_options
from splinenet.partitioned import PartitionedTrainingData, is_partitioned
from splinenet.partitioned.distinct import collect_partitioned_values
from splinenet.partitioned.frames import get_column_names
from splinenet.results import Results
from splinenet.training import TrainingData


class Model:
    """A formula, its data and a family, ready to `fit`. Make one with `gam`."""

    def __init__(self, training: TrainingData, family: Family) -> None:
        training.require_support(family)
        self._training = training
        self._family = family.bind_levels(training.encoding.response_levels or ())

    def __repr__(self) -> str:
        return f"<splinenet model: {self._training.encoding.formula}, {self._family.name}>"

    def fit(
        self,
        method: str = "reml",
        *,
        select: bool = False,
        cov_type: str = "nonrobust",
        groups: Any = None,
        maxlags: int | None = None,
        scale: float | None = None,
        smoothness: float | None = None,
        tune_for: str | None = None,
        q: float | None = None,
    ) -> Results:
        """Fit the model.

        Parameters
        ----------
        method : {"reml", "ml", "gcv", "ls"}
            Penalised splines whose smoothness is chosen by restricted likelihood, marginal
            likelihood or generalised cross-validation, or splines with no penalty at all.
        select : bool
            Whether to penalize the straight part of each smooth too, so that it can shrink to zero.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            The covariance behind every interval and test: the model's, or one that allows for
            unequal variances, for errors shared within `groups`, or for neighbouring rows' errors
            being correlated.
        groups : str, array, or list of two of them, optional
            With ``cov_type="cluster"``, each row's group. Two names or arrays, or a table of two
            columns, give two-way clustering.
        maxlags : int, optional
            With ``cov_type="HAC"``, how many rows apart errors may be correlated. The default is
            the square root of the number of rows, up to 100.
        scale : float, optional
            A known dispersion. By default it is estimated, and for counts and proportions it is
            1 unless they are clearly overdispersed.
        smoothness : float, default 2
            With ``method="ls"``, the number of derivatives that the function is taken to have.
        tune_for : {"intervals", "estimation", "testing"}
            With ``method="ls"``, the rate that sizes each smooth that has no `k`.
        q : float, default 0.5
            With ``family="quantile"``, the probability below the fitted curve.

        Examples
        --------
        >>> import numpy as np, splinenet as sn
        >>> x = np.linspace(0, 1, 50)
        >>> sn.gam("y ~ s(x, k=6)", {"x": x, "y": np.exp(x)}).fit("ls").edf
        6.0
        """
        require_choice("method", method, ("reml", "ml", "gcv", "ls"))
        require_flags(select=select)
        if scale is not None and not (isinstance(scale, Real) and 0 < scale < float("inf")):
            raise OptionError(f"scale must be a positive number or None, got {scale!r}.")
        source, rule = self._training.source, None
        require_options(cov_type, groups, maxlags, source.data_summary.size)
        family = self._family
        require_family_options(family, self._training.encoding, method, cov_type, scale, q)
        grouped = () if groups is None else self._training.make_grouped_sources(groups)
        if method == "ls":
            beta = 2 if smoothness is None else smoothness
            objective = "intervals" if tune_for is None else tune_for
            rule = make_rate_size_rule(source.data_summary.size, beta, objective)
        elif smoothness is not None or tune_for is not None:
            raise OptionError(
                f'smoothness= and tune_for= belong to method="ls"; method="{method}" estimates '
                "the smoothness from the data."
            )
        scale = None if scale is None else float(scale)
        encoding = resolve_grouping(self._training.encoding, source, method)
        require_penalty(encoding, method, select)
        if family.takes_quantile:
            # The density at the quantile is seldom constant, as the loss takes it to be.
            cov_type = "HC3" if cov_type == "nonrobust" else cov_type
            family = calibrate_quantile(family, q, encoding, source, method, rule)
        model = encoding, source, family, method, scale, rule
        fit = fit_dependent_model(*model, grouped, cov_type, maxlags, select)
        require_target_edfs(fit)
        for message in fit.warning_messages:
            warnings.warn(message, SplineNetWarning, stacklevel=2)
        return Results(fit, self._training, grouped[:2])


def bind_formulas(formulas: Any, family: Any) -> tuple[FormulaSet, Family]:
    """Return a formula for each linear predictor, and the family that has those predictors."""
    main, further = split_formulas(formulas)
    resolved = add_formulas(resolve_family(family), further)
    ordered = {name: further.get(name) for name in resolved.predictor_names[1:]}
    return FormulaSet(main, ordered, resolved.response_format), resolved


def gam(
    formula: str | Sequence[str],
    data: Any,
    *,
    family: Any = "gaussian",
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
) -> Model:
    """Make a generalised additive model.

    Parameters
    ----------
    formula : str or list of str
        Such as ``"y ~ s(x1) + te(x2, x3) + g"``. Further formulas model the parameter that is named
        on their left, as in ``["y ~ s(x)", "scale ~ s(x)"]``.
    data : pandas, polars or pyarrow table, dict of arrays, or Dask frame
        A Dask frame is read one partition at a time, on the active scheduler.
    family : str or statsmodels family
        "gaussian", "binomial", "poisson", "gamma", "negative_binomial", "inverse_gaussian",
        "quasipoisson", "quasibinomial", "tweedie", "beta", "student_t", "sinh_arcsinh", "ordinal",
        "multinomial", "quantile", "zero_inflated_poisson" or "zero_inflated_negative_binomial".
        By name, positive responses get the log link. A statsmodels object brings its own link.
    weights : str or array, optional
        Each row's precision, as statsmodels' `var_weights`; for proportions, the trials.
    offset : str or array, optional
        Added to the linear predictor.
    missing : {"drop", "raise"}
        What to do about a row with a missing value in a column in use.

    Examples
    --------
    >>> import numpy as np, splinenet as sn
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 6, 500)
    >>> res = sn.gam("y ~ s(x)", {"x": x, "y": np.sin(x) + rng.normal(0, 0.1, 500)}).fit()
    >>> res.predict({"x": [np.pi / 2]}).round(1).tolist()
    [1.0]
    """
    (formulas, resolved), scope = bind_formulas(formula, family), get_caller_scope(1)
    options = {"weights": weights, "offset": offset, "missing": missing, "scope": scope}
    if is_partitioned(data):
        collect = partial(collect_partitioned_values, data)
        formulas = expand_smooth_dots(
            formulas, lambda: get_column_names(data), (weights, offset), collect
        )
        return Model(PartitionedTrainingData(formulas, data, **options), resolved)
    collect = partial(collect_distinct_values, data)
    formulas = expand_smooth_dots(
        formulas, lambda: DataTable(data).names, (weights, offset), collect
    )
    return Model(TrainingData(prepare_data(formulas, data, **options)), resolved)
