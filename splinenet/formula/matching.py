"""Match labels to the levels of a fit, also after a change of dtype such as a CSV round trip."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Ints
from splinenet.errors import DataError
from splinenet.formula.columns import Column
from splinenet.formula.diagnosis import format_values, normalize_text, warn_user

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_BOOLEANS = {"true": True, "false": False}
_MAX_EXACT_FLOAT = 2.0**53


class LevelIndex:
    """A mapping from labels to the codes of a factor's levels."""

    def __init__(self, key: str, levels: Sequence[Any]) -> None:
        self.key, self.levels = key, levels
        self._codes = {level: code for code, level in enumerate(levels)}

    @cached_property
    def _similar_levels(self) -> dict[Hashable, list[Any]]:
        groups = defaultdict(list)
        for level in self.levels:
            groups[_fold_label(level)].append(level)
        return dict(groups)

    def encode_column(
        self, column: Column, describe_row: Callable[[int], str], allow_unseen: bool = False
    ) -> Ints:
        """Return int32 codes, with -1 for a missing value and, if allowed, an unseen level."""
        lookup = [self._codes.get(label, -1) for label in column.labels]
        if lookup == list(range(len(lookup))):
            return column.values.astype(np.int32)
        near_misses = []
        for code in column.find_used_codes() if -1 in lookup else ():
            if lookup[code] >= 0:
                continue
            label = column.labels[code]
            similar = self._similar_levels.get(_fold_label(label), [])
            if equivalent := self._find_equivalent(label, similar):
                lookup[code] = self._codes[equivalent[0]]
            elif not allow_unseen:
                raise DataError(self._describe_unseen(column, code, similar, describe_row))
            elif similar:
                near_misses.append((code, similar))
        if near_misses:
            warn_user(
                f"{self._describe_unseen(column, *near_misses[0], describe_row)} It is predicted "
                f"as a new level, at the population mean ({len(near_misses):,} such labels)."
            )
        return np.array([*lookup, -1], dtype=np.int32).take(column.values)

    def _find_equivalent(self, label: Any, similar: list[Any]) -> list[Any]:
        """Return the level, if any, that differs from `label` only in its representation."""
        if isinstance(label, float) and label.is_integer() and abs(label) >= _MAX_EXACT_FLOAT:
            raise DataError(
                f"{self.key!r} has the float label {label!r}, which is above 2**53 and may have "
                "lost digits; read the column with dtype=str or dtype='Int64'."
            )
        equivalent = [level for level in similar if _is_equivalent(label, level)]
        if len(equivalent) > 1:
            raise DataError(
                f"{self.key!r} has the label {label!r}, which matches the levels "
                f"{format_values(equivalent)}; read the column with dtype=str, as at the fit."
            )
        return equivalent

    def _describe_unseen(
        self, column: Column, code: int, similar: list[Any], describe_row: Callable[[int], str]
    ) -> str:
        row = describe_row(int((column.values == code).argmax()))
        detail = f"its levels are {format_values(self.levels)}"
        if similar:
            detail = (
                f"it differs from the level {similar[0]!r} only in case, spaces, accents or "
                "number format, so correct the label if that level is meant"
            )
        return (
            f"{self.key!r} has the level {column.labels[code]!r} at {row}, which was not in the "
            f"training data; {detail}."
        )


def _parse_label(label: Any) -> Hashable:
    """Return the number, boolean or datetime that a label's text denotes, or else that text."""
    if isinstance(label, int):
        return label
    text = str(label).strip()
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return _BOOLEANS.get(text.lower(), text)


def _is_equivalent(label: Any, level: Any) -> bool:
    # Two strings were not retyped, so "7" and "007" remain distinct identifiers.
    if isinstance(label, str) and isinstance(level, str):
        return unicodedata.normalize("NFC", label) == unicodedata.normalize("NFC", level)
    return _parse_label(label) == _parse_label(level)


def _fold_label(label: Any) -> Hashable:
    """Return a key that ignores a label's dtype, case, whitespace and accents."""
    value = _parse_label(label)
    if not isinstance(value, str):
        return value
    decomposed = unicodedata.normalize("NFKD", normalize_text(value).casefold())
    return re.sub("[ \u0300-\u036f]", "", decomposed)
