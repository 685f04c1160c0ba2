"""`select`, which runs the forward search on a formula and a wide table."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from splinenet.errors import (
    DataError,
    FormulaError,
    SplineNetWarning,
    require_choice,
    require_flags,
)
from splinenet.formula import get_caller_scope, plan_formula, prepare_data, split_dot
from splinenet.formula.functions import MODULES
from splinenet.formula.tables import DataTable
from splinenet.progress import create_progress_bar
from splinenet.selection.candidates import read_candidates
from splinenet.selection.criteria import CRITERIA, SelectionCriterion
from splinenet.selection.kept_terms import compute_kept_basis
from splinenet.selection.path import iter_forward_path
from splinenet.selection.result import Selection
from splinenet.selection.tables import compute_block_size
from splinenet.threads import limit_blas_threads

_PROGRESS_DELAY_SECONDS = 2


def select(
    formula: str, data: Any, *, criterion: str = "ebic", progress: bool | None = None
) -> Selection:
    """Find the few columns with an effect, among many, by forward additive regression.

    Each step adds the candidate whose spline of the column's ranks most improves a least squares
    fit. The selected model is the step with the lowest criterion.

    Parameters
    ----------
    formula : str
        As for `gam`, with a ``.`` for the candidates: every column that the formula does not
        mention. The other terms are in every model, and ``- name`` excludes a column.
    data : pandas, polars or pyarrow table, or dict of arrays
        Rows with a missing response or kept term are dropped; missing candidates drop no row.
    criterion : {"ebic", "paper"}
        ``"ebic"`` penalizes a column for its resolution and for the number of
        candidates. ``"paper"`` is the method's own BIC, on whole blocks, and is much stricter.
    progress : bool, optional
        Whether to show progress bars. By default they appear when a stage takes two seconds.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import numpy as np, pandas as pd, splinenet as sn
    >>> rng = np.random.default_rng(0)
    >>> df = pd.DataFrame(rng.random((200, 2000))).add_prefix("x")
    >>> df["y"] = np.sin(6 * df.x7) + df.x1234 + rng.normal(0, 0.3, 200)
    >>> selection = sn.select("y ~ .", df)
    >>> selection.formula
    'y ~ s(x7) + s(x1234)'
    """
    require_choice("criterion", criterion, CRITERIA)
    if progress is not None:
        require_flags(progress=progress)
    table = DataTable(data)
    kept_formula, names = split_dot(formula, table.names)
    scope = _copy_variables(get_caller_scope(), kept_formula, table.names)
    table.load_columns([*names, *plan_formula(kept_formula, table.names, scope=scope).columns])
    native = table.source if table.is_pandas else table.source.to_native()
    prepared = prepare_data(kept_formula, native, scope=scope)
    if not names:
        raise FormulaError(
            f"{formula!r} leaves no column to select from; add '.', as in 'y ~ s(age) + .', which "
            "stands for the columns that the formula does not mention."
        )
    batch = prepared.batch
    assert batch.response is not None
    response = batch.response if batch.offset is None else batch.response - batch.offset

    with limit_blas_threads():
        kept_basis, size = compute_kept_basis(prepared), compute_block_size(batch.size)
        max_steps = (batch.size - len(kept_basis)) // (2 * size)
        if max_steps < 1:
            raise DataError(
                f"Selection needs at least {len(kept_basis) + 2 * size} complete rows for "
                f"{kept_formula!r}, got {batch.size}; add rows, or keep fewer or smaller terms."
            )
        with _create_bar(progress, desc="Ranking", unit=" columns", total=len(names)) as bar:
            groups, skipped = read_candidates(table, prepared, names, bar.update)
        n_candidates = len(names) - len(skipped)
        if not n_candidates:
            raise DataError(
                f"All {len(names):,} candidates were skipped; for example, {names[0]!r} as "
                f"{skipped[names[0]]}. Add non-constant columns to the data."
            )
        selection_criterion = SelectionCriterion(criterion, batch.size, n_candidates, size)
        path = iter_forward_path(response, kept_basis, groups, selection_criterion, max_steps)
        steps = tuple(_create_bar(progress, iterable=path, desc="Searching", unit=" steps"))

    best_step = min(range(len(steps)), key=lambda count: steps[count].criterion)
    if best_step == max_steps < n_candidates:
        warnings.warn(
            f"The criterion was still falling at step {best_step}, the last that {batch.size} rows "
            "allow, so more columns may matter than were selected.",
            SplineNetWarning,
            stacklevel=2,
        )
    # `prepared` has a shallow copy of a pandas frame, which copy-on-write isolates from edits.
    snapshot = prepared.table.source if table.is_pandas else native
    return Selection(
        criterion,
        best_step,
        n_candidates,
        skipped,
        batch.size,
        steps,
        kept_formula,
        prepared.column_names,
        snapshot,
        prepared.kept,
        scope,
    )


def _copy_variables(
    variables: Mapping[str, Any], formula: str, columns: Collection[str]
) -> dict[str, Any]:
    """Return the caller's variables that `formula` references, for `Selection.fit`."""
    identifiers = [name for name in re.findall(r"\w+", formula) if name in variables]
    # A column shadows a variable of the same name, but not a function.
    identifiers = [name for name in identifiers if name not in columns or callable(variables[name])]
    # `MODULES` are in the scope of every formula, and need not be stored.
    return {
        name: variables[name]
        for name in identifiers
        if variables[name] is not MODULES.get(name, ...)
    }


def _create_bar(progress: bool | None, **options: Any) -> Any:
    delay = 0 if progress else _PROGRESS_DELAY_SECONDS
    return create_progress_bar(disable=progress is False, delay=delay, **options)
