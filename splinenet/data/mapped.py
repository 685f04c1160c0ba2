"""A `Source` that transforms the rows of another in every pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from splinenet.data.source import (
    AxisSketches,
    DataSummary,
    Source,
    add_summaries,
    merge_data_summaries,
    summarize_batch,
)
from splinenet.formula import Batch


def _keep_rows(batch: Batch) -> Batch:
    return batch


@dataclass(frozen=True, eq=False)
class MappedSource:
    """`transform` acts row by row, and keeps the covariates.

    `known_summary` replaces the pass that would compute `data_summary`.
    """

    base: Source
    transform: Callable[[Batch], Batch] = _keep_rows
    known_summary: DataSummary | None = None

    @cached_property
    def data_summary(self) -> DataSummary:
        return self.known_summary or self.reduce(summarize_batch, merge_data_summaries)

    @property
    def sketch_cache(self) -> AxisSketches:
        return self.base.sketch_cache

    def reduce[Summary](
        self,
        summarize: Callable[[Batch], Summary],
        combine: Callable[[Summary, Summary], Summary] = add_summaries,
        *,
        summary_size: int = 0,
    ) -> Summary:
        transform = self.transform
        return self.base.reduce(
            lambda batch: summarize(transform(batch)), combine, summary_size=summary_size
        )

    def draw_sample(self, size: int) -> Batch:
        return self.transform(self.base.draw_sample(size))
