"""The summary: the measures of fit, the parametric coefficients, the terms and the notes."""

from collections.abc import Iterator, Sequence
from itertools import compress, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from splinenet.diagnostics.checks import MAX_CONCURVITY
from splinenet.diagnostics.statistics import FitStatistics
from splinenet.fitting.fit import Fit
from splinenet.inference import coefficients
from splinenet.inference.marginal_likelihood import compute_reml_criterion
from splinenet.inference.shape_tests import list_binding_shapes
from splinenet.inference.sign_flips import MIN_UNIT_COUNT
from splinenet.inference.term_tests import TermTest
from splinenet.inference.variance_components import build_variance_table
from splinenet.reporting.document import SummaryDocument, SummaryTable
from splinenet.reporting.notes import format_names, iter_check_notes, iter_serial_notes
from splinenet.threads import limit_blas_threads

_METHODS = {"reml": "REML", "ml": "ML", "gcv": "GCV", "ls": "unpenalised"}
_MIN_UNNOTED_GROUP_DF = 30
_MIN_UNNOTED_DF = 10  # with fewer, a 95% interval is over 13% wider than the normal one


def _format_number(value: float, digits: int = 4) -> str:
    """Show a number with `digits` significant digits, and all of a moderate whole part."""
    if 10 ** (digits - 1) <= abs(value) < 1e8:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"


def _format_pvalue(value: float) -> str:
    return "<1e-16" if value < 1e-16 else f"{value:.1e}" if value < 0.001 else f"{value:.3f}"


def _describe_covariance(fit: Fit) -> str:
    if (sandwich := fit.posterior.sandwich) is None:
        return "nonrobust"
    if sandwich.group_count is not None:
        second = f" and {sandwich.second_group_count}" if sandwich.second_group_count else ""
        return f"cluster ({sandwich.group_count}{second} groups)"
    return sandwich.kind + ("" if sandwich.maxlags is None else f" ({sandwich.maxlags} lags)")


def _describe_errors(fit: Fit) -> str:
    parts = ["grouped"] * bool(fit.encoding.random_effects)
    if (process := fit.autoregression) is not None:
        parts.append(f"AR({process.spec.order})")
    if not parts and (sandwich := fit.posterior.sandwich) is not None:
        return {"cluster": "clustered", "HAC": "serial"}.get(sandwich.kind, "independent")
    return ", ".join(parts) or "independent"


def _build_overview(fit: Fit, statistics: FitStatistics, dropped_count: int) -> SummaryTable:
    family, levels = fit.family, fit.encoding.response_levels
    left = [("Dep. Variable", fit.encoding.response)]
    if levels is not None and family.response_format != "number":
        left += [("Levels", str(len(levels))), ("First Level", str(levels[0]))]
    elif levels is not None:
        left.append(("Coded as 1", str(levels[1])))
    left += [
        ("Family", str(family)),
        ("Link", family.describe_link()),
        ("Errors", _describe_errors(fit)),
        ("Covariance Type", _describe_covariance(fit)),
        ("Method", _METHODS[fit.method]),
        ("No. Observations", str(fit.nobs)),
        ("Rows Dropped", str(dropped_count)),
        ("Effective Df", f"{fit.edf:.2f}"),
        ("Df Residuals", f"{fit.df_resid:.2f}"),
    ]
    name = "Pseudo R-squared" if family.is_distributional else "Deviance Explained"
    right = [
        ("R-squared" if family.is_least_squares else name, f"{statistics.rsquared:.3f}"),
        ("Adj. R-squared", f"{statistics.rsquared_adj:.3f}"),
    ]
    llf, is_quasi = statistics.goodness.llf, fit.uses_quasi_likelihood
    if fit.method == "reml" and not (is_quasi or np.isnan(llf)):
        right.append(("REML Criterion", _format_number(compute_reml_criterion(fit, llf), 5)))
    if not family.is_distributional:
        right.append(
            (
                "Scale",
                _format_number(fit.scale) if fit.scale_estimated else f"{fit.scale:g} (fixed)",
            )
        )
    for label, value, is_fixed in family.summary_rows:
        right.append((label, _format_number(value) + " (fixed)" * is_fixed))
    for lag, value in enumerate(fit.autoregression.params if fit.autoregression else (), 1):
        right.append((f"AR Coefficient {lag}", _format_number(value)))
    right.append(("Deviance", _format_number(fit.deviance, 5)))
    if not np.isnan(statistics.goodness.llf):
        right += [
            ("Log-Likelihood", _format_number(statistics.goodness.llf, 5)),
            ("AIC", _format_number(statistics.compute_criterion(2), 5)),
            ("BIC", _format_number(statistics.compute_criterion(np.log(fit.nobs)), 5)),
        ]
    if (minimax := statistics.minimax).df:
        statistic, pvalue = _format_number(minimax.statistic), _format_pvalue(minimax.pvalue)
        right.append(
            ("Minimax Test", f"{statistic}, df={minimax.df}, p={pvalue}".replace("=<", "<"))
        )
    pairs = zip_longest(left, right, fillvalue=("", ""))
    return SummaryTable([[a and f"{a}:", b, c and f"{c}:", d] for (a, b), (c, d) in pairs], "lrlr")


def _describe_predictor(fit: Fit, index: int) -> str:
    """Return the heading of a linear predictor's tables, unless it is the only one."""
    family, names = fit.family, fit.family.predictor_names
    if family.response_format == "classes":
        return f"log odds of {names[index]}"
    link = family.get_link(index)
    return "" if len(names) == 1 else names[index] if link.is_identity else f"{link} {names[index]}"


def _build_coefficient_table(fit: Fit, alpha: float, predictor: int, heading: str) -> SummaryTable:
    has_df = fit.posterior.df < np.inf or fit.encoding.random_effects
    errors, letter = fit.posterior.standard_errors, "t" if has_df else "z"
    columns = zip(
        fit.design.parametric_names,
        fit.posterior.params,
        errors,
        coefficients.compute_ratios(fit),
        coefficients.compute_pvalues(fit),
        coefficients.compute_confidence_limits(fit, alpha),
    )
    rows = []
    for name, value, se, ratio, p, limits in compress(
        columns, fit.design.column_predictors == predictor
    ):
        # Enough digits for the estimate and its limits to differ.
        digits = min(max(4, int(np.log10(abs(ratio) + 1)) + 3), 8)
        estimate, *bounds = (_format_number(each, digits) for each in (value, *limits))
        rows.append(
            [
                name,
                estimate,
                _format_number(se, 3),
                _format_number(ratio, 3),
                _format_pvalue(p),
                *bounds,
            ]
        )
        if name in fit.aliased:
            rows[-1][1:] = ["aliased"] + [""] * 5
    ends = f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
    return SummaryTable(
        rows, "lrrrrrr", [heading, "coef", "std err", letter, f"P>|{letter}|", *ends]
    )


def _build_term_table(tests: Sequence[TermTest], heading: str) -> SummaryTable:
    rows = [
        [t.component.label, f"{t.edf:.2f}", _format_number(t.statistic), _format_pvalue(t.pvalue)]
        for t in tests
        if not (t.component.term.is_parametric and t.component.size == 1)
    ]
    return SummaryTable(rows, "lrrr", [heading, "edf", "statistic", "p-value"])


def _build_variance_table(fit: Fit, alpha: float) -> SummaryTable:
    rows, levels = [], fit.encoding.levels
    if fit.encoding.random_effects:
        with limit_blas_threads(fit.design.dense_size):
            table = build_variance_table(fit.posterior, alpha)
        for group, term, statistic, *values in table.itertuples(index=False):
            name = f"{'std dev' if statistic == 'sd' else 'corr'}({term})".removesuffix("()")
            count = str(len(levels[group])) if term else ""
            rows.append([group, count, name, *(_format_number(value, 3) for value in values)])
    header = ["random effects", "levels", "", "estimate", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return SummaryTable(rows, "lrlrrr", header)


def _iter_sandwich_notes(fit: Fit) -> Iterator[str]:
    if (sandwich := fit.test_posterior.sandwich) is None:
        return
    if untestable := coefficients.list_untestable_names(fit):
        unit = "row" if sandwich.group_count is None else "cluster"
        yield (
            f"No test for {format_names(untestable)}: the sandwich has no information there. The "
            f"fit reproduces a {unit} that determines the estimate, so its residuals do not show "
            f"the variance, or there are too few {unit}s. The standard errors there are invalid."
        )
    pairs = zip(fit.design.parametric_names, coefficients.get_parametric_dfs(fit))
    if sparse := [f"{name} (df={df:.1f})" for name, df in pairs if df < _MIN_UNNOTED_DF]:
        yield (
            f"Few rows or clusters carry the information on {format_names(sparse)}. The p-values "
            "and intervals allow for that and for their leverage; std err and t do not."
        )
    if fit.test_sandwich is not None and sandwich.reference is not None:
        yield (
            "The p-values and the coefficients' intervals use a sandwich, because overdispersion "
            "is seldom constant; std err and t use the one dispersion."
        )


def _iter_level_notes(fit: Fit, tests: Sequence[TermTest]) -> Iterator[str]:
    for test in tests:
        if test.component.term.is_eliminated and np.isnan(test.pvalue):
            yield (
                f"No test for {test.component.label}: the sandwich covers the other terms, and not "
                "the levels of so large a factor."
            )
    if fit.encoding.random_effects and fit.test_posterior.sandwich is None:
        pairs = zip(fit.design.parametric_names, coefficients.get_parametric_dfs(fit))
        if few := [f"{name} (df={df:.1f})" for name, df in pairs if df < _MIN_UNNOTED_GROUP_DF]:
            yield (
                f"Few groups carry the information on {format_names(few)}. The p-values and "
                "intervals allow for that, after Kenward and Roger; std err and t do not."
            )


def _iter_notes(
    fit: Fit, tests: Sequence[TermTest], statistics: FitStatistics, row_names: Sequence[str]
) -> Iterator[str]:
    yield from fit.warning_messages
    yield from fit.family.describe_fit(fit.data_summary, fit.scale if fit.scale_estimated else None)
    yield from iter_serial_notes(fit)
    yield from iter_check_notes(fit, statistics.checks, row_names)
    if binding := list_binding_shapes(fit):
        yield (
            f"The shape constraint binds for {format_names(binding)}: the data go against it, so "
            "the fit is flat or straight there. Check shape=, or compare with a fit without it."
        )
    smooths = [test for test in tests if test.component.term.bases]
    if confounded := [t.component.label for t in smooths if t.concurvity > MAX_CONCURVITY]:
        yield (
            f"Concurvity: other terms can mimic over {MAX_CONCURVITY:.0%} of "
            f"{format_names(confounded)}. Predictions hold, but the data say little about which "
            "term has the effect."
        )
    pvalues = {test.component.label: test.pvalue for test in smooths}
    pvalues["the whole model"] = statistics.minimax.pvalue
    if untested := [label for label, pvalue in pvalues.items() if np.isnan(pvalue)]:
        yield (
            f"No test for {format_names(untested)}: fewer than {MIN_UNIT_COUNT} independent "
            "clusters, blocks of maxlags + 1 rows, or rows inform it, which is too few to estimate "
            "its variance."
        )
    yield from _iter_sandwich_notes(fit)
    yield from _iter_level_notes(fit, tests)
    if fit.candidate_counts:
        yield (
            f"A search among {max(fit.candidate_counts.values()):,} candidates picked "
            f"{format_names(list(fit.candidate_counts))}. Their p-values allow for it; the "
            "intervals do not."
        )


def build_summary(
    fit: Fit,
    tests: Sequence[TermTest],
    statistics: FitStatistics,
    dropped_count: int,
    row_names: Sequence[str],
    alpha: float,
) -> SummaryDocument:
    """Return the summary of a fit. `row_names` describe the listed influential rows."""
    tables = [_build_overview(fit, statistics, dropped_count)]
    for index in range(len(fit.design.predictors)):
        heading = _describe_predictor(fit, index)
        own_tests = [test for test in tests if test.component.term.predictor == index]
        tables += [
            _build_coefficient_table(fit, alpha, index, heading),
            _build_term_table(own_tests, heading),
        ]
    tables.append(_build_variance_table(fit, alpha))
    notes = [f"Note: {note}" for note in _iter_notes(fit, tests, statistics, row_names)]
    shown = [table for table in tables if table.rows]
    return SummaryDocument("Generalised Additive Model Results", fit.encoding.formula, shown, notes)


def build_margins_summary(fit: Fit, frame: pd.DataFrame, at: Any, alpha: float) -> SummaryDocument:
    """Return the summary of `MarginalEffects.summary_frame`."""
    rows = []
    for label, value, error, ratio, pvalue, *limits in frame.itertuples():
        name = label if isinstance(label, str) else f"{label[0]} on {label[1]}"
        numbers = _format_number(value), _format_number(error, 3), _format_number(ratio, 3)
        rows.append([name, *numbers, _format_pvalue(pvalue), *map(_format_number, limits)])
    header = ["", "dy/dx", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    position = at if isinstance(at, str) else ", ".join(f"{k}={v}" for k, v in at.items())
    notes = [f"At: {position}. Covariance type: {_describe_covariance(fit)}."]
    notes += ["A level is compared with the first."] * any("[T." in row[0] for row in rows)
    table = SummaryTable(rows, "lrrrrrr", header)
    return SummaryDocument("Marginal Effects", fit.encoding.formula, [table], notes)
