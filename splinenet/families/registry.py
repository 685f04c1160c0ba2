"""Resolve the `family` argument: a name, a statsmodels family, or a `Family`."""

from collections.abc import Collection
from typing import Any

import numpy as np

from splinenet.errors import FormulaError, OptionError
from splinenet.families.base import Family
from splinenet.families.categorical import Multinomial, Ordinal
from splinenet.families.continuous import Gamma, Gaussian, InverseGaussian, Tweedie
from splinenet.families.count_models import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from splinenet.families.counts import (
    Binomial,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
)
from splinenet.families.links import Link
from splinenet.families.location_scale import SinhArcsinh, StudentT
from splinenet.families.positive import Beta, CompoundPoisson
from splinenet.families.quantile import Quantile

_GLM_FAMILIES = Gaussian, Binomial, Poisson, Gamma, NegativeBinomial, InverseGaussian
FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *_GLM_FAMILIES,
        *(QuasiPoisson, QuasiBinomial, CompoundPoisson, Beta, StudentT, SinhArcsinh),
        *(ZeroInflatedPoisson, ZeroInflatedNegativeBinomial, Ordinal, Multinomial, Quantile),
    )
}
_PROBE_MEANS = np.array([0.2, 0.45, 0.7])


def resolve_family(family: Any) -> Family:
    """Return the family that the argument stands for."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        return _convert_statsmodels(family)
    names = {name.replace("_", ""): name for name in FAMILIES} | {"nb": "negative_binomial"}
    if (name := names.get("".join(filter(str.isalpha, family.lower())))) is None:
        listed = ", ".join(map(repr, FAMILIES))
        raise OptionError(
            f"family must be one of {listed}, or a statsmodels family, got {family!r}."
        )
    return FAMILIES[name](Link(FAMILIES[name].default_link))


def add_formulas(family: Family, names: Collection[str]) -> Family:
    """Return the family with a linear predictor for each parameter in `names`."""
    for name in names:
        if name not in family.formula_names:
            choices = ", ".join(map(repr, family.formula_names))
            remedy = f"the parameters that can are {choices}" if choices else "give one formula"
            raise FormulaError(
                f"{name!r} is not a parameter of this {family} family that can have a formula; "
                f"{remedy}."
            )
    if names and family.link.name != family.default_link:
        raise OptionError(
            f"A {family} fit with several formulas needs the {family.default_link} link, got "
            f"{family.link.name}; give the family by name."
        )
    return family.add_formulas(names) if names else family


def suggest_family(low: float, high: float) -> str:
    """Return the families for a numeric response with this range, as text for a message."""
    if low < 0:
        return 'family="gaussian" or "student_t" takes any number'
    if high <= 1:
        return 'family="quasibinomial" takes any proportion'
    if low == 0:
        return 'family="tweedie" takes zeros and any positive number'
    return 'family="gamma" takes any positive number'


def _convert_statsmodels(original: Any) -> Family:
    classes = {family.statsmodels_name: family for family in (*_GLM_FAMILIES, Tweedie)}
    if (family_class := classes.get(class_name := type(original).__name__)) is None:
        raise OptionError(
            "family must be a name or an instance of a statsmodels family, such as "
            f"sm.families.Poisson(), got {original!r}."
        )
    link_name = type(original.link).__name__
    power = float(original.link.power) if link_name == "Power" else None
    # The power 0 stands for the log link, as in R and in the Box-Cox transformation.
    link = Link("Log") if power == 0 else Link(link_name, power)
    names = [name for name in ("alpha", "var_power", "eql") if hasattr(original, name)]
    family = family_class(link, **{name: getattr(original, name) for name in names})
    # An attribute that was replaced, or a link's dbn=, shows in the values.
    if not np.allclose(original.variance(_PROBE_MEANS), family.compute_variance(_PROBE_MEANS)):
        raise OptionError(
            f"The variance attribute of this {class_name} family differs from the standard one, "
            "which is not supported; choose the family that has that variance function."
        )
    if power != 0 and not np.allclose(
        original.link(_PROBE_MEANS), link.compute_linear(_PROBE_MEANS)
    ):
        raise OptionError(
            f"This {link_name} link differs from the standard one, as with dbn=, which is not "
            "supported; use the link without arguments."
        )
    return family.replace_parameters(None)
