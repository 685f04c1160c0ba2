"""A statsmodels `Summary` that escapes column names and levels in every output format."""

import copy
import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

_WIDTH = 78
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {"*": "{*}", "`": r"\textasciigrave{}", "\n": " ", "\r": " "}
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A spreadsheet evaluates a field that starts with one of these signs, unless it is a number.
_SPREADSHEET_FORMULA = re.compile(r"(?!-(\d+\.?\d*(e[-+]?\d+)?|inf)\Z)\s*[=+\-@]")


def _escape_text(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def _escape_html(text: str) -> str:
    # A notebook would typeset the text between two dollar signs in one element.
    return html.escape(text).replace("$", "<span>$</span>")


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _format_csv(rows: Sequence[Sequence[Any]], delimiter: str = ",") -> str:
    """Return CSV records of equal length, with an apostrophe before any spreadsheet formula."""
    output, field_count = io.StringIO(), max(map(len, rows))
    writer = csv.writer(output, delimiter=delimiter, lineterminator="\n")
    for row in rows:
        fields = [
            f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text for text in map(str, row)
        ]
        writer.writerow(fields + [""] * (field_count - len(fields)))
    return output.getvalue()


class EscapingTable(SimpleTable):
    """A `SimpleTable` that holds raw text, and escapes it for each output format."""

    def _copy_escaped(self, escape: Callable[[str], str]) -> SimpleTable:
        table = copy.deepcopy(self)
        table._colwidths.clear()
        for row in table:
            for cell in row:
                cell.data = escape(str(cell.data))
        return table

    def as_text(self, **options: Any) -> str:
        return SimpleTable.as_text(self._copy_escaped(_escape_text), **options)

    def as_html(self, **options: Any) -> str:
        return SimpleTable.as_html(self._copy_escaped(_escape_html), **options)

    def as_latex_tabular(self, center: bool = True, **options: Any) -> str:
        options = {"replacements": {}} | options  # statsmodels would escape one column again
        return SimpleTable.as_latex_tabular(self._copy_escaped(_escape_latex), center, **options)

    def as_csv(self, **options: Any) -> str:
        return _format_csv(self.data, options.get("colsep", ","))


class SummaryTable(NamedTuple):
    """Rows of text, and each column's alignment as "l" or "r"."""

    rows: Sequence[Sequence[str]]
    aligns: str
    header: Sequence[str] | None = None

    def escape_rows(self, escape: Callable[[str], str]) -> list[list[str]]:
        """Return the header, if there is one, and the rows."""
        rows = self.rows if self.header is None else [self.header, *self.rows]
        return [list(map(escape, row)) for row in rows]

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.escape_rows(_escape_text))]


def _wrap_formula(formula: str) -> list[str]:
    """Wrap `formula` to `_WIDTH`, adding spaces around "+" so that lines break between terms."""
    if len(formula) > _WIDTH:
        formula = re.sub(r"(?<=[\w)])(?<!\d[eE])\+(?=\S)", " + ", formula)
    return textwrap.wrap(formula, _WIDTH)


class SummaryDocument(Summary):
    """A title, a formula, tables and notes."""

    def __init__(
        self, title: str, formula: str, tables: list[SummaryTable], notes: list[str]
    ) -> None:
        self._title, self._formula, self._tables, self._notes = title, formula, tables, notes
        self._width = max(_WIDTH, *(sum(t.widths) + 2 * len(t.widths) - 2 for t in tables))
        filled = [textwrap.fill(note, self._width, subsequent_indent="  ") for note in notes]
        self.extra_txt = "\n".join(filled) or None

    @cached_property
    def tables(self) -> list[SimpleTable]:
        return [EscapingTable(t.rows, t.header, data_aligns=t.aligns) for t in self._tables]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        super().add_extra_txt(etext)
        self._notes = list(etext)

    def as_text(self) -> str:
        lines = [self._title.center(self._width).rstrip()]
        lines += [line.center(self._width).rstrip() for line in _wrap_formula(self._formula)]
        for table in self._tables:
            widths = table.widths
            padding, gap_count = self._width - sum(widths), len(widths) - 1
            rows = [
                "".join(
                    " " * ((padding + i - 1) // gap_count if i else 0)
                    + (cell.ljust(width) if align == "l" else cell.rjust(width))
                    for i, (cell, width, align) in enumerate(zip(row, widths, table.aligns))
                ).rstrip()
                for row in table.escape_rows(_escape_text)
            ]
            if table.header is not None:
                rows.insert(1, "-" * self._width)
            lines += ["=" * self._width, *rows]
        return "\n".join([*lines, "=" * self._width, *filter(None, [self.extra_txt])])

    def as_html(self) -> str:
        caption = f"{_escape_html(self._title)}<br><code>{_escape_html(self._formula)}</code>"
        parts = []
        for table in self._tables:
            parts.append('<table class="simpletable">')
            if table is self._tables[0]:
                parts.append(f"<caption>{caption}</caption>")
            for i, row in enumerate(table.escape_rows(_escape_html)):
                cells = []
                for cell, align in zip(row, table.aligns):
                    tag = "th" if align == "l" or (i == 0 and table.header) else "td"
                    alignment = "left" if align == "l" else "right"
                    cells.append(f'<{tag} style="text-align: {alignment}">{cell}</{tag}>')
                parts.append(f"<tr>{''.join(cells)}</tr>")
            parts.append("</table>")
        parts += [f"<p>{_escape_html(note)}</p>" for note in self._notes]
        body = "\n".join(parts)
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'

    def as_latex(self) -> str:
        parts = [r"\begin{center}", rf"\textbf{{{_escape_latex(self._title)}}}", ""]
        parts += [rf"\texttt{{{_escape_latex(self._formula)}}}"]
        for table in self._tables:
            rows = [" & ".join(row) + r" \\" for row in table.escape_rows(_escape_latex)]
            if table.header is not None:
                rows.insert(1, r"\midrule")
            parts += ["", rf"\begin{{tabular}}{{{table.aligns}}}", r"\toprule", *rows]
            parts += [r"\bottomrule", r"\end{tabular}"]
        return "\n\n".join(["\n".join([*parts, r"\end{center}"]), *map(_escape_latex, self._notes)])

    def as_csv(self) -> str:
        rows = [row for table in self._tables for row in table.escape_rows(str)]
        return _format_csv(rows + [[note] for note in self._notes])
