"""A table of several fits, side by side."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from splinenet.errors import OptionError, require_flags
from splinenet.results import Results

_STAR_LEVELS = np.array([0.1, 0.05, 0.01])
_MAX_LISTED_LEVELS = 12

type _Cells = dict[tuple[int, str], list[str]]  # the lines of each row, by its section and label


def _collect_cells(result: Results, float_format: str, stars: bool) -> _Cells:
    def mark_value(text: str, pvalue: float) -> str:
        return text + "*" * int(stars * (pvalue < _STAR_LEVELS).sum())

    fit, cells = result._fit, dict[tuple[int, str], list[str]]()
    coefficients = result.params, result.bse, result.pvalues
    factors = [t for t in fit.design.terms if t.indicator_key and len(t.names) > _MAX_LISTED_LEVELS]
    omitted = {name for term in factors if term.is_parametric for name in term.names}
    for name, value, error, pvalue in zip(fit.design.parametric_names, *coefficients):
        if name in omitted:
            continue
        lines = [mark_value(float_format % value, pvalue), f"({float_format % error})"]
        cells[0, name] = ["aliased", ""] if name in fit.aliased else lines
    for test in result._tests:
        if (term := test.component.term).bases:
            cells[1, test.component.label] = [mark_value(f"edf {test.edf:.1f}", test.pvalue)]
        elif term in factors or not term.is_parametric:
            count = prod(len(fit.encoding.levels.get(each.key, [0])) for each in term.variables)
            cells[1, term.label] = [f"{count:,} levels"]
    for lag, value in enumerate(result.ar_params, 1):
        cells[1, f"AR coefficient {lag}"] = [float_format % value]
    cells[2, "Family"], cells[2, "Covariance Type"] = [str(fit.family)], [result.cov_type]
    cells[2, "No. Observations"] = [str(result.nobs)]
    cells[3, "R-squared Adj."] = [f"{result.rsquared_adj:.3f}"]
    cells[3, "AIC"] = [f"{result.aic:.1f}" if np.isfinite(result.aic) else ""]
    return cells


def summary_col(
    results: Sequence[Results] | Results,
    float_format: str = "%.4f",
    model_names: Sequence[str] = (),
    stars: bool = False,
    info_dict: Mapping[str, Callable[[Results], Any]] | None = None,
) -> Any:
    """Return a statsmodels `Summary` with a column for each fit.

    It has the parametric coefficients, and one row for each smooth, random term or factor of many
    levels. The arguments are those of statsmodels' `summary_col`, which lists every coefficient.

    Examples
    --------
    >>> import numpy as np, splinenet as sn
    >>> rng = np.random.default_rng(0)
    >>> x, z = rng.uniform(0, 6, (2, 200))
    >>> data = {"x": x, "z": z, "y": np.sin(x) + z + rng.normal(0, 0.3, 200)}
    >>> fits = [sn.gam(formula, data).fit() for formula in ["y ~ z + x", "y ~ z + s(x)"]]
    >>> [row[0] for row in sn.summary_col(fits).tables[0].data if row[0]][:4]
    ['Intercept', 'z', 'x', 's(x)']
    """
    from splinenet.reporting.document import SummaryDocument, SummaryTable  # imports statsmodels

    require_flags(stars=stars)
    fits = [results] if isinstance(results, Results) else list(results)
    if not (fits and all(isinstance(each, Results) for each in fits)):
        raise OptionError("summary_col takes a list of splinenet fits.")
    names = [str(name) for name in model_names]
    names = names or [f"({k}) {each.model.endog_names}" for k, each in enumerate(fits, 1)]
    if len(names) != len(fits):
        raise OptionError(f"model_names has {len(names)} names for {len(fits)} fits.")
    columns = [
        _collect_cells(each, float_format, stars)
        | {(4, str(label)): [str(f(each))] for label, f in (info_dict or {}).items()}
        for each in fits
    ]
    rows = list[list[str]]()
    for key in sorted({key: None for each in columns for key in each}, key=lambda key: key[0]):
        blank = [""] * (1 if key[0] else 2)
        rows += map(list, zip([key[1], ""], *(each.get(key, blank) for each in columns)))
    table = SummaryTable(rows, "l" + "r" * len(fits), ["", *names])
    notes = ["Standard errors in parentheses.", *["* p<0.1, ** p<0.05, *** p<0.01"] * stars]
    return SummaryDocument("Generalised Additive Models", "", [table], notes)
