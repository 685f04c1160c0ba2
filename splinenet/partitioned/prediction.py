"""Lazy predictions for the rows of a Dask frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import cloudpickle
import pandas as pd

from splinenet.data.source import add_summaries
from splinenet.data.tables import Summarize, iter_parts, require_summary
from splinenet.fitting.fit import Fit
from splinenet.formula import EncodedRows, as_frame
from splinenet.partitioned.frames import (
    get_column_names,
    map_lazily,
    rebuild_from_graph,
    select_columns,
)
from splinenet.partitioned.partitions import Partitions
from splinenet.prediction.distribution import encode_observations, list_weight_columns, read_weights
from splinenet.prediction.parameters import make_prediction, predict_values
from splinenet.prediction.rows import Prediction, encode_new


def predict_lazily(fit: Fit, data: Any, which: str, offset: Any) -> Any:
    """Return the Dask series or frame of `predict`."""
    fit.encoding.require_group_columns(get_column_names(data))
    frame, columns = select_columns(data, fit.encoding.columns, {"offset": offset})
    return map_lazily(
        frame,
        lambda partition: predict_values(
            fit, encode_new(fit, partition, columns.get("offset")), which
        ),
    )


def _select_observations(
    fit: Fit, data: Any, offset: Any, weights: Any, response: bool
) -> tuple[Any, dict[str, str]]:
    """`select_columns` for new rows, with the columns that give their default weights."""
    encoding, names = fit.encoding, get_column_names(data)
    columns = [*encoding.columns, *list_weight_columns(encoding, names)]
    columns += encoding.outcome.expression.columns if response else ()
    columns += [name for name in [encoding.arguments.get("weights")] if name and name in names]
    return select_columns(data, columns, {"offset": offset, "weights": weights})


def map_observations(
    fit: Fit,
    data: Any,
    function: Callable[[EncodedRows], Any],
    offset: Any,
    weights: Any,
    *,
    response: bool,
) -> Any:
    """Return the Dask series or frame of `function` of `encode_observations`."""
    frame, columns = _select_observations(fit, data, offset, weights, response)
    arguments = columns.get("offset"), columns.get("weights")
    return map_lazily(
        frame, lambda rows: function(encode_observations(fit, rows, *arguments, response=response))
    )


def reduce_partitions[Summary](
    partitions: Partitions,
    encode: Callable[[pd.DataFrame], EncodedRows],
    summarize: Summarize[Summary],
    combine: Callable[[Summary, Summary], Summary] = add_summaries,
) -> Summary:
    """`reduce_table` over all partitions."""

    def visit_partition(partition: pd.DataFrame, _: int) -> Iterator[Summary]:
        return starmap(summarize, iter_parts(as_frame(partition), encode(partition)))

    return require_summary(partitions.reduce_summaries(visit_partition, combine))


def reduce_new_tables(fit: Fit, data: Any, offset: Any, *functions: Any) -> Any:
    """`reduce_table` over the rows of a Dask frame."""
    frame, columns = select_columns(data, fit.encoding.columns, {"offset": offset})
    encode = partial(encode_new, fit, offset=columns.get("offset"))
    return reduce_partitions(Partitions.from_frame(frame), encode, *functions)


@dataclass(frozen=True, eq=False, repr=False)
class LazyPrediction:
    """A `Prediction` for each partition of a frame. Its results are Dask series and frames."""

    _frame: Any
    _predict: Callable[[pd.DataFrame], Prediction]

    @classmethod
    def from_frame(
        cls, fit: Fit, data: Any, which: str, offset: Any, weights: Any
    ) -> LazyPrediction:
        """Predict at the rows of a Dask frame."""
        frame, columns = _select_observations(fit, data, offset, weights, False)

        def predict_partition(partition: pd.DataFrame) -> Prediction:
            rows = encode_new(fit, partition, columns.get("offset"))
            values = read_weights(fit.encoding, partition, columns.get("weights"))
            return make_prediction(fit, rows, values, which)

        return cls(frame, predict_partition)

    def __getstate__(self) -> bytes:
        """Drop the unused columns. `_predict` is a closure, which needs cloudpickle."""
        return cloudpickle.dumps(vars(self) | {"_frame": rebuild_from_graph(self._frame)})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def _map_predictions(self, function: Callable[[Prediction], Any]) -> Any:
        predict_partition = self._predict
        return map_lazily(self._frame, lambda partition: function(predict_partition(partition)))

    @property
    def predicted_mean(self) -> Any:
        return self._map_predictions(lambda each: pd.Series(each.predicted_mean, each.row_labels))

    @property
    def se_mean(self) -> Any:
        return self._map_predictions(lambda each: pd.Series(each.se_mean, each.row_labels))

    predicted, se = predicted_mean, se_mean

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Any:
        """Return `Prediction.conf_int` as a Dask frame with the columns 0 and 1."""
        return self._map_predictions(
            lambda each: pd.DataFrame(each.conf_int(obs, alpha), each.row_labels)
        )

    def summary_frame(self, alpha: float = 0.05) -> Any:
        """Return the Dask frame of `Prediction.summary_frame`."""
        return self._map_predictions(lambda each: each.summary_frame(alpha))
