"""Generalized additive models as scikit-learn estimators. Requires the ``sklearn`` extra."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from splinenet.arrays import Floats, Mask
from splinenet.errors import DataError, FormulaError, SplineNetWarning
from splinenet.families.categorical import Multinomial
from splinenet.formula import as_frame, prepare_data, quote_name, read_column, require_valid_factor
from splinenet.formula.parsing import parse_formula
from splinenet.formula.syntax import get_dotted_name, tokenize_formula
from splinenet.model import Model, bind_formulas
from splinenet.prediction.parameters import predict_values
from splinenet.prediction.rows import compute_extrapolation_limits, warn_extrapolation
from splinenet.results import Results
from splinenet.training import TrainingData

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "splinenet.sklearn needs scikit-learn; run: pip install 'splinenet[sklearn]'"
    ) from error

__all__ = ["GAMClassifier", "GAMRegressor"]

_ROWS_PER_SMOOTH = 5


def _select_correlated(
    numeric: dict[str, Floats], targets: Floats, weights: Floats | None, count: int
) -> list[str]:
    """Return the `count` columns with the largest absolute correlation to any of `targets`."""

    def standardize_columns(values: Floats) -> Floats:
        values = values - np.average(values, axis=0, weights=weights)
        values *= 1 if weights is None else np.sqrt(np.abs(weights))[:, None]
        return values / np.linalg.norm(values, axis=0).clip(1e-300)

    columns = standardize_columns(np.column_stack(list(numeric.values())))
    correlations = np.abs(columns.T @ standardize_columns(targets)).max(axis=1)
    return pd.Series(correlations, list(numeric)).nlargest(count).index.tolist()


def _infer_terms(table: pd.DataFrame, targets: Floats, weights: Floats | None) -> str:
    """Return terms that smooth columns with 3 or more values and omit constant columns."""
    if weights is not None:
        table, targets, weights = (each[weights != 0] for each in (table, targets, weights))
    terms, numeric, smoothed = {}, {}, []
    for name, values in table.items():
        column = read_column(values, name)
        if column.find_missing() is not None:
            raise DataError(f"X has a missing value in {name!r}; impute it, or drop those rows.")
        if column.kind.is_factor:
            if column.kind.name == "text":
                require_valid_factor(name, column.labels)
            # A random effect accepts levels that are absent from a training fold.
            terms[name] = f"re({quote_name(name)})"
        elif (low := column.values.min()) < (high := column.values.max()):
            terms[name], numeric[name] = quote_name(name), column.values
            smoothed += [name] if ((column.values > low) & (column.values < high)).any() else []
    if len(table) >= _ROWS_PER_SMOOTH * len(numeric):
        terms |= {name: f"s({quote_name(name)})" for name in smoothed}
        return " + ".join(terms.values()) or "1"
    distinct_count = len(np.unique(np.column_stack([targets, *numeric.values()]), axis=0))
    if len(numeric) + 1 >= distinct_count:
        selected = _select_correlated(numeric, targets, weights, (distinct_count - 1) // 2)
        warnings.warn(
            f"{distinct_count} distinct rows cannot identify {len(numeric)} numeric columns, so "
            f"only the {len(selected)} that correlate most with y are used; see formula_, or "
            "splinenet.select.",
            SplineNetWarning,
            stacklevel=4,
        )
        terms = {name: terms[name] for name in terms if name in selected or name not in numeric}
    return " + ".join(terms.values()) or "1"


def _split_formula(formula: str, columns: pd.Index) -> tuple[str, str]:
    """Return a target name that is not in `columns`, and the formula's right-hand side."""
    if not isinstance(formula, str):
        raise FormulaError(f"formula must be text such as 's(x0) + x1', or None, got {formula!r}.")
    terms, target = formula.strip().removeprefix("~").strip(), "y"
    if any(token == "~" for token, _ in tokenize_formula(terms)):
        parsed = parse_formula(terms)
        if (name := get_dotted_name(parsed.response.tree)) is None:
            raise FormulaError(
                f"The left side of the formula only names y, so it cannot be {parsed.left}; "
                "transform y with sklearn.compose.TransformedTargetRegressor."
            )
        if name in columns:
            raise FormulaError(f"The target {name!r} is also a column of X; drop it from X.")
        return name, terms.split("~", 1 + name.count("~"))[-1].strip()
    while target in columns:
        target += "_"
    return target, terms


def _read_weights(sample_weight: Any, row_count: int) -> Floats | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise DataError(f"sample_weight must have the shape ({row_count},), got {weights.shape}.")
    if not weights.any():
        raise DataError("Every sample weight is zero; sample_weight needs a positive value.")
    return weights


class _BaseGAM(BaseEstimator):
    """Input validation and model construction for both estimators."""

    formula: str | None
    method: str

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def _read_features(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Return X as a frame with the training feature names, preserving a frame's dtypes."""
        if not reset:
            check_is_fitted(self)
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = as_frame(X)
            if not table.size:
                raise DataError(f"X must have rows and columns, got the shape {table.shape}.")
        else:
            # The results reference the training rows, so fit() copies the caller's array.
            array = validate_data(self, X, reset=reset, dtype=np.float64, order="F", copy=reset)
            table = pd.DataFrame(array, copy=False)
        default_names = [f"x{index}" for index in range(table.shape[1])]
        return table.set_axis(list(getattr(self, "feature_names_in_", default_names)), axis=1)

    def _read_target(self, table: pd.DataFrame, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
        check_consistent_length(table, y)
        if len(y) == 1:
            raise DataError("A model cannot be fitted to 1 sample; X needs at least 2 rows.")
        return y

    def _make_model_factory(
        self, table: pd.DataFrame, targets: Floats, weights: Floats | None, family: Any
    ) -> Callable[[Any], Model]:
        """Set `formula_`, and return a function that builds the `Model` of a response."""
        formula = _infer_terms(table, targets, weights) if self.formula is None else self.formula
        target, terms = _split_formula(formula, table.columns)
        self.formula_ = f"{quote_name(target)} ~ {terms}"

        def make_model(response: Any) -> Model:
            data = pd.concat([table, pd.Series(response, table.index, name=target)], axis=1)
            formulas, resolved = bind_formulas(self.formula_, family)
            prepared = prepare_data(formulas, data, weights=weights, missing="raise", scope={})
            return Model(TrainingData(prepared), resolved)

        return make_model


def _fit_class(
    make_model: Callable[[np.ndarray], Model], is_member: Mask, weights: Floats | None, method: str
) -> Results:
    """Fit the second of two classes against the first.

    Under separation the maximum likelihood probabilities are 0 or 1. The model is then refitted
    with the prior of Clogg et al.: one pseudo-observation per unpenalized coefficient, divided
    among the rows, whose response is the class prevalence.
    """
    # A binary response cannot be overdispersed, but weights would trigger that warning.
    with warnings.catch_warnings(action="ignore", category=SplineNetWarning):
        results = make_model(is_member).fit(method, scale=1)
    if (fit := results._fit).separated or not fit.converged:
        free_count = fit.posterior.reparameterization.unpenalized.sum()
        prevalence = np.average(is_member, weights=weights)
        shrinkage = free_count / (free_count + fit.data_summary.weight)
        response = (1 - shrinkage) * is_member + shrinkage * prevalence
        return make_model(response).fit(method, scale=1)
    for message in fit.warning_messages:
        warnings.warn(message, SplineNetWarning, stacklevel=3)
    return results


def _fit_classes(model: Model, method: str) -> Results:
    """Fit the multinomial model; under separation, with the prior of `_fit_class`."""
    with warnings.catch_warnings(action="ignore", category=SplineNetWarning):
        results = model.fit(method)
    if (fit := results._fit).separated or not fit.converged:
        assert isinstance(fit.family, Multinomial)
        free_count = fit.posterior.reparameterization.unpenalized.sum() / len(fit.design.predictors)
        share = float(free_count / (free_count + fit.data_summary.weight))
        return Model(model._training, replace(fit.family, prior_share=share)).fit(method)
    for message in fit.warning_messages:
        warnings.warn(message, SplineNetWarning, stacklevel=3)
    return results


def _predict_rows(results: Results, table: pd.DataFrame, which: str) -> Floats:
    """Predict every row. As in scikit-learn's own models, aliased coefficients count as zero."""
    fit = results._fit
    encoded = fit.encoding.encode(table, missing="raise")
    warn_extrapolation(encoded, compute_extrapolation_limits(fit))
    return predict_values(fit, encoded, which).to_numpy(copy=True)


class GAMRegressor(RegressorMixin, _BaseGAM):
    """A generalized additive model for a numeric target.

    Parameters
    ----------
    formula : str, optional
        The terms, as in ``"s(age) + te(x, z) + g"``; an array's columns are ``x0``, ``x1`` and so
        on. By default every numeric column with three or more values is smoothed.
    family : str or statsmodels family
        As for `splinenet.gam`.
    method : {"reml", "ml", "gcv", "ls"}
        As for `splinenet.Model.fit`.

    Attributes
    ----------
    results_ : splinenet.Results
    formula_ : str
        The formula that was fitted.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if X had column names.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(0, 6, (300, 2)).round(1)
    >>> model = GAMRegressor().fit(X, np.sin(X[:, 0]) + X[:, 1] ** 2)
    >>> model.formula_, model.predict([[np.pi / 2, 3]]).round(1).tolist()
    ('y ~ s(x0) + s(x1)', [10.0])
    """

    def __init__(
        self, formula: str | None = None, *, family: Any = "gaussian", method: str = "reml"
    ) -> None:
        self.formula, self.family, self.method = formula, family, method

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` is each row's precision, as `weights` in `gam`."""
        table = self._read_features(X, reset=True)
        y = self._read_target(table, y, np.float64)
        weights = _read_weights(sample_weight, len(y))
        make_model = self._make_model_factory(table, y[:, None], weights, self.family)
        self.results_ = make_model(y).fit(self.method)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the mean of the target at each row."""
        table = self._read_features(X, reset=False)
        return _predict_rows(self.results_, table, "mean")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        name = self.family if isinstance(self.family, str) else type(self.family).__name__
        tags.target_tags.positive_only = name.lower() not in (
            "gaussian",
            "student_t",
            "sinh_arcsinh",
            "quantile",
        )
        return tags


class GAMClassifier(ClassifierMixin, _BaseGAM):
    """An additive logistic model; with more than two classes, one multinomial model.

    Parameters
    ----------
    formula : str, optional
        As for `GAMRegressor`.
    method : {"reml", "ml", "gcv", "ls"}

    Attributes
    ----------
    classes_ : array
    results_ : splinenet.Results
        The binomial model of the second class, or the multinomial model of all.
    formula_, n_features_in_, feature_names_in_
        As for `GAMRegressor`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-3, 3, (500, 1))
    >>> y = np.where(X[:, 0] ** 2 + rng.logistic(size=500) > 3, "outer", "inner")
    >>> GAMClassifier().fit(X, y).predict([[-2.5], [0], [2.5]]).tolist()
    ['outer', 'inner', 'outer']
    """

    def __init__(self, formula: str | None = None, *, method: str = "reml") -> None:
        self.formula, self.method = formula, method

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` is the number of observations per row."""
        table = self._read_features(X, reset=True)
        y = self._read_target(table, y, None)
        check_classification_targets(y)
        weights = _read_weights(sample_weight, len(y))
        classes, codes = np.unique(y, return_inverse=True)
        present = codes
        if weights is not None:
            present = codes[weights != 0]
            # Weights that sum to one, as in boosting, must not count as one observation.
            weights /= min(np.abs(weights[weights != 0]).mean(), 1.0)
        if present.min() == present.max():
            raise DataError(f"y holds only one class, {classes[present[0]]}; it needs two or more.")
        indicators = codes[:, None] == ([1] if len(classes) == 2 else np.arange(len(classes)))
        family = "binomial" if len(classes) == 2 else "multinomial"
        make_model = self._make_model_factory(table, indicators.astype(float), weights, family)
        if len(classes) == 2:
            self.results_ = _fit_class(make_model, indicators[:, 0], weights, self.method)
        else:
            response = pd.Categorical.from_codes(codes, classes)
            self.results_ = _fit_classes(make_model(response), self.method)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the log odds of the second class, or with more classes each log probability."""
        table = self._read_features(X, reset=False)
        linear = _predict_rows(self.results_, table, "linear")
        if len(self.classes_) == 2:
            return linear
        # A class whose rows all have a weight of zero is not in the model.
        log_odds = np.full((len(table), len(self.classes_)), -np.inf)
        columns = pd.Index(self.classes_).get_indexer(
            list(self.results_._fit.encoding.response_levels or ())
        )
        log_odds[:, columns] = np.pad(linear, [(0, 0), (1, 0)])
        return special.log_softmax(log_odds, axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`, which stays finite where that underflows."""
        values = self.decision_function(X)
        return special.log_expit(np.column_stack([-values, values])) if values.ndim == 1 else values

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        log_odds = self.decision_function(X)
        codes = (log_odds > 0).astype(int) if log_odds.ndim == 1 else log_odds.argmax(axis=1)
        return self.classes_[codes]
