"""The result of `t_test`, with a summary that escapes users' names and titles."""

from collections.abc import Callable, Sequence
from typing import Self

from statsmodels.iolib.table import SimpleTable
from statsmodels.iolib.tableformatting import fmt_params
from statsmodels.stats.contrast import ContrastResults

from splinenet.reporting.document import EscapingTable


class _TitledTable(EscapingTable):
    def _copy_escaped(self, escape: Callable[[str], str]) -> SimpleTable:
        table = super()._copy_escaped(escape)
        table.title = table.title and escape(table.title)
        return table


class EscapingContrastResults(ContrastResults):
    """statsmodels' `ContrastResults`, whose table is safe in HTML, LaTeX and CSV."""

    @classmethod
    def from_results(cls, results: ContrastResults) -> Self:
        converted = cls.__new__(cls)
        converted.__dict__ = dict(vars(results))
        return converted

    def summary(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None
    ) -> SimpleTable:
        """Return the table of the contrasts, with `xname` as their labels."""
        table = super().summary(xname, alpha, title)
        header, *rows = table.data
        values = [[cell.strip() for cell in row[1:]] for row in rows]
        stubs = [row[0] for row in rows]
        return _TitledTable(values, header[1:], stubs, table.title, txt_fmt=fmt_params)
