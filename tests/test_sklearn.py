import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.ensemble import AdaBoostClassifier
from sklearn.impute import SimpleImputer
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import splinenet as sn
from splinenet.errors import DataError, FormulaError, SplineNetWarning
from splinenet.sklearn import GAMClassifier, GAMRegressor
from tests.models import make_table

TABLE = make_table()
X = TABLE[["x", "z", "g", "flag"]]


# The checks' small data sets are separated and aliased, so the warnings are expected.
@pytest.mark.filterwarnings("ignore::splinenet.errors.SplineNetWarning")
@parametrize_with_checks([GAMRegressor(), GAMClassifier()])
def test_sklearn_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # check_array_api_input is skipped without it
    check(estimator)


@pytest.mark.filterwarnings("ignore::splinenet.errors.SplineNetWarning")
@pytest.mark.parametrize("estimator", [GAMRegressor(), GAMClassifier()])
def test_feature_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_default_formula_follows_column_types():
    table = X.assign(**{"y": TABLE.u, "the date": TABLE.date, "one": 1, "two": TABLE.firm % 2})
    model = GAMRegressor().fit(table, TABLE.y)
    assert model.formula_ == "y_ ~ s(x) + s(z) + re(g) + flag + s(y) + s(`the date`) + two"
    assert np.isfinite(model.predict(table.assign(g="never seen"))).all()


def test_small_samples_use_linear_terms_and_wide_data_is_screened():
    wide = np.random.default_rng(0).normal(size=(20, 50))
    assert GAMRegressor().fit(wide[:, :5], wide[:, 9]).formula_ == "y ~ x0 + x1 + x2 + x3 + x4"
    with pytest.warns(SplineNetWarning, match="only the 9 that correlate most"):
        model = GAMRegressor().fit(wide, wide[:, 41] + TABLE.u[:20] / 10)
    assert model.results_.params["x41"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("formula", ["s(x) + g", "~ s(x) + g", "events ~ s(x) + g"])
@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas])
def test_formula_fit_matches_gam(formula, convert):
    model = GAMRegressor(formula, family="poisson").fit(convert(X), TABLE.events, TABLE.w)
    expected = sn.gam("events ~ s(x) + g", TABLE, family="poisson", weights="w").fit()
    np.testing.assert_allclose(model.predict(convert(X)), expected.fittedvalues)


def test_linear_terms_match_sklearn_linear_models():
    array, weights = TABLE[["x", "z"]].to_numpy(), 1 + TABLE.firm % 3
    model, reference = GAMRegressor("x0 + x1"), LinearRegression()
    np.testing.assert_allclose(
        *(m.fit(array, TABLE.y, weights).predict(array) for m in (model, reference))
    )
    models = GAMClassifier("x0 + x1"), LogisticRegression(alpha=0.0, tol=1e-10)
    probabilities = [m.fit(array, TABLE.answer, weights).predict_proba(array) for m in models]
    np.testing.assert_allclose(*probabilities, atol=1e-6)


def test_multiclass_probabilities_match_true_values():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (5000, 1))
    truth = np.exp(np.hstack([0 * x, np.sin(2 * x), x**2 / 2 - 1]))
    truth /= truth.sum(axis=1, keepdims=True)
    y = np.array(["a", "b", "c"])[(rng.random((5000, 1)) > truth.cumsum(axis=1)).sum(axis=1)]
    model = GAMClassifier().fit(x, y)
    assert list(model.results_.predict().columns) == list(model.classes_)
    assert np.abs(model.predict_proba(x) - truth).mean() < 0.02


@pytest.mark.filterwarnings("ignore:.*far outside its training range")
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
def test_separable_classes_have_low_log_loss(load):
    losses = cross_val_score(GAMClassifier(), *load(return_X_y=True), cv=3, scoring="neg_log_loss")
    assert -losses.mean() < 0.2  # the unpenalized likelihood gives 0.8 and 1.6


def test_classifier_is_invariant_to_weight_normalization():
    unweighted = GAMClassifier("s(x)").fit(X, TABLE.answer)
    normalized = clone(unweighted).fit(X, TABLE.answer, np.full(len(X), 1 / len(X)))
    np.testing.assert_allclose(normalized.predict_proba(X), unweighted.predict_proba(X), atol=1e-6)
    boosted = AdaBoostClassifier(GAMClassifier(), n_estimators=2).fit(TABLE[["x"]], TABLE.answer)
    assert boosted.score(TABLE[["x"]], TABLE.answer) > 0.55


def test_pipeline_supports_multiprocess_grid_search():
    incomplete = X.assign(z=X.z.mask(X.index % 9 == 0))
    impute = make_column_transformer(
        (SimpleImputer(), ["z"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(impute, GAMRegressor()).set_output(transform="pandas")
    grid = {"gamregressor__formula": ["x + z", "s(x, by=g) + s(z)"]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(
        incomplete, TABLE.y
    )
    assert search.best_index_ == 1
    serial = cross_val_score(search.best_estimator_, incomplete, TABLE.y, cv=3)
    assert serial.mean() == pytest.approx(search.best_score_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_partial_dependence_matches_effect():
    model = GAMRegressor().fit(X, TABLE.y)
    dependence = partial_dependence(model, X, ["x"], grid_resolution=5)
    effect = model.results_.effect("s(x)", {"x": dependence["grid_values"][0]}).estimate
    np.testing.assert_allclose(np.diff(dependence["average"][0]), np.diff(effect))


def test_mutating_input_arrays_does_not_change_results():
    array, y = np.asfortranarray(TABLE[["x"]]).copy(), TABLE.y.to_numpy(copy=True)
    model = GAMRegressor().fit(array, y)
    expected = y - model.predict(array)
    array[:], y[:] = 0, 0
    np.testing.assert_allclose(model.results_.resid, expected)


@pytest.mark.parametrize(
    ("formula", "table", "error", "message"),
    [
        ("np.log(y) ~ s(x)", X, FormulaError, "TransformedTargetRegressor"),
        ("z ~ s(x)", X, FormulaError, "also a column of X"),
        (3, X, FormulaError, "must be text"),
        ("s(x9)", X, FormulaError, "x9"),
        (None, X.assign(z=X.z.shift()), DataError, "missing value in 'z'"),
        ("s(z)", X.assign(z=X.z.shift()), DataError, "'z'"),
        (None, X.assign(z=X.z.astype(str).str.replace(".", ",")), DataError, "decimal"),
    ],
)
def test_invalid_input_error_names_the_cause(formula, table, error, message):
    with pytest.raises(error, match=message):
        GAMRegressor(formula).fit(table, TABLE.y)


def test_classifier_rejects_missing_predictor_values():
    model = GAMClassifier("s(x)").fit(X, TABLE.answer)
    with pytest.raises(DataError, match="'x'"):
        model.predict(X.assign(x=X.x.shift()))
    assert len(model.predict(X.assign(z=pd.NA))) == len(X)
