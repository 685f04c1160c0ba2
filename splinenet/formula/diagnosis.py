"""Diagnostics for missing and mistyped columns, which often result from CSV parser options."""

import difflib
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import pandas as pd

from splinenet import errors
from splinenet.errors import DataError, FormulaError, SplineNetWarning
from splinenet.formula.syntax import quote_name

_NUMBER = re.compile(
    r"[-+\u2212(]?\s?[$\u20ac\u00a3]?\s?-?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-%\u20ac)]?"
)
_PLAIN_NUMBER = re.compile(r"[-+]?\d*\.?\d*(?:[eE][-+]?\d+)?")
_NUMBER_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s?([^\d\s.,]{1,6})")
_NUMBER_WITH_COMMA = re.compile(r"-?[\d.]*,[\d.,]+(?:[eE][-+]?\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}(?: .*)?")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{4}}[-/]\d\d?[-/]\d\d?(?:[ T].*)?|{_YEAR_LAST.pattern}"
    rf"|(?:\d\d?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d{{2,4}}(?: .*)?",
    re.IGNORECASE,
)
_SPREADSHEET_CELL = re.compile(r"#.*|(?:grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)
_GENERATED_NAME = re.compile(r"Unnamed: \d+|.*\.\d+")  # for an empty or a repeated header cell
_MISSING_MARKERS = frozenset(
    {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "nan", "null", "missing"}
)
_MAX_INTEGER_CODES = 12
_SAMPLE_SIZE = 1000
_PACKAGE_DIRECTORY = os.path.dirname(errors.__file__) + os.sep


def warn_user(message: str) -> None:
    """Issue a `SplineNetWarning` that points at the first caller outside the package."""
    warnings.warn(message, SplineNetWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def format_values(values: Sequence[object]) -> str:
    """Format the first eight values for a message."""
    return ", ".join(map(repr, values[:8])) + (" and more" if len(values) > 8 else "")


def explain_unknown_column(name: str, columns: Collection[str]) -> str:
    """Return the message for an unknown column `name`, with the probable cause."""
    return (
        f"The data has no column {name!r}; {_suggest_column(name, list(islice(columns, 20_000)))}."
    )


def _suggest_column(name: str, columns: list[str]) -> str:
    for column in columns:
        if column.lstrip(" ") == name:
            return f"{column!r} starts with a space, so read the file with skipinitialspace=True"
        if normalize_text(column) == normalize_text(name):
            difference, method = _explain_difference(name, column)
            return f"{difference}; correct the formula, or the names with data.columns{method}"
        for separator in ";\t|, " if len(columns) == 1 else ";\t|":
            if name in [part.strip("\"' ") for part in column.split(separator)]:
                option = r'r"\s+"' if separator == " " else repr(separator)
                return (
                    f"it has one named {column[:60]!r}, so if the file has another separator, "
                    f"read it with sep={option}"
                )
    by_lowercase = {column.lower(): column for column in columns}
    hint = f"its columns are {format_values(columns) or 'none'}"
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        hint = f"did you mean {quote_name(by_lowercase[nearest[0]])}? If not, add it to the data"
    generated_count = sum(bool(_GENERATED_NAME.fullmatch(column)) for column in columns[1:])
    if (len(columns) == 1 and not nearest) or 2 * generated_count >= len(columns) > 0:
        hint += ". If the file has title rows above its header, read it with skiprows="
    return hint


def _explain_difference(first: str, second: str) -> tuple[str, str]:
    """Describe how two strings that look alike differ, and name the method that unifies them."""
    if unicodedata.normalize("NFC", first) == unicodedata.normalize("NFC", second):
        form = "NFC" if unicodedata.is_normalized("NFC", first) else "NFD"
        return f"{first!a} and {second!a} encode an accent differently", f".str.normalize({form!r})"
    if first.strip() == second.strip():
        return f"{first!r} and {second!r} differ in surrounding spaces", ".str.strip()"
    return f"{first!r} and {second!r} differ in invisible characters", ".str.replace()"


@contextmanager
def suggest_backticks_on_error(formula: object, columns: Collection[str]) -> Iterator[None]:
    """Append a hint to a `FormulaError` if `formula` has a column name that needs backticks."""
    try:
        yield
    except FormulaError as error:
        if isinstance(formula, str) and (hint := _get_backtick_hint(formula, columns)):
            raise FormulaError(f"{error}{hint}") from None
        raise


def _get_backtick_hint(formula: str, columns: Collection[str]) -> str:
    """Return the hint for the first column that `formula` leaves unquoted, or an empty string."""
    for name in columns:
        if name in formula and not name.replace(".", "_").isidentifier():
            unquoted = re.search(rf"(?<![\w`]){re.escape(name)}(?![\w`])", formula)
            if unquoted and name == name.strip() and any(map(str.isalpha, name)):
                return f" Write the column {name!r} in backticks, as {quote_name(name)}."
    return ""


def _sample_labels(labels: Sequence[object]) -> list[str]:
    return [str(label) for label in labels[:: 1 + len(labels) // _SAMPLE_SIZE]]


def explain_mistyped(labels: Sequence[object]) -> str | None:
    """Describe text labels that encode numbers or dates, with the conversion; else return None."""
    texts = [text.strip() for text in _sample_labels(labels)]
    present = [text for text in texts if text.lower() not in _MISSING_MARKERS]
    dates = [text for text in present if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(present):
        return f"dates as text, such as {dates[0]!r}; {_suggest_date_conversion(labels)}"
    numbers = [text for text in present if _NUMBER.fullmatch(text)]
    if 2 * len(numbers) <= len(present):
        units = {match and match[1] for match in map(_NUMBER_WITH_UNIT.fullmatch, present)}
        if len(present) > _MAX_INTEGER_CODES and len(units) == 1 and None not in units:
            return f"numbers with a unit, such as {present[0]!r}; strip it and use pd.to_numeric"
        return None
    commas = (label for label in map(str, labels) if _NUMBER_WITH_COMMA.fullmatch(label.strip()))
    if comma := next(commas, None):
        return (
            f"numbers as text, such as {comma!r}; read the file with decimal=',' for a "
            "decimal comma, or with thousands=','"
        )
    non_numeric = (label for label in map(str, labels) if not _NUMBER.fullmatch(label.strip()))
    if (value := next(non_numeric, None)) is not None:
        return (
            f"numbers as text because of the value {value!r}; remove that row, or mark it as "
            f"missing with na_values=[{value!r}] or pd.to_numeric(..., errors='coerce')"
        )
    if formatted := next((text for text in numbers if not _PLAIN_NUMBER.fullmatch(text)), None):
        return (
            f"numbers as text, such as {formatted!r}; remove the formatting and use pd.to_numeric"
        )
    return f"numbers as text, such as {labels[0]!r}; convert it with pd.to_numeric"


def _suggest_date_conversion(labels: Sequence[object]) -> str:
    matches = [match for label in labels if (match := _YEAR_LAST.fullmatch(str(label).strip()))]
    if any(int(match[1]) > 12 for match in matches):
        return "the day comes first, so convert it with pd.to_datetime(..., dayfirst=True)"
    if matches and all(int(match[2]) <= 12 for match in matches):
        return "convert it with pd.to_datetime, and pass dayfirst=True if the day comes first"
    return "convert it with pd.to_datetime"


def normalize_text(text: str) -> str:
    """Compose accents, collapse whitespace and remove non-printing characters."""
    words = unicodedata.normalize("NFC", text).split()
    return "".join(filter(str.isprintable, " ".join(words))).strip()


def find_case_variants(labels: Sequence[object]) -> tuple[str, str] | None:
    """Return two labels that differ only in case, if there are any."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and (first := seen.setdefault(label.casefold(), label)) != label:
            return first, label
    return None


def _is_coded_scale(name: str, texts: Sequence[str]) -> bool:
    """Whether the labels are a few integer codes, optionally with levels such as "K" or "3+"."""
    others = [text.strip() for text in texts if not text.isdigit()]
    return len(texts) - len(others) <= _MAX_INTEGER_CODES and not any(
        text == name  # a repeated header row
        or text.lower() in _MISSING_MARKERS
        or any(pattern.fullmatch(text) for pattern in (_NUMBER, _DATE, _SPREADSHEET_CELL))
        for text in others
    )


def require_valid_factor(name: str, labels: Sequence[object]) -> None:
    """Raise a `DataError` for text that is a factor only because it was parsed incorrectly."""
    texts = _sample_labels(labels)
    is_scale = len(labels) <= 2 * _MAX_INTEGER_CODES and _is_coded_scale(name, texts)
    if not is_scale and (cause := explain_mistyped(labels)):
        raise DataError(f"{name!r} holds {cause}. If it is a factor, write C({quote_name(name)}).")
    normalized = {normalize_text(text): text for text in sorted(texts, key=len, reverse=True)}
    if "" in normalized:
        raise DataError(
            f"{name!r} has the blank value {normalized['']!r}; replace it by None to drop those "
            f"rows, or write C({quote_name(name)}) to keep it as a level."
        )
    for text in texts:
        if (duplicate := normalized[normalize_text(text)]) != text:
            difference, method = _explain_difference(duplicate, text)
            raise DataError(
                f"{name!r} has both {text!r} and {duplicate!r}, which look alike: {difference}. "
                f"Merge them with {method}, or write C({quote_name(name)}) to keep both levels."
            )


def warn_shifted_columns(frame: pd.DataFrame) -> None:
    """Warn if `frame` looks like a CSV file whose rows have more fields than its header.

    pandas then makes an unnamed index of the first fields and shifts every column to the left.
    Valid data can have the same shape, so this never raises.
    """
    index = frame.index
    if frame.empty or any(name is not None for name in index.names):
        return
    if isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1):
        return
    if frame.iloc[:100, -1].isna().all() and frame.iloc[:, -1].isna().all():
        cause = (
            f"The last column, {frame.columns[-1]!r}, is empty and the index has no name, as when "
            "each line of a file ends with a separator; read such a file with index_col=False."
        )
    elif _has_ungrouped_levels(index) and all(dtype.kind != "f" for dtype in frame.dtypes):
        cause = (
            "The data has an unnamed MultiIndex and no float column, as when a file uses the "
            "comma for both decimals and fields; save such a file with another separator."
        )
    else:
        return
    warn_user(
        f"The columns may be shifted. {cause} If they are correct, call reset_index(drop=True) "
        "on the data to silence this warning."
    )


def _has_ungrouped_levels(index: pd.Index) -> bool:
    """Whether `index` is a MultiIndex without the block per key that `concat` and `stack` give."""
    if index.nlevels == 1:
        return False
    keys = index.codes[0]
    block_count = 1 + (keys[1:] != keys[:-1]).sum()
    return block_count > min(len(pd.unique(keys)), len(keys) // 2)
