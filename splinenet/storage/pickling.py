"""The pickled state of results: the fit without caches, and the encoded rows."""

import io
import pickle
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from splinenet.data.source import TableSource
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import Family, Link
from splinenet.fitting.fit import Fit
from splinenet.formula import EncodedRows, ModelSpec, PreparedData
from splinenet.formula.tables import DataTable
from splinenet.splines.basis import Basis
from splinenet.storage.deferred import DeferredFactorization
from splinenet.terms import Term
from splinenet.training import TrainingData

_CACHING_CLASSES = Basis, Design, Family, Link, ModelSpec, Reparameterization, Term
_MIN_EXTERNAL_BYTES = 4096


class PickledResults(NamedTuple):
    """`code` is cloudpickled, for lambdas and local classes; joblib sees the arrays outside it."""

    code: bytes
    arrays: dict[int, np.ndarray]
    rows: tuple[EncodedRows, tuple[TableSource, ...]] | None


class _FitPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, tuple[int, np.ndarray]] = {}

    def persistent_id(self, value: Any) -> int | None:
        is_numeric = type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
        if is_numeric and value.nbytes >= _MIN_EXTERNAL_BYTES:
            return self.arrays.setdefault(id(value), (len(self.arrays), value))[0]
        return None

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, _CACHING_CLASSES):
            return super().reducer_override(value)
        cls, items = type(value), vars(value).items()
        state = {k: v for k, v in items if type(getattr(cls, k, 0)) is not cached_property}
        return object.__new__, (cls,), state


def pack_results(
    fit: Fit, training: TrainingData, grouped: tuple[TableSource, ...]
) -> PickledResults:
    posterior, rows = fit.posterior, None
    hessian = DeferredFactorization(posterior.hessian.gram, posterior.hessian.diagonal)
    fit = replace(fit, posterior=replace(posterior, hessian=hessian))
    if type(training) is TrainingData:
        prepared = training._prepared
        rows = EncodedRows(training.encoded.batch, prepared.kept, prepared.full_index), grouped
    pickler = _FitPickler(file := io.BytesIO())
    pickler.dump((fit, None, None) if rows else (fit, training, grouped))
    return PickledResults(file.getvalue(), dict(pickler.arrays.values()), rows)


def unpack_results(packed: PickledResults) -> tuple[Fit, TrainingData, tuple[TableSource, ...]]:
    """Invert `pack_results`."""
    unpickler = pickle.Unpickler(io.BytesIO(packed.code))
    unpickler.persistent_load = packed.arrays.__getitem__  # type: ignore[method-assign]
    fit, training, grouped = unpickler.load()
    if packed.rows is not None:
        rows, grouped = packed.rows
        members = rows.batch, rows.kept, rows.full_index, fit.encoding, DataTable({})
        training = TrainingData(PreparedData(*members, is_unpickled=True))
    return fit, training, grouped
