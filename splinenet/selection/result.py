"""`Selection`: the result of a search, and the fit of the selected model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import pandas as pd

from splinenet.arrays import Mask
from splinenet.errors import OptionError
from splinenet.formula import prepare_data, quote_name, read_column
from splinenet.formula.prepared import extract_columns
from splinenet.formula.tables import DataTable
from splinenet.model import Model, bind_formulas
from splinenet.results import Results
from splinenet.selection.path import PathStep
from splinenet.training import TrainingData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The path of a search by `select`, and the step that minimizes the criterion.

    Attributes
    ----------
    criterion : str
    step : int
        The chosen row of `path`, which is the number of selected columns.
    n_candidates : int
        The number of columns searched.
    skipped : dict
        The reason for each candidate that could not be searched, such as ``"constant"``.
    nobs : int
        The number of rows searched.

    Examples
    --------
    >>> import numpy as np, pandas as pd, splinenet as sn
    >>> rng = np.random.default_rng(0)
    >>> df = pd.DataFrame(rng.random((200, 500))).add_prefix("x")
    >>> df["y"] = np.sin(6 * df.x7) + rng.normal(0, 0.3, 200)
    >>> selection = sn.select("y ~ .", df)
    >>> selection.selected, selection.path.columns.tolist()
    (['x7'], ['column', 'df', 'rss', 'criterion'])
    >>> selection.at(0).formula
    'y ~ 1'
    """

    criterion: str
    step: int
    n_candidates: int
    skipped: dict[str, str]
    nobs: int
    _steps: tuple[PathStep, ...]
    _kept_formula: str
    _kept_columns: tuple[str, ...]
    _data: Any
    _row_mask: Mask | None
    _scope: Mapping[str, Any]
    _is_unpickled: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Store only the columns of the kept terms and of the path."""
        names = [*self._kept_columns, *(str(step.column) for step in self._steps[1:])]
        data = extract_columns(DataTable(self._data), names)
        # The scope can hold a lambda or a local function, which pickle cannot serialize.
        scope = cloudpickle.dumps(self._scope)
        return vars(self) | {"_data": data, "_scope": scope, "_is_unpickled": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _scope=cloudpickle.loads(state["_scope"]))

    def __deepcopy__(self, _: object) -> Selection:
        return self  # immutable; the default would drop columns as pickling does

    @property
    def selected(self) -> list[str]:
        """The names of the selected columns, in the order that they entered."""
        return [str(step.column) for step in self._steps[1 : self.step + 1]]

    @property
    def path(self) -> pd.DataFrame:
        """Each step's `column`, `df` beyond the kept terms, `rss` and `criterion`.

        Step 0 is the model of the kept terms alone.
        """
        return pd.DataFrame(self._steps).rename_axis("step")

    @cached_property
    def formula(self) -> str:
        """The kept terms and the selected columns, smoothed unless they are factors or binary."""
        table = DataTable(self._data)
        columns = {name: read_column(table.get_column(name), name) for name in self.selected}
        complete = np.ones(self.nobs, bool) if self._row_mask is None else self._row_mask.copy()
        for column in columns.values():
            if (missing := column.find_missing()) is not None:
                complete &= ~missing
        terms = [
            quote_name(name)
            if column.kind.is_factor or len(np.unique(column.values[complete])) < 3
            else f"s({quote_name(name)})"
            for name, column in columns.items()
        ]
        if terms and self._kept_formula.endswith("~ 1"):
            return self._kept_formula[:-1] + " + ".join(terms)
        return " + ".join([self._kept_formula, *terms])

    def at(self, step: int) -> Selection:
        """Return the selection of the path's first `step` columns, regardless of the criterion."""
        if not isinstance(step, Integral) or not 0 <= step < len(self._steps):
            raise OptionError(
                f"step must be an integer from 0 to {len(self._steps) - 1}, got {step!r}."
            )
        return replace(self, step=int(step))

    def fit(self, method: str = "reml", *, family: Any = "gaussian", **options: Any) -> Results:
        """Fit `formula` to the columns' raw values, on the rows where all of them are present.

        The p-values of each selected term are adjusted for the search among `n_candidates`.
        `family` is as for `gam`, and the other arguments as for `Model.fit`.
        """
        formulas, resolved = bind_formulas(self.formula, family)
        prepared = prepare_data(formulas, self._data, scope=self._scope)
        prepared = replace(prepared, is_unpickled=self._is_unpickled)
        results = Model(TrainingData(prepared), resolved).fit(method, **options)
        candidate_counts = {
            term.label: self.n_candidates
            for term in results._fit.design.terms
            if (term.keys[0] if term.bases else term.label) in self.selected
        }
        fit = replace(results._fit, candidate_counts=candidate_counts)
        return Results(fit, results._training, results._grouped)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the criterion along the path, with the selected steps filled; return the figure."""
        from splinenet.selection.plot import plot_path  # matplotlib loads only when used

        return plot_path(self._steps, self.step, self.criterion, ax)

    def __repr__(self) -> str:
        lines = [
            f"Selected {self.step} of {self.n_candidates:,} candidates by {self.criterion}, "
            f"on {self.nobs:,} rows",
            self.formula,
        ]
        if self._row_mask is not None:
            dropped = len(self._row_mask) - self.nobs
            lines.append(f"Rows dropped for a missing response or kept term: {dropped:,}")
        if reasons := Counter(self.skipped.values()):
            counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            lines.append(f"Candidates skipped: {counts}")
        shown = self.path.head(self.step + 4).reset_index().fillna({"column": ""})
        shown[""] = np.where(shown["step"] == self.step, "<- chosen", "")
        formats = {"rss": "{:.5g}".format, "criterion": "{:.4f}".format}
        table = shown.to_string(index=False, formatters=formats).splitlines()
        return "\n".join([*lines, "", *map(str.rstrip, table)])
