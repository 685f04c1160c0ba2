"""A pass over the partitions of a Dask frame, as a tree reduction that preserves row order."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any
from uuid import uuid4

from splinenet.errors import SplineNetError
from splinenet.partitioned.scheduling import Graph, PassProgress, run_graph

# Maps a partition and its index to the summaries of its consecutive chunks, if it has any.
type Visit[Summary] = Callable[[Any, int], Iterable[Summary]]
type Combine[Summary] = Callable[[Summary, Summary], Summary]

_FAN_IN = 8
_LARGE_SUMMARY_SIZE = 1_000_000  # larger summaries are combined in pairs, to bound memory


@dataclass(eq=False)
class _Reduction:
    """The functions of one pass. Local threads check `is_cancelled` between chunks."""

    visit: Visit[Any]
    combine: Combine[Any]
    is_cancelled: bool = False


def _summarize_partition(reduction: _Reduction, index: int, partition: Any) -> Any:
    total = None
    try:
        for summary in reduction.visit(partition, index):
            total = summary if total is None else reduction.combine(total, summary)
            if reduction.is_cancelled:
                return None
    except SplineNetError as error:
        vars(error)["partition"] = index
        error.add_note(f"Raised in partition {index} of the optimized Dask frame.")
        raise
    return total


def combine_present(combine: Combine[Any], *summaries: Any) -> Any:
    """Combine the `summaries` that are not None."""
    present = [summary for summary in summaries if summary is not None]
    return reduce(combine, present) if present else None


@dataclass(frozen=True, eq=False)
class Partitions:
    """A task graph, and the key of each partition by its index."""

    graph: Graph
    keys: Mapping[int, Hashable]
    progress: PassProgress = field(default_factory=PassProgress)

    @classmethod
    def from_frame(cls, frame: Any, progress: PassProgress | None = None) -> Partitions:
        """Return the partitions that `frame.compute()` would concatenate.

        Dask's optimizer can merge or split partitions depending on the projected columns, so the
        indices are valid for this projection only.
        """
        delayed = frame.to_delayed(optimize_graph=True)
        keys = {index: partition.key for index, partition in enumerate(delayed)}
        return cls(dict(delayed[0].__dask_graph__()), keys, progress or PassProgress())

    def select_indices(self, indices: Iterable[int]) -> Partitions:
        """Return a subset of the partitions, with their indices unchanged."""
        return replace(self, keys={index: self.keys[index] for index in indices})

    def reduce_summaries[Summary](
        self, visit: Visit[Summary], combine: Combine[Summary], summary_size: int = 0
    ) -> Summary | None:
        """Combine all that `visit` yields, in order. Of several errors, raise the earliest."""
        fan_in = 2 if summary_size > _LARGE_SUMMARY_SIZE else _FAN_IN
        try:
            return self._run_reduction(visit, combine, fan_in)
        except SplineNetError as error:
            first_raised = error
        earlier = [index for index in self.keys if index < vars(first_raised).get("partition", 0)]
        # Ranges of doubling length find the earliest error in at most twice the minimum of reads.
        for power in range(len(earlier).bit_length()):
            subset = self.select_indices(earlier[2**power - 1 : 2 ** (power + 1) - 1])
            subset.reduce_summaries(visit, combine, summary_size)
        raise first_raised

    def check_each(self, check: Callable[[Any], object]) -> None:
        """Call `check` on every partition, and propagate its errors."""

        def visit_partition(partition: Any, _: int) -> Iterable[int]:
            check(partition)
            return ()

        self.reduce_summaries(visit_partition, max)

    def _run_reduction(self, visit: Visit[Any], combine: Combine[Any], fan_in: int) -> Any:
        from dask.task_spec import DataNode, Task, TaskRef

        token, graph, reduction = uuid4().hex, dict(self.graph), _Reduction(visit, combine)

        def add_task(key: Hashable, *call: Any) -> Hashable:
            graph[key] = Task(key, *call)
            return key

        # A data node is sent to each worker once; an argument would be sent with every task.
        shared = TaskRef(f"reduction-{token}")
        graph[shared.key] = DataNode(shared.key, reduction)
        level = leaves = [
            add_task((f"summarize-{token}", i), _summarize_partition, shared, i, TaskRef(key))
            for i, key in self.keys.items()
        ]
        while len(level) > fan_in:
            groups = [map(TaskRef, level[i : i + fan_in]) for i in range(0, len(level), fan_in)]
            level = [
                add_task((f"combine-{token}", len(level), i), combine_present, combine, *group)
                for i, group in enumerate(groups)
            ]
        add_task(root := f"total-{token}", combine_present, combine, *map(TaskRef, level))
        try:
            return run_graph(graph, root, leaves, self.progress)
        finally:
            reduction.is_cancelled = True
