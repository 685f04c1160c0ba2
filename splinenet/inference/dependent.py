"""Fit a model and its covariance, allowing for whatever dependence its rows have."""

from collections.abc import Sequence
from dataclasses import replace

from splinenet.data.series import read_series, require_usable_times, sort_series
from splinenet.data.source import Source, TableSource
from splinenet.families import Family
from splinenet.fitting.basis_size import fit_model
from splinenet.fitting.controls import refit_shrinking
from splinenet.fitting.fit import Fit
from splinenet.fitting.grouping import count_eliminated
from splinenet.fitting.serial import SerialFitter
from splinenet.fitting.solver import DependentSource
from splinenet.formula import ModelSpec
from splinenet.inference.design_effects import RobustFitter
from splinenet.inference.serial import apply_serial_cov_type
from splinenet.inference.serial_detection import AutomaticFitter
from splinenet.inference.time_index import list_time_keys
from splinenet.terms.build import SizeRule

_MAX_DENSE_LEVELS = 2_000


def _list_automatic_keys(encoding: ModelSpec, source: Source) -> list[str]:
    """Return the time indices. Whitening joins levels, so no factor can then be eliminated."""
    return (
        list_time_keys(encoding, source) if count_eliminated(encoding) <= _MAX_DENSE_LEVELS else []
    )


def fit_dependent_model(
    encoding: ModelSpec,
    source: TableSource,
    family: Family,
    method: str,
    scale: float | None,
    rule: SizeRule | None,
    grouped: Sequence[TableSource],
    cov_type: str,
    maxlags: int | None,
    select: bool,
) -> Fit:
    """Return `fit_model` with `apply_cov_type`, whose sources are `grouped` if there are groups."""
    if len(family.predictor_names) > 1:
        encoding = replace(encoding, eliminated=())
    rows: Source = source
    serial = automatic = None
    if (spec := encoding.serial) and spec.order:
        lagged, scan = sort_series(encoding, spec, source)
        require_usable_times(encoding, spec, scan)
        serial = SerialFitter(encoding, read_series(spec, lagged, scan), method, scale)
        rows = DependentSource.from_source(rows, serial.fit_design)
    elif (
        spec is None
        and method != "ls"
        and not family.is_distributional
        and (keys := _list_automatic_keys(encoding, source))
    ):
        encoding = replace(encoding, eliminated=())
        automatic = AutomaticFitter(source, keys, scale)
        rows = DependentSource.from_source(rows, automatic.fit_design)
    sources = grouped or [source]
    robust = RobustFitter(source, sources, cov_type, maxlags, scale)
    if cov_type in ("cluster", "HAC"):
        rows = DependentSource.from_source(rows, robust.fit_design)
    fit = fit_model(encoding, rows, family, method, scale, rule)
    if select:
        fit = refit_shrinking(fit, rows, scale)
    if serial := automatic.get_serial_fitter(fit) if automatic else serial:
        return apply_serial_cov_type(serial.finalize_fit(fit), sources, cov_type, maxlags)
    return robust.get_fit(fit.design) or apply_serial_cov_type(fit, sources, cov_type, maxlags)
