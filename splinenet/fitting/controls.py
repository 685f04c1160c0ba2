"""The options that control a term's penalty: their checks, and the refit for ``select=True``."""

from dataclasses import replace

from splinenet.data.source import Source
from splinenet.errors import DataError, OptionError
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.formula import ModelSpec

_EDF_TOLERANCE = 0.02


def require_penalty(encoding: ModelSpec, method: str, select: bool) -> None:
    """Refuse the options that need a penalty, if `method` has none."""
    options = ["select=True"] * select
    for spec in encoding.smooths:
        options += [f"adaptive=True in {spec.label}"] * bool(spec.adaptive)
        options += [f"edf= in {spec.label}"] * bool(spec.edf)
    if options and method == "ls":
        raise OptionError(f'{options[0]} needs a penalty; method="ls" has none.')


def require_target_edfs(fit: Fit) -> None:
    """Raise a `DataError` if no smoothing parameter gives a term the edf that it asks for."""
    for component in fit.design.components:
        if (target := component.term.target_edf) is None:
            continue
        if abs((edf := fit.posterior.get_edf(component)) - target) > _EDF_TOLERANCE:
            cause = (
                "at most {:.2f}, which its k and the distinct values allow; raise k or lower edf"
                if edf < target
                else "at least {:.2f}, for the part that has no penalty; raise edf, or write m=1"
            )
            raise DataError(
                f"{component.label} has edf={target:g}, but can have {cause.format(edf)}."
            )


def refit_shrinking(fit: Fit, source: Source, scale: float | None) -> Fit:
    """Fit the same bases again, with a penalty on the null space of each estimated smooth."""
    terms = tuple(
        replace(term, shrinks=True)
        if term.bases and term.is_penalized and not term.target_edf
        else term
        for term in fit.design.terms
    )
    design, coef = replace(fit.design, terms=terms), fit.posterior.design_coef
    start = None if fit.separated or not fit.converged else coef
    return fit_design(fit.encoding, design, source, fit.family, fit.method, scale, coef=start)
