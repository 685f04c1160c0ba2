"""The methods of `Results` that turn a fit into effects, contrasts and simulations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from splinenet.arrays import Floats
from splinenet.data.tables import reduce_table
from splinenet.errors import OptionError, require_choice, require_flags
from splinenet.fitting.fit import Fit
from splinenet.formula import EncodedRows
from splinenet.formula.prepared import extract_columns
from splinenet.formula.tables import DataTable
from splinenet.measures import Measures
from splinenet.partitioned import is_partitioned
from splinenet.partitioned.prediction import map_observations, reduce_new_tables
from splinenet.postestimation.contrasts import Contrast
from splinenet.postestimation.importances import compute_importances
from splinenet.postestimation.margins import compute_marginal_effects
from splinenet.postestimation.responses import Response
from splinenet.postestimation.rows import Evaluator, TableReducer
from splinenet.postestimation.simulation import sample_predictions
from splinenet.prediction.distribution import encode_observations
from splinenet.prediction.exclusion import OFFSET_LABEL, exclude_terms, mask_rows
from splinenet.prediction.rows import encode_new
from splinenet.reporting.margins import MarginalEffects


def _make_reducer(fit: Fit, data: Any, offset: Any, rows: EncodedRows | None = None) -> Any:
    if is_partitioned(data):
        return partial(reduce_new_tables, fit, data, offset)
    rows = rows or encode_new(fit, data, offset)
    return partial(reduce_table, extract_columns(DataTable(data), fit.encoding.columns), rows)


def _keep_common_rows(sides: list[EncodedRows]) -> list[EncodedRows]:
    """Drop from two equally long tables the rows that either lacks."""
    if len(sides[0].full_index) != len(sides[1].full_index):
        return sides
    kept = ~np.isnan(sum(each.expand_rows(np.zeros(each.batch.size)) for each in sides))
    indices = [np.flatnonzero(kept if each.kept is None else kept[each.kept]) for each in sides]
    pairs = zip(sides, indices)
    return sides if kept.all() else [replace(s, batch=s.batch.take(i), kept=kept) for s, i in pairs]


class Analysis(Measures):
    """The methods of `Results` that take predictions further."""

    def _get_reducer(self, fit: Fit, data: Any, offset: Any = None) -> TableReducer:
        if data is not None:
            return _make_reducer(fit, data, offset)
        if offset is not None:
            raise OptionError("offset= belongs to the rows of data=; give both, or neither.")
        return self._training.reduce_tables

    def get_margeff(
        self, at: Any = "overall", data: Any = None, *, which: str = "mean", offset: Any = None
    ) -> MarginalEffects:
        """Return the marginal effect of each column on the mean response.

        For a number it is the derivative, and for a factor the difference from its first level.

        Parameters
        ----------
        at : {"overall", "mean", "median"} or dict
            The average over the rows; the effect with each number at its mean or its median; or
            the average with some columns set as in ``{"age": 40}``.
        data : table, optional
            The rows, which count equally; by default those of the fit.
        which, offset
            As for `predict`.

        Examples
        --------
        >>> import numpy as np, splinenet as sn
        >>> x = np.linspace(1, 3, 200)
        >>> data = {"x": x, "y": x**2 + np.random.default_rng(0).normal(0, 0.1, 200)}
        >>> sn.gam("y ~ s(np.log(x))", data).fit().get_margeff().margeff.round(1).to_dict()
        {'x': 4.0}
        """
        response = Response(fit := self._tested_fit, which)
        reduce_tables = self._get_reducer(fit, data, offset)
        labels, estimates = compute_marginal_effects(response, at, reduce_tables)
        return MarginalEffects(fit, at, labels, response.labels, estimates)

    def get_contrast(
        self,
        new: Any,
        reference: Any,
        *,
        which: str = "mean",
        kind: str = "difference",
        average: bool = False,
        simultaneous: bool = False,
        exclude: Any = None,
        alpha: float = 0.05,
        offset: Any = None,
    ) -> Any:
        """Compare the predictions at `new` with those at `reference`.

        The frame has `estimate`, `se`, `lower`, `upper`, and the `pvalue` for no difference.

        Parameters
        ----------
        new, reference : table
            `reference` has one row, or as many as `new`.
        kind : {"difference", "ratio"}
        average : bool
            Whether to compare the two tables' average predictions, and not their rows.
        simultaneous : bool
            Whether the intervals hold for all rows at once. The p-values are each row's own.
        which, exclude, offset
            As for `predict`. The offset applies to both tables.

        Examples
        --------
        >>> import splinenet as sn
        >>> data = {"g": list("aaabbb"), "y": [4, 5, 6, 9, 10, 11]}
        >>> res = sn.gam("y ~ g", data, family="poisson").fit()
        >>> res.get_contrast({"g": "b"}, {"g": "a"}, kind="ratio").round(2)
           estimate    se  lower  upper  pvalue
        0       2.0  0.63   1.08   3.72    0.03
        """
        require_flags(average=average)
        fit, tables = exclude_terms(self._tested_fit, exclude), (new, reference)
        contrast = Contrast(Response(fit, which), kind, simultaneous, alpha)
        if average and any(map(is_partitioned, tables)):
            return contrast.compare_averages(*(_make_reducer(fit, t, offset) for t in tables))
        base = encode_new(fit, reference, offset)
        if is_partitioned(new):
            if simultaneous or len(base.full_index) != 1:
                raise OptionError(
                    "For the rows of a Dask frame, give one row as reference and "
                    "simultaneous=False; or give average=True."
                )
            compare = partial(contrast.compare_rows, reference=base)
            return map_observations(fit, new, compare, offset, None, response=False)
        sides = [encode_new(fit, new, offset), base]
        if not average:
            return contrast.compare_rows(*sides)
        pairs = zip(tables, _keep_common_rows(sides))
        return contrast.compare_averages(*(_make_reducer(fit, t, offset, s) for t, s in pairs))

    def get_design_matrix(
        self, new: Any = None, *, which: str | None = None, exclude: Any = None
    ) -> sparse.csr_array:
        """Return the sparse matrix whose product with `params` is the linear predictor.

        That leaves out any offset. A row with a missing value has a NaN. Of several linear
        predictors, `which` names one; the default is the first.
        """
        labels = [] if exclude is None else np.ravel(exclude).tolist()
        fit = exclude_terms(self._fit, [*labels, OFFSET_LABEL])
        names = fit.family.predictor_names
        require_choice("which", which := names[0] if which is None else which, names)
        rows = mask_rows(fit, self._training.encoded) if new is None else encode_new(fit, new, None)
        matrix = Evaluator(fit).build_matrices(rows.batch)[names.index(which)]
        if rows.kept is None:
            return matrix
        missing = sparse.csr_array(([np.nan], ([0], [0])), (1, fit.design.size))
        positions = np.where(rows.kept, rows.kept.cumsum() - 1, rows.batch.size)
        return sparse.vstack([matrix, missing], "csr")[positions]

    def sample_posterior(
        self,
        new: Any,
        size: int,
        *,
        which: str = "mean",
        rng: Any = None,
        exclude: Any = None,
        offset: Any = None,
        weights: Any = None,
    ) -> Floats:
        """Return `size` draws of the predictions at `new`, as an array of shape (size, rows).

        `which` is as for `predict`, or "response" for new observations. Where `predict` gives a
        frame, its columns are a third axis. `rng` is a seed or a numpy `Generator`.

        Examples
        --------
        >>> import numpy as np, splinenet as sn
        >>> rng, x = np.random.default_rng(0), np.linspace(0, 3, 300)
        >>> res = sn.gam("y ~ s(x)", {"x": x, "y": np.sin(x) + rng.normal(0, 0.1, 300)}).fit()
        >>> peaks = x[res.sample_posterior({"x": x}, 1000, rng=1).argmax(axis=1)]
        >>> bool(np.quantile(peaks, 0.025) < np.pi / 2 < np.quantile(peaks, 0.975))
        True
        """
        fit = exclude_terms(self._fit, exclude)
        if new is None:
            rows = mask_rows(fit, self._training.encoded)
        else:
            rows = encode_observations(fit, new, offset, weights, response=False)
        return sample_predictions(fit, rows, size, which, rng)

    def get_term_importances(self, data: Any = None) -> pd.Series:
        """Return each term's mean absolute deviation from its mean, on the link's scale.

        The rows are those of `data`, or by default of the fit.
        """
        fit = self._fit if data is None else exclude_terms(self._fit, OFFSET_LABEL)
        return compute_importances(fit, self._get_reducer(fit, data))
