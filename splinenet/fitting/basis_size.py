"""Fit a model, and then choose the size and the penalty of each default basis."""

from collections.abc import Mapping
from dataclasses import replace

from splinenet.arrays import Floats
from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.design.limits import require_enough_rows, require_magnitudes
from splinenet.design.sizes import make_default_size_rule
from splinenet.families import Family
from splinenet.fitting.aliasing import orthogonalize_design
from splinenet.fitting.fit import Fit
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.priors import choose_priors, has_estimated_prior
from splinenet.fitting.rare_events import limit_deviations
from splinenet.fitting.resizing import Bases, choose_sizes, is_resizable, make_default_bases
from splinenet.fitting.solver import fit_design
from splinenet.formula import ModelSpec
from splinenet.posterior.evidence import MIN_CURVED_EDF
from splinenet.posterior.profile import Profile
from splinenet.terms import Term
from splinenet.terms.build import SizeRule, build_terms, choose_bases
from splinenet.threads import limit_blas_threads

_MIN_DISCOUNTED_ROWS = 2_000
_MAX_RESIZINGS = 3  # one smooth's misfit can hide another's until it is resized


def _discount_rows(row_count: int, family: Family) -> int:
    """Return the number of rows that sizes the first bases.

    A distributional fit solves its equations many times, so it starts on bases of down to half the
    size, and leaves the rest to resizing.
    """
    if not family.is_distributional:
        return row_count
    return min(row_count, max(_MIN_DISCOUNTED_ROWS, row_count // 32))


def _is_separated_or_unconverged(fit: Fit) -> bool:
    return fit.separated or not fit.converged


def _make_profiles(fit: Fit) -> dict[str, Profile]:
    """Return by label the profile of the penalized coordinates of each smooth that may change."""
    posterior, profiles = fit.posterior, {}
    for term, spec in zip(fit.design.smooths, fit.encoding.smooths):
        for component in term.components:
            indices = posterior.get_indices(component)
            is_open = has_estimated_prior(spec) or is_resizable(term, posterior.edf[indices].sum())
            indices = indices[posterior.penalty[indices] > 0]
            if is_open and posterior.edf[indices].sum() > MIN_CURVED_EDF:
                profiles[component.label] = Profile.from_indices(posterior, indices)
    return profiles


def fit_model(
    encoding: ModelSpec,
    source: Source,
    family: Family,
    method: str,
    scale: float | None,
    rule: SizeRule | None,
) -> Fit:
    """Fit the model. Bases are sized by `rule`, or with None by the data and the signal."""
    require_magnitudes(encoding, source.data_summary)
    row_count, sketches = (
        source.data_summary.size,
        compute_quantile_sketches(source, encoding.smooths),
    )
    if rule is None:
        copies = [len(encoding.levels.get(spec.by or "", [None])) for spec in encoding.smooths]
        initial = make_default_size_rule(
            _discount_rows(row_count, family), encoding.smooths, copies
        )
        bases = [make_default_bases(encoding, each, sketches, initial) for each in encoding.smooths]
    else:
        bases = choose_bases(encoding, sketches, rule)
    design = Design(build_terms(encoding, bases))
    require_enough_rows(design, row_count)
    design = orthogonalize_design(design, source)
    family, cache = family.adapt_to_data(source, scale), MomentCache(source)
    fit = fit_design(encoding, design, source, family, method, scale, cache)
    if rule is not None:
        return fit

    def fit_bases(fit: Fit, changes: Mapping[Term, Bases], **start: Floats) -> Fit:
        bases = [changes.get(term, term.bases) for term in fit.design.smooths]
        changed = replace(design, terms=build_terms(encoding, bases))
        return fit_design(encoding, changed, source, family, method, scale, cache, None, **start)

    def try_bases(fit: Fit, changes: Mapping[Term, Bases], **start: Floats) -> Fit:
        """Return the fit on the changed bases, or `fit` itself if that one fails."""
        refit = fit_bases(fit, changes, **start) if changes else fit
        return fit if _is_separated_or_unconverged(refit) else refit

    if limited := limit_deviations(fit):
        return fit_bases(fit, limited)
    if _is_separated_or_unconverged(fit):
        return fit
    family = fit.family  # its estimated parameters start the refits
    for count in range(_MAX_RESIZINGS + 1):
        with limit_blas_threads(fit.design.dense_size):
            profiles = _make_profiles(fit)
            sizes = choose_sizes(fit, source, sketches, profiles) if count < _MAX_RESIZINGS else {}
        if (resized := try_bases(fit, sizes)) is fit:
            break
        fit = resized
    with limit_blas_threads():
        changes, smoothing = choose_priors(fit, source, profiles)
        coef = fit.posterior.design_coef
    return try_bases(fit, changes, coef=coef, smoothing=smoothing)
