"""The exception and warning classes, and argument validation."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np


class SplineNetError(Exception):
    """The base class of splinenet's exceptions."""


class FormulaError(SplineNetError, ValueError):
    """A formula cannot be parsed, or specifies an unsupported model."""


class DataError(SplineNetError, ValueError):
    """The data is invalid for the formula, or a saved file is invalid."""


class OptionError(SplineNetError, ValueError):
    """An argument has an invalid value."""


class LimitError(SplineNetError, ValueError):
    """A model or network exceeds a documented size or precision limit."""


class SplineNetWarning(UserWarning):
    """A result was computed, but may be unreliable."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise an `OptionError` that lists `choices` unless `value` is one of them."""
    if not isinstance(value, str) or value not in choices:
        choice_list = ", ".join(repr(choice) for choice in choices)
        raise OptionError(f"{name} must be one of {choice_list}, got {value!r}.")


def require_flags(**flags: object) -> None:
    """Raise an `OptionError` unless each value is a boolean: the string "no" would be truthy."""
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise OptionError(f"{name} must be True or False, got {value!r}.")


def read_path(path: Any) -> str:
    """Return `path` as a string, with a leading ``~`` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"path must be text or a Path, got a {type(path).__name__}.")
    return os.path.expanduser(os.fsdecode(path))
