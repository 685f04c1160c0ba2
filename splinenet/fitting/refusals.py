"""The options of a fit that its family does not take."""

from numbers import Real
from typing import Any

from splinenet.errors import FormulaError, OptionError
from splinenet.families import Family
from splinenet.formula import ModelSpec


def require_family_options(
    family: Family, encoding: ModelSpec, method: str, cov_type: str, scale: Any, q: Any
) -> None:
    """Refuse, by name, each option that has no meaning or no implementation for `family`."""
    if q is not None and not family.takes_quantile:
        raise OptionError(
            f'q= belongs to family="quantile", got {family}; predict_quantiles() gives the '
            "quantiles of this family."
        )
    if q is not None and not (isinstance(q, Real) and 0 < float(q) < 1):
        raise OptionError(f"q must be one number strictly between 0 and 1, got {q!r}.")
    if not family.is_distributional:
        return
    has_several = len(family.predictor_names) > 1
    subject = f"a {family.name} fit" + " with several linear predictors" * has_several
    if method == "gcv" and family.response_format == "number":
        raise OptionError(f'method="gcv" does not apply to {subject}; use the default, "reml".')
    if scale is not None:
        raise OptionError(f"scale= does not apply to {subject}, which estimates all parameters.")
    if encoding.serial and encoding.serial.order:
        raise FormulaError(
            f'ar() does not apply to {subject}; fit with cov_type="cluster", and the series or '
            "long blocks of rows as groups."
        )
    if has_several and cov_type not in ("nonrobust", "cluster"):
        raise OptionError(
            f'cov_type="{cov_type}" does not apply to {subject}; use cov_type="cluster", with '
            "single rows or long blocks of rows as groups."
        )
    if family.response_format == "classes" and (encoding.offsets or "offset" in encoding.arguments):
        raise OptionError(f"An offset does not apply to {subject}; make it a term.")
