"""The training data of a model on a Dask frame."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import or_
from typing import Any, Self

import cloudpickle
import pandas as pd

from splinenet.data.quantiles import compute_quantile_sketches, list_smooth_axes
from splinenet.data.source import TableSource, add_summaries
from splinenet.errors import OptionError, require_choice
from splinenet.formula import EncodedRows, ModelSpec, plan_formula
from splinenet.formula.prepared import require_pickled_groups
from splinenet.formula.scan import RowReader
from splinenet.formula.sets import FormulaSet
from splinenet.partitioned.frames import (
    get_column_names,
    map_lazily,
    rebuild_from_graph,
    select_columns,
    warn_shifted_partition,
)
from splinenet.partitioned.loading import (
    GroupLoader,
    GroupReader,
    PartitionLoader,
    merge_group_scans,
    read_column_groups,
    read_intersections,
)
from splinenet.partitioned.partitions import Partitions
from splinenet.partitioned.prediction import LazyPrediction, reduce_partitions
from splinenet.partitioned.scan import learn_encoding, require_all_rows, scan_partitions
from splinenet.partitioned.source import PartitionedSource
from splinenet.partitioned.transforms import learn_transforms
from splinenet.prediction.rows import Prediction, replace_arguments
from splinenet.training import TrainingData, hash_labels


class PartitionedTrainingData(TrainingData):
    """A Dask frame, with the encoding learned from all its partitions.

    The parameters are those of `splinenet.formula.prepare`.
    """

    _source: PartitionedSource
    _is_unpickled = False

    def __init__(
        self,
        formula: str | FormulaSet,
        data: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
        scope: Mapping[str, Any],
    ) -> None:
        require_choice("missing", missing, ("drop", "raise"))
        arguments = {"offset": offset, "weights": weights}
        plan = plan_formula(formula, get_column_names(data), **arguments, scope=scope)
        warn_shifted_partition(data)
        self._data, self._columns, self._arguments = data.copy(), plan.columns, arguments
        self._frame, argument_columns = select_columns(data, plan.columns, arguments)
        reader = RowReader(argument_columns, drop_missing=missing == "drop")
        partitions = Partitions.from_frame(self._frame)

        if plan.stateful:
            learn_transforms(plan, reader, partitions)
        scan = scan_partitions(plan, reader, partitions)
        require_all_rows(data[self._frame.columns[0]], scan, partitions.progress)
        encoding, data_summary = learn_encoding(plan, reader, partitions, scan)

        self._loader = loader = PartitionLoader(encoding, reader)
        self._dropped_count = sum(scan.row_counts) - scan.checksum.size
        self._source = PartitionedSource(
            partitions, loader.load_batch, scan.complete_counts, scan.checksum, data_summary
        )
        sketches = [scan.sketches[key] for key, _ in list_smooth_axes(encoding.smooths)]
        compute_quantile_sketches(self._source, encoding.smooths, sketches)

    def __getstate__(self) -> bytes:
        """Drop the unused columns. A task graph can hold closures, which need cloudpickle."""
        frame, arguments = rebuild_from_graph(self._frame), self._loader.reader.arguments
        state = {"_data": frame, "_frame": frame, "_arguments": arguments, "_is_unpickled": True}
        return cloudpickle.dumps(vars(self) | state)

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def __deepcopy__(self, _: object) -> Self:
        return self  # immutable; the default would drop columns as pickling does

    @property
    def encoding(self) -> ModelSpec:
        return self._loader.encoding

    @property
    def dropped_count(self) -> int:
        return self._dropped_count

    @property
    def source(self) -> TableSource:
        """The rows. Each pass verifies their checksum."""
        return self._source

    @property
    def encoded(self) -> EncodedRows:
        raise OptionError("This operation needs all rows in memory; fit to frame.compute().")

    def map_rows(self, function: Callable[[EncodedRows], Any], **replacements: Any) -> Any:
        return map_lazily(*self._bind_function(function, replacements))

    def map_prediction(
        self, function: Callable[[EncodedRows], Prediction], **replacements: Any
    ) -> LazyPrediction:
        return LazyPrediction(*self._bind_function(function, replacements))

    def _bind_function(
        self, function: Callable[[EncodedRows], Any], replacements: Mapping[str, Any]
    ) -> tuple[Any, Callable[[pd.DataFrame], Any]]:
        """Return the frame to map over, and `function` as a function of its partitions."""
        loader, arguments = self._loader, dict(self._arguments)
        arguments |= {f"new {name}": values for name, values in replacements.items()}
        frame, columns = select_columns(self._data, self._columns, arguments)
        names = {name: columns.get(f"new {name}") for name in replacements}

        def apply_function(partition: pd.DataFrame) -> Any:
            rows = loader.encode_partition(partition)[0]
            return function(replace_arguments(loader.encoding, partition, rows, **names))

        return frame, apply_function

    def reduce_tables(self, summarize: Any, combine: Any = add_summaries) -> Any:
        encode, partitions = self._loader.encode_partition, self._source.nonempty_partitions
        return reduce_partitions(partitions, lambda part: encode(part)[0], summarize, combine)

    def draw_table(self, size: int) -> pd.DataFrame:
        share = min(size / self._source.data_summary.size, 1.0)
        return self._frame.sample(frac=share, random_state=0).compute()

    def hash_index_labels(self) -> int:
        encode = self._loader.encode_partition
        total = self._source.nonempty_partitions.reduce_summaries(
            lambda partition, _: [hash_labels(encode(partition)[0])], add_summaries
        )
        return (total or 0) % 2**64

    def describe_rows(self, indices: Sequence[int]) -> list[str]:
        """Read only the partitions that hold `indices`."""
        encode, starts = self._loader.encode_partition, [0, *accumulate(self._source.sizes)]
        owners = {index: bisect_right(starts, index) - 1 for index in indices}
        may_repeat = not self._frame.known_divisions  # a label, in several partitions

        def visit_partition(partition: Any, owner: int) -> Iterator[dict[int, str]]:
            rows, suffix = encode(partition)[0], f" of partition {owner}" * may_repeat
            for index in (index for index in owners if owners[index] == owner):
                yield {index: rows.describe_row(index - starts[owner]) + suffix}

        partitions = self._source.partitions.select_indices(sorted(set(owners.values())))
        names = partitions.reduce_summaries(visit_partition, or_) or {}
        return [names[index] for index in indices]

    def _check_rows(self, check: Callable[[EncodedRows], None]) -> None:
        encode = self._loader.encode_partition
        self._source.nonempty_partitions.check_each(lambda partition: check(encode(partition)[0]))

    def _group_rows(self, ways: list[Any]) -> tuple[TableSource, ...]:
        """Return the grouped sources, each after a pass that lists its groups.

        With more columns Dask can partition the frame differently, so that pass also counts the
        rows of each partition again.
        """
        for way in ways if self._is_unpickled else ():
            require_pickled_groups(way, get_column_names(self._data))
        arguments = dict(zip(("groups", "second groups"), ways))
        frame, columns = select_columns(self._data, self._columns, self._arguments | arguments)
        source = self._source
        partitions = Partitions.from_frame(frame, source.partitions.progress)
        loaders, sources = list[GroupLoader](), list[TableSource]()

        def add_source(read_groups: GroupReader, name: str) -> None:
            scanner = GroupLoader(self._loader, read_groups, name)
            scan = partitions.reduce_summaries(scanner.scan_partition, merge_group_scans)
            assert scan is not None
            loaders.append(loader := replace(scanner, labels=scan.labels))
            sources.append(
                replace(
                    source,
                    partitions=partitions,
                    load=loader.load_batch,
                    sizes=scan.sizes,
                    known_extent=source.data_summary,
                    samples={},
                )
            )

        for key, way in arguments.items():
            name = way if isinstance(way, str) else "groups"
            add_source(partial(read_column_groups, columns[key], name), name)
        if len(loaders) == 2:
            add_source(partial(read_intersections, loaders[0], loaders[1]), "groups")
        return tuple(sources)
