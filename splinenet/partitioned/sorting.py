"""Let Dask sort encoded rows by their series and time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import call
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.data.source import ROW_KEY, number_rows, sort_batch
from splinenet.formula import Batch
from splinenet.partitioned.checksum import Checksum
from splinenet.partitioned.partitions import Partitions

_MAX_PERSISTED_BYTES = 2**30  # larger data are shuffled again in every pass
_ROW_FIELDS = ("response", "weights", "offset", "groups")


@dataclass(frozen=True, eq=False)
class BatchSorter:
    """Converts between batches and the partitions of a frame that Dask can shuffle.

    `ranges` is `DataSummary.ranges`.
    """

    time_key: str
    series_key: str | None
    ranges: Mapping[str, tuple[float, float]]

    def compute_positions(self, batch: Batch) -> Floats:
        """Return a number that never decreases along the sorted rows."""
        low, high = self.ranges[self.time_key]
        fractions = (batch.numeric[self.time_key] - low) / (2 * (high - low) or 1.0)
        return fractions + batch.codes[self.series_key] if self.series_key else fractions

    def build_frame(self, batch: Batch) -> pd.DataFrame:
        batch = number_rows(batch)
        columns: dict[str, Any] = {f"numeric {key}": x for key, x in batch.numeric.items()}
        columns |= {f"codes {key}": values for key, values in batch.codes.items()}
        columns |= {name: x for name in _ROW_FIELDS if (x := getattr(batch, name)) is not None}
        return pd.DataFrame(columns | {"position": self.compute_positions(batch)})

    def load_batch(self, partition: pd.DataFrame) -> tuple[Batch, Checksum]:
        """Invert `build_frame`, and break the ties that rounding gave the positions."""
        fields: dict[str, Any] = {"numeric": {}, "codes": {}}
        for name, values in partition.items():
            field, _, key = str(name).partition(" ")
            (fields[field] if key else fields)[key or field] = values.to_numpy()
        batch = sort_batch(self.time_key, self.series_key, Batch(len(partition), **fields))
        indices = batch.numeric[ROW_KEY]
        total, squares = float(indices.sum()), float(indices @ indices)
        return batch, Checksum(batch.size, {ROW_KEY: total}, {ROW_KEY: squares})

    def sort_partitions(
        self,
        partitions: Partitions,
        read_batch: Callable[[Any, int], Batch],
        sample: Batch,
        row_count: int,
    ) -> Partitions:
        """Return partitions of about equal size, for `load_batch`. `sample` gives their bounds."""
        import dask.dataframe as dd
        from dask.task_spec import DataNode, Task, TaskRef

        token, graph, count = uuid4().hex, dict(partitions.graph), len(partitions.keys)
        shared = f"encoder-{token}"
        graph[shared] = DataNode(shared, lambda *source: self.build_frame(read_batch(*source)))
        keys = [(f"encode-{token}", index) for index in range(count)]
        for key, (index, source) in zip(keys, partitions.keys.items()):
            graph[key] = Task(key, call, TaskRef(shared), TaskRef(source), index)
        example = self.build_frame(sample)
        frame = dd.from_graph(graph, example.iloc[:0], (None,) * (count + 1), keys, "encoded")
        inner = np.quantile(example["position"], np.arange(1, count) / count)
        last = self.ranges[self.series_key][1] if self.series_key else 0.0
        frame = frame.set_index("position", divisions=np.unique([-1.0, *inner, last + 1]).tolist())
        if 8 * row_count * example.shape[1] <= _MAX_PERSISTED_BYTES:
            frame = frame.persist()
        return Partitions.from_frame(frame, partitions.progress)
