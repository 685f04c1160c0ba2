"""Column projection, lazy maps and row counts of a Dask frame."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import pandas as pd

from splinenet.errors import DataError
from splinenet.formula.diagnosis import explain_unknown_column, warn_shifted_columns


def is_partitioned(data: Any) -> bool:
    """Return whether `data` is a Dask frame, without importing Dask."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def get_column_names(frame: Any) -> dict[str, Any]:
    """Map each column name, as a string, to its label in `frame`."""
    return {str(name): name for name in frame.columns}


def select_columns(
    frame: Any, columns: Iterable[str], arguments: Mapping[str, Any]
) -> tuple[Any, dict[str, str]]:
    """Project `frame` onto `columns` and the per-row `arguments`, so Dask reads nothing else.

    Returns
    -------
    The projected frame, and the name of the column that holds each argument that is not None.
    """
    names = get_column_names(frame)
    argument_columns = {name: each for name, each in arguments.items() if isinstance(each, str)}
    required = dict.fromkeys([*columns, *argument_columns.values()])
    for name in required:
        if name not in names:
            raise DataError(explain_unknown_column(name, names))
    # A partition with no column can lose its length.
    frame = frame[[names[name] for name in required] or list(frame.columns[:1])]
    for name, values in arguments.items():
        if values is not None and name not in argument_columns:
            argument_columns[name] = name
            while argument_columns[name] in names:
                argument_columns[name] += "="
            frame = _add_column(frame, argument_columns[name], name, values)
    return frame, {name: argument_columns[name] for name in arguments if name in argument_columns}


def _add_column(frame: Any, column: str, argument: str, values: Any) -> Any:
    """Assign `values` partition by partition, because Dask's index alignment can shuffle rows."""
    import dask.dataframe as dd
    from dask.dataframe.utils import make_meta

    if pd.api.types.is_number(values):
        return frame.assign(**{column: values})
    if not isinstance(values, dd.Series) or values.npartitions != frame.npartitions:
        raise DataError(
            f"With a Dask frame, {argument} must be a column name or a Dask series with the same "
            "partitions; add it to the frame as a column."
        )
    meta = _assign_series(make_meta(frame), make_meta(values), column, argument)
    options = {"meta": meta, "enforce_metadata": False, "align_dataframes": False}
    return frame.map_partitions(_assign_series, values, column, argument, **options)


def _assign_series(
    partition: pd.DataFrame, values: pd.Series, column: str, argument: str
) -> pd.DataFrame:
    if not values.index.equals(partition.index):
        raise DataError(f"The index of {argument} differs from the data's; add it as a column.")
    return partition.assign(**{column: values.array})


@dataclass(frozen=True)
class _UnhashedFunction:
    """A function with a random Dask token. By default Dask hashes the whole closure."""

    function: Callable[[pd.DataFrame], Any]
    token: str = field(default_factory=lambda: uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, partition: pd.DataFrame) -> Any:
        return self.function(partition)


def map_lazily(frame: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
    """Return the Dask series or frame that applies `function` to each partition.

    `function` is called on an empty frame immediately, so an invalid option raises here.
    """
    from dask.dataframe.utils import make_meta

    meta = function(make_meta(frame))
    return frame.map_partitions(_UnhashedFunction(function), meta=meta, enforce_metadata=False)


def warn_shifted_partition(frame: Any) -> None:
    """Apply `warn_shifted_columns` to the first partition, if the index is unnamed and unusual.

    This reads every column, so it is skipped for an integer or datetime index, which any filter,
    merge or Parquet file can have.
    """
    from dask.dataframe.utils import make_meta

    index = make_meta(frame).index
    if all(name is None for name in index.names) and index.dtype.kind not in "iuM":
        warn_shifted_columns(frame.get_partition(0).compute())


def rebuild_from_graph(frame: Any) -> Any:
    """Rebuild `frame` from its optimized task graph, for pickling.

    The expression of a `from_pandas` frame references all source columns, even after a projection.
    The task graph has only the columns that the result depends on.
    """
    import dask.dataframe as dd
    from dask.dataframe.utils import make_meta

    optimized = frame.optimize()
    graph, keys = dict(optimized.__dask_graph__()), optimized.__dask_keys__()
    return dd.from_graph(graph, make_meta(optimized), optimized.divisions, keys, "unpickled")
