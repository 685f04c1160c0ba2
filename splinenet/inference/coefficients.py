"""Tests and intervals for coefficients and for linear combinations of them."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.errors import OptionError
from splinenet.fitting.fit import Fit
from splinenet.inference.parametric_tests import (
    JointReference,
    compute_trace_ratio,
    get_term_reference,
)
from splinenet.inference.small_sample import (
    build_parametric_contrasts,
    compute_contrast_corrections,
    list_joint_components,
)
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.reference import (
    adjust_for_search,
    compute_critical_value,
    compute_f_pvalue,
    compute_t_pvalues,
    compute_t_ratios,
)

_ALIAS = "_coefficient"
# The inverse of a sandwich magnifies its smallest variances. With levels of a few rows, Wald's test
# rejects over 5% of true hypotheses at the 0.1% level.
_MIN_INVERTED_DF = 30
_MAX_INVERTED_SHRINKAGE = 0.1
_NEGLIGIBLE_SHARE = 0.01


def compute_ratios(fit: Fit) -> Floats:
    return compute_t_ratios(fit.posterior.params, fit.posterior.standard_errors)


class _Reference(NamedTuple):
    """For each contrast, the standard error and the degrees of freedom of its test and interval.

    The error is NaN where the sandwich has no information.
    """

    errors: Floats
    dfs: Floats


def _get_posterior(fit: Fit) -> Posterior:
    """Return the posterior of the tests. A file may hold a `test_sandwich` with no reference."""
    return (
        fit.test_posterior if fit.test_sandwich and fit.test_sandwich.reference else fit.posterior
    )


def _list_corrections(fit: Fit) -> tuple[Floats, Floats]:
    """Return the variance factor and the degrees of freedom of each of `params`."""
    posterior, count = _get_posterior(fit), fit.design.parametric_count
    factors, dfs = np.ones(fit.design.size), np.full(fit.design.size, float(posterior.df))
    if posterior.sandwich is not None and (table := posterior.sandwich.reference) is not None:
        factors[:count], dfs[:count] = table.variance_factors[:count], table.dfs[:count]
    elif posterior.variance_model.priors:
        factors[:count], dfs[:count] = posterior.adjust_each(build_parametric_contrasts(posterior))
    return factors, dfs


def _compute_coefficient_reference(fit: Fit) -> _Reference:
    factors, dfs = _list_corrections(fit)
    errors = _get_posterior(fit).standard_errors * np.sqrt(factors)
    if (sandwich := _get_posterior(fit).sandwich) is not None and sandwich.reference is not None:
        # The sandwich may be rounding error there, which no factor corrects.
        indices = np.flatnonzero(sandwich.reference.shrinkages[: fit.design.parametric_count] == 1)
        if len(indices):
            errors[indices] = replace(fit.posterior, sandwich=None).standard_errors[indices]
    return _Reference(np.where(factors > 0, errors, np.nan), dfs)


def _compute_contrast_reference(fit: Fit, matrix: Floats, variances: Floats) -> _Reference:
    """Return the reference of each row of `matrix`, whose variances under the sandwich are given.

    Without `ContrastMoments`, the coefficients' corrections are averaged by their shares of the
    variance. Averaging df^(-1/2) takes their variance estimates as perfectly correlated.
    """
    variances, posterior = variances.clip(0), _get_posterior(fit)
    if (sandwich := posterior.sandwich) is None or sandwich.reference is None:
        factors, dfs = posterior.adjust_each(posterior.restrict_contrasts(matrix))
        return _Reference(np.sqrt(factors * variances), dfs)
    (factors, dfs), count = _list_corrections(fit), fit.design.parametric_count
    errors = _compute_coefficient_reference(fit).errors
    shares = (matrix * np.where(factors > 0, errors, posterior.standard_errors)) ** 2
    totals = np.where(matrix[:, factors == 0].any(axis=1), np.nan, shares.sum(axis=1))
    uncorrected = matrix**2 @ posterior.standard_errors**2
    corrected = totals * np.divide(
        variances, uncorrected, out=np.ones(len(matrix)), where=uncorrected > 0
    )
    shares = np.where(shares.any(axis=1, keepdims=True), shares, 1.0)  # or it is fixed at zero
    shares /= shares.sum(axis=1, keepdims=True)
    dfs = np.where(np.isnan(totals), np.nan, (shares @ dfs**-0.5) ** -2)
    if (is_combination := np.count_nonzero(matrix, axis=1) > 1).any():
        model_variances = replace(posterior, sandwich=None).compute_moments(matrix)[1].diagonal()
        if sandwich.contrast_moments is not None:
            rows = is_combination & ~matrix[:, count:].any(axis=1) & (model_variances > 0)
            row_factors, dfs[rows] = compute_contrast_corrections(sandwich, matrix[rows, :count])
            corrected[rows] = variances[rows] * row_factors
        shrinkages = shares[:, :count] @ (
            sandwich.reference.shrinkages[:count] * (factors[:count] > 0)
        )
        corrected += is_combination * shrinkages * np.maximum(model_variances - corrected, 0)
    return _Reference(np.sqrt(corrected), dfs)


def compute_error_factors(fit: Fit, matrix: Floats) -> tuple[Floats, Floats]:
    """Return what `t_test` multiplies each row's standard error by, and its degrees of freedom.

    A coefficient without a test is left out where it has a negligible share of the variance, as a
    level with one row has in an average over all rows.
    """
    shares = (matrix * fit.posterior.standard_errors) ** 2
    is_negligible = shares < _NEGLIGIBLE_SHARE * shares.sum(axis=1, keepdims=True)
    matrix = np.where(is_negligible & (_list_corrections(fit)[0] == 0), 0.0, matrix)
    own, tested = (
        each.compute_moments(matrix)[1].diagonal() for each in (fit.posterior, _get_posterior(fit))
    )
    errors, dfs = _compute_contrast_reference(fit, matrix, tested)
    return np.divide(errors, np.sqrt(own.clip(0)), out=np.ones(len(own)), where=own > 0), dfs


def _compute_reference_pvalues(effects: Floats, reference: _Reference) -> Floats:
    pvalues = compute_t_pvalues(compute_t_ratios(effects, reference.errors), reference.dfs)
    return np.where(np.isnan(reference.errors), np.nan, pvalues)


def compute_pvalues(fit: Fit) -> Floats:
    """Return the two-sided p-value of each of `params`."""
    pvalues = _compute_reference_pvalues(fit.posterior.params, _compute_coefficient_reference(fit))
    for component in fit.design.components if fit.candidate_counts else ():
        searches, columns = fit.count_searches([component]), component.columns
        pvalues[columns] = [adjust_for_search(p, searches) for p in pvalues[columns]]
    return pvalues


def compute_confidence_limits(fit: Fit, alpha: float) -> Floats:
    """Return a lower and an upper limit for each of `params`."""
    errors, dfs = _compute_coefficient_reference(fit)
    distinct, indices = np.unique(dfs, return_inverse=True)
    margins = np.array([compute_critical_value(df, alpha) for df in distinct])[indices] * errors
    return fit.posterior.params[:, None] + margins[:, None] * [-1, 1]


def list_untestable_names(fit: Fit) -> list[str]:
    """Return the terms, then the coefficients, about which the sandwich has no information."""
    posterior = _get_posterior(fit)
    joint = list_joint_components(posterior) if posterior.sandwich else []
    labels = [c.label for c in joint if np.isnan(get_term_reference(posterior, c).variance_factor)]
    return labels + [
        n for n, factor in zip(fit.design.parametric_names, _list_corrections(fit)[0]) if not factor
    ]


def get_parametric_dfs(fit: Fit) -> Floats:
    """Return the degrees of freedom of each parametric coefficient, or NaN if it has no test."""
    factors, dfs = _list_corrections(fit)
    return np.where(factors > 0, dfs, np.nan)[: fit.design.parametric_count]


def _parse_equations(texts: list[str], names: list[str]) -> tuple[Floats, Floats]:
    """Read equations in the coefficients' names, which need no quoting."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    text, aliases = ", ".join(texts), dict[str, str]()
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))

    def replace_token(match: re.Match[str]) -> str:
        if match[1] is None:  # formulaic does not read exponents
            return np.format_float_positional(float(match[0]), trim="0")
        return aliases.setdefault(match[1], f"{_ALIAS}{len(aliases)}")

    number = r"[\d.]*\d[\d.]*[eE][-+]?\d+"
    try:
        aliased = re.sub(rf"(?<![\w.])(?:({pattern})|{number})(?![\w.])", replace_token, text)
        aliased = re.sub(r"([*/])\s*([-+]\s*[\w.]+)", r"\1(\2)", aliased)  # as in x * -3
        differences = []
        for equation in aliased.split(","):
            sides = equation.strip().split("=") if "=" in equation else [equation, "0"]
            if sides[0].count("(") > sides[0].count(")"):  # the equation is in parentheses
                sides[0], sides[-1] = sides[0].removeprefix("("), sides[-1].removesuffix(")")
            if not all(map(str.strip, sides)):
                raise ValueError(equation)
            differences += [f"({left}) - ({right})" for left, right in pairwise(sides)]
        parsed = LinearConstraints.from_spec(differences, list(aliases.values()))
        if not np.isfinite(parsed.constraint_values).all():
            raise ValueError(text)
    except (FormulaicError, ValueError, LookupError, RuntimeError, ZeroDivisionError) as error:
        raise OptionError(
            f"{text!r} is not a list of linear equations in the names of params; write one such "
            f"as '{names[min(1, len(names) - 1)]} = 0'."
        ) from error
    matrix = np.zeros((parsed.n_constraints, len(names)))
    matrix[:, [names.index(name) for name in aliases]] = parsed.constraint_matrix
    return matrix, parsed.constraint_values


def _read_hypothesis(fit: Fit, given: Any) -> tuple[Floats, Floats]:
    """Return R and q of the hypothesis R params = q."""
    names = fit.design.names
    listed = [given] if isinstance(given, str) else given
    if isinstance(listed, list | tuple) and listed and all(isinstance(x, str) for x in listed):
        return _parse_equations(list(listed), names)
    paired = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
    matrix, values = given if paired else (given, 0.0)
    try:
        matrix = np.atleast_2d(np.asarray(matrix, float))
        values = np.broadcast_to(np.ravel(np.asarray(values, float)), len(matrix))
        if (
            matrix.size
            and matrix.shape[1:] == (len(names),)
            and np.isfinite(matrix.T + values).all()
        ):
            return matrix, values
    except TypeError, ValueError:
        pass
    raise OptionError(
        f"The hypothesis must be text, a finite matrix R with one column for each of the "
        f"{len(names)} params, or a pair (R, q) with one value in q for each row of R."
    )


def _count_searches(fit: Fit, matrix: Floats) -> float:
    return fit.count_searches(c for c in fit.design.components if matrix[..., c.columns].any())


def run_t_test(fit: Fit, hypothesis: Any) -> Any:
    """Test each row of a hypothesis on its own."""
    from statsmodels.stats.contrast import ContrastResults

    matrix, values = _read_hypothesis(fit, hypothesis)
    effects, covariance = fit.posterior.compute_moments(matrix)
    errors = np.sqrt(covariance.diagonal().clip(0))
    ratios, df = compute_t_ratios(effects - values, errors), _get_posterior(fit).df
    variances = _get_posterior(fit).compute_moments(matrix)[1].diagonal()
    reference = _compute_contrast_reference(fit, matrix, variances)
    is_adjusted = _get_posterior(fit).sandwich is not None or fit.posterior.variance_model.priors
    if np.isfinite(df) or fit.posterior.variance_model.priors:
        result = ContrastResults(effect=effects, t=ratios, sd=errors, df_denom=df)
    else:
        result = ContrastResults(effect=effects, statistic=ratios, sd=errors, distribution="norm")
    if is_adjusted:
        # The distribution's location and scale: `conf_int` multiplies its quantile by `sd`.
        scales = np.divide(reference.errors, errors, out=reference.errors + 1, where=errors > 0)
        result.df_denom, result.dist_args = reference.dfs.squeeze()[()], (reference.dfs, 0, scales)
    pairs = zip(_compute_reference_pvalues(effects - values, reference), matrix)
    result.pvalue = np.squeeze(
        [adjust_for_search(p, _count_searches(fit, row)) for p, row in pairs]
    )
    return result


def _compute_joint_reference(
    fit: Fit, matrix: Floats, variances: Floats, rank: int
) -> JointReference:
    """Return the reference of a whole term, or else the average of those of the rows."""
    tested = [c for c in fit.design.components if matrix[:, c.columns].any()]
    if len(tested) == 1 and tested[0].term.is_parametric and 1 < rank == tested[0].size:
        return get_term_reference(_get_posterior(fit), tested[0])
    errors, dfs = _compute_contrast_reference(fit, matrix, variances)
    if np.isnan(errors).any() or not (free := variances > 0).any():
        return JointReference(np.nan, np.nan, np.nan)
    df = float(1 / np.mean(1 / dfs[free]))
    return JointReference(float(np.mean(errors[free] ** 2 / variances[free])), df, df)


def _is_sandwich_invertible(fit: Fit, matrix: Floats) -> bool:
    """Whether every coefficient in a hypothesis has a precise, nearly unskewed variance."""
    sandwich, count = _get_posterior(fit).sandwich, fit.design.parametric_count
    assert sandwich is not None
    factors, dfs = (values[matrix.any(axis=0)] for values in _list_corrections(fit))
    shrinkages = np.zeros(count) if sandwich.reference is None else sandwich.reference.shrinkages
    is_skewed = shrinkages[:count][matrix[:, :count].any(axis=0)] > _MAX_INVERTED_SHRINKAGE
    return bool(factors.all() and dfs.min() >= _MIN_INVERTED_DF and not is_skewed.any())


def run_f_test(fit: Fit, hypothesis: Any) -> Any:
    """Test all rows of a hypothesis together. The statistic is Wald's.

    Under a sandwich it is referred to Hotelling's distribution. If the sandwich is too noisy to
    invert, the p-value is that of `compute_trace_ratio`.
    """
    from statsmodels.stats.contrast import ContrastResults

    matrix, values = _read_hypothesis(fit, hypothesis)
    model = replace(fit.posterior, sandwich=None) if fit.posterior.sandwich else fit.posterior
    effects, covariance = model.compute_moments(matrix)
    whitening = compute_whitening(covariance)
    if not (rank := whitening.shape[1]):
        raise OptionError("The hypothesis concerns only combinations that the fit fixes at zero.")
    scores = (effects - values) @ whitening
    wald = ratio = float(scores @ scores / rank)
    factor, df = model.adjust_joint(model.restrict_contrasts(matrix))
    ratio, numerator_df = ratio / factor, float(rank)
    if _get_posterior(fit).sandwich is not None:
        covariance = _get_posterior(fit).compute_moments(matrix)[1]
        reference = _compute_joint_reference(fit, matrix, covariance.diagonal(), rank)
        covariance = whitening.T @ covariance @ whitening
        whitened = scores @ compute_whitening(covariance, np.full(rank, covariance.trace()))
        ratio = float(whitened @ whitened / rank) if len(whitened) == rank else np.nan
        wald = ratio if fit.posterior.sandwich else wald
        df = reference.matrix_df - rank + 1
        if df > rank and np.isfinite(ratio) and _is_sandwich_invertible(fit, matrix):
            ratio *= df / (reference.matrix_df * reference.variance_factor)
        else:
            ratio, numerator_df, df = compute_trace_ratio(scores, covariance, reference)
    result = ContrastResults(F=wald, df_num=rank, df_denom=df)
    pvalue = compute_f_pvalue(ratio, numerator_df, df)
    result.pvalue = np.float64(adjust_for_search(pvalue, _count_searches(fit, matrix)))
    return result


def run_wald_test(fit: Fit, hypothesis: Any, use_f: bool | None, scalar: bool) -> Any:
    """Return `run_f_test`, as an F or as a chi-squared statistic."""
    from statsmodels.stats.contrast import ContrastResults

    result = run_f_test(fit, hypothesis)
    pvalue, rank = result.pvalue, result.df_num
    if not (np.isfinite(result.df_denom) if use_f is None else use_f):
        chi2 = rank * result.fvalue
        result = ContrastResults(
            chi2=chi2, df_denom=rank, statistic=chi2, distribution="chi2", dist_args=(rank,)
        )
    result.pvalue = pvalue
    result.statistic = result.statistic if scalar else np.array([[result.statistic]])
    return result


def run_constant_test(fit: Fit) -> tuple[float, float]:
    """Return the F statistic and the p-value for the parametric terms' being a constant."""
    from scipy.linalg import null_space

    design, count = fit.design, fit.design.parametric_count
    intercepts = [term.start for term in design.terms if not term.variables]
    matrix = np.delete(np.eye(count), intercepts, axis=0)
    if not intercepts and design.constant is not None:
        matrix = null_space(np.pad(design.constant, (0, count))[None, :count]).T
    if not (matrix * fit.posterior.standard_errors[:count]).any():
        return np.nan, np.nan
    result = run_f_test(fit, np.pad(matrix, [(0, 0), (0, design.size - count)]))
    return float(result.fvalue), float(result.pvalue)
