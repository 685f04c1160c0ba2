"""The summary's notes on failed residual checks. Each names its remedy."""

from collections.abc import Iterator, Sequence

from splinenet.diagnostics.checks import ResidualChecks
from splinenet.diagnostics.influence import InfluentialRows
from splinenet.fitting.fit import Fit
from splinenet.formula.serial import MAX_ORDER

_MAX_LISTED_NAMES = 5
_DOMINANT_SHARE = 0.5  # of the deviance; the other checks then only see the distortion of the fit
_TIME_UNITS = {"day": 1.0, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}  # in days


def format_names(names: Sequence[str], total_count: int = 0) -> str:
    """List the first of `names`, and count the others. `total_count` includes names not given."""
    listed = list(dict.fromkeys(names))
    omitted_count = max(len(listed), total_count) - len(listed := listed[:_MAX_LISTED_NAMES])
    return ", ".join(listed) + (f" and {omitted_count} more" if omitted_count else "")


def _describe_influence(rows: InfluentialRows, row_names: Sequence[str]) -> str:
    subject = "Influential outliers" if rows.row_count > 1 else "Influential outlier"
    return (
        f"{subject} at {format_names(row_names, rows.row_count)}, with {rows.deviance_share:.0%} "
        "of the deviance. Correct or drop a data error, such as a code for a missing value; "
        "otherwise use weights or another family."
    )


def _iter_variance_notes(fit: Fit, checks: ResidualChecks) -> Iterator[str]:
    ratios = {label: each.ratio for label, each in checks.variances.items() if each.has_failed}
    remedy = ", or add a formula for scale" * ("scale" in fit.family.formula_names)
    if ratios and len(fit.design.predictors) > 1:
        yield (
            f"The spread of the quantile residuals varies {max(ratios.values()):.1f}-fold with "
            f"{format_names(list(ratios))}. Add terms to a further formula, or try another family."
        )
    elif ratios and fit.posterior.sandwich is None:
        yield (
            f"The noise level is not constant: it varies {max(ratios.values()):.1f}-fold with "
            f'{format_names(list(ratios))}. Fit with cov_type="HC3" for valid intervals and tests'
            f"{remedy}."
        )
    elif ratios:
        yield (
            f"Intervals for a new observation ignore that the noise varies with "
            f"{format_names(list(ratios))}. For those, use weights or another family."
        )


def _iter_dependence_notes(fit: Fit, checks: ResidualChecks) -> Iterator[str]:
    sandwich = fit.posterior.sandwich
    if sandwich is not None and sandwich.group_count is not None:
        return
    failed = [each for each in checks.dependences if each.check.has_failed]
    groups = [each.within for each in failed if each.within and not each.is_serial]
    if factors := [key for key in groups if key in fit.encoding.levels]:
        yield (
            f"The residuals are correlated within the levels of {format_names(factors)}, which "
            f"have no intercepts. Add {factors[0]} or re({factors[0]}) to the formula, or with "
            'many levels fit with cov_type="cluster".'
        )
    if sandwich is not None and sandwich.maxlags is not None:
        return
    smooth_keys = {key for term in fit.design.smooths for key in term.keys}
    if ties := [key for key in groups if key not in factors]:
        remedy = "a larger k" if ties[0] in smooth_keys else f"s({ties[0]}) or C({ties[0]})"
        yield (
            f"The residuals are correlated among rows with the same {format_names(ties)}. If those "
            'rows belong to one group, add re() of the group, or fit with cov_type="cluster". '
            f"Otherwise try {remedy}."
        )
    serial = [each for each in failed if each.is_serial and each.along not in ties]
    # A covariate that changes slowly between rows shows a weaker copy of their correlation.
    by_row = max((each.check.ratio for each in serial if not each.along), default=1.0)
    serial = [each for each in serial if each.check.ratio >= by_row**0.5]
    along = [each.along for each in serial if each.along and not each.within]
    panels = [each for each in serial if each.within and each.along not in along]
    if (process := fit.autoregression) is not None:
        spec, time = process.spec, process.spec.time
        if any(each.along in (None, time) for each in serial):
            by, order = f", by={spec.by}" if spec.by else "", spec.order + 1
            remedy = f"ar({time}{by}, order={order}), or " * (
                process.is_grid and order <= MAX_ORDER
            )
            yield (
                f"The residuals are still correlated along {time}, beyond what AR({spec.order}) "
                f"errors explain. Model any season with period=. Otherwise try {remedy}"
                'cov_type="HAC".'
            )
        if along := [key for key in along if key != time]:
            yield (
                f"The residuals are correlated along {format_names(along)}. Try "
                + ("a larger k there." if along[0] in smooth_keys else f"s({along[0]}).")
            )
        return
    if panels:
        names = format_names([f"{each.along} within {each.within}" for each in panels])
        first = panels[0]
        yield (
            f"The residuals are correlated along {names}. Add ar({first.along}, "
            f'by={first.within}), fit with cov_type="cluster" and those levels as groups, or give '
            f'each its own curve with s({first.along}, {first.within}, bs="fs").'
        )
    if along:
        remedy = "a larger k" if along[0] in smooth_keys else f"s({along[0]})"
        yield (
            f"The residuals are correlated along {format_names(along)}, so the intervals and "
            f"p-values are too small. Add ar({along[0]}), or sort the rows by {along[0]} and fit "
            f'with cov_type="HAC". If the pattern belongs to the mean, try {remedy}.'
        )
    elif serial and not (panels or groups):
        yield (
            "The residuals of adjacent rows are correlated, so the intervals and p-values are too "
            "small. If the rows are in time order, add ar() of the time or fit with "
            'cov_type="HAC". If they are in groups, add re() of the group or fit with '
            'cov_type="cluster".'
        )


def iter_serial_notes(fit: Fit) -> Iterator[str]:
    """Describe any autoregressive errors."""
    if (process := fit.autoregression) is None:
        return
    spec, encoding = process.spec, fit.encoding
    variables = encoding.variables + encoding.serial_variables
    kind = next(each.kind for each in variables if each.key == spec.time_key and not each.as_labels)
    step = f"{process.step:.3g}"
    if kind is not None and kind.name in ("date", "duration"):
        unit = next((u for u, days in _TIME_UNITS.items() if process.step > 0.99 * days), "second")
        step = f"{process.step / _TIME_UNITS[unit]:.3g}"
        step += f" {unit}" + "s" * (step != "1")
    model = f"AR({spec.order}) along {spec.time}" + (f" within {spec.by}" if spec.by else "")
    if not process.is_grid:
        model += f", which is irregular: the coefficient is the correlation over a gap of {step}"
    else:
        model += f", in steps of {step}"
    if spec.is_automatic:
        yield (
            f"The errors are autocorrelated, so they are modelled as {model}. The smoothing, "
            f"intervals and tests allow for that; ar({spec.time}, order=0) declares the rows "
            "independent."
        )
    else:
        yield f"The errors are {model}."


def iter_check_notes(fit: Fit, checks: ResidualChecks, row_names: Sequence[str]) -> Iterator[str]:
    """Yield a note for each kind of failure. `row_names` describe the listed influential rows."""
    if checks.influential_rows is not None:
        yield _describe_influence(checks.influential_rows, row_names)
        if checks.influential_rows.deviance_share > _DOMINANT_SHARE:
            return
    if small := [component.label for component in checks.list_underfitted(fit)]:
        yield (
            f"The basis may be too small for {format_names(small)}: the residuals still follow a "
            "pattern there. Try a larger k, unless neighbouring errors are correlated."
        )
    yield from _iter_variance_notes(fit, checks)
    yield from _iter_dependence_notes(fit, checks)
