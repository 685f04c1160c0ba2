"""Codecs, from which the schema of a saved model is composed."""

import math
from collections.abc import Callable, Collection, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from splinenet.errors import DataError, OptionError


class UnknownNameError(DataError):
    """A document has a tag or a member that this release does not define."""


class Codec(NamedTuple):
    """A pair of inverse functions; `read` raises on data of another type.

    In a `Record`, `default` is the data of an absent member, or `...` for a required one, and
    `attribute` is the dotted Python name where it differs from the member's name.
    """

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    default: Any = ...
    attribute: str | None = None

    def bind_to(self, attribute: str) -> Codec:
        return self._replace(attribute=attribute)

    def with_default(self, default: Any) -> Codec:
        return self._replace(default=default)


def require_type(expected: type, data: Any) -> Any:
    if type(data) is not expected:
        raise TypeError(f"expected a {expected.__name__}, got a {type(data).__name__}")
    return data


def require_known(noun: str, name: Any, known: Collection[str]) -> Any:
    if require_type(str, name) not in known:
        raise UnknownNameError(f"the {noun} {name!r} is unknown")
    return name


TEXT = Codec(str, lambda data: require_type(str, data))
FLAG = Codec(bool, lambda data: require_type(bool, data), False)
INTEGER = Codec(int, lambda data: require_type(int, data))
NUMBER = Codec(lambda value: float(value) if math.isfinite(value) else str(float(value)), float)


def make_choice(noun: str, choices: Collection[str]) -> Codec:
    return Codec(str, lambda data: require_known(noun, data, choices))


def make_array(dtype: type, *axis_counts: int) -> Codec:
    def read_array(data: Any) -> Any:
        if require_type(np.ndarray, data).dtype != dtype or data.ndim not in axis_counts:
            raise TypeError(f"unexpected array of {data.dtype} with {data.ndim} axes")
        return data

    return Codec(lambda value: value.astype(dtype, copy=False), read_array)


def make_optional(codec: Codec | Record) -> Codec:
    return Codec(
        lambda value: None if value is None else codec.write(value),
        lambda data: None if data is None else codec.read(data),
        None,
    )


def make_list(codec: Codec | Record) -> Codec:
    """Return the codec of a list of any length, which is read as a tuple."""
    return Codec(
        lambda values: [*map(codec.write, values)],
        lambda data: tuple(map(codec.read, require_type(list, data))),
        [],
    )


def make_pair(first: Codec, second: Codec | Record) -> Codec:
    def read_pair(data: Any) -> tuple[Any, Any]:
        left, right = require_type(list, data)
        return first.read(left), second.read(right)

    return Codec(lambda value: [first.write(value[0]), second.write(value[1])], read_pair)


def make_mapping(codec: Codec | Record) -> Codec:
    """Return the codec of a dict as a list of pairs, so that no user's name is a JSON key."""
    pairs = make_list(make_pair(TEXT, codec))
    return Codec(lambda value: pairs.write(value.items()), lambda data: dict(pairs.read(data)), [])


class Record:
    """A JSON object. Its `members` are attributes of a value, and keywords of `constructor`."""

    def __init__(self, constructor: Callable[..., Any], /, **members: Codec) -> None:
        self.constructor, self.members = constructor, members
        self.codec = Codec(self.write, self.read)
        paths = [codec.attribute or name for name, codec in members.items()]
        self.keywords = [path.rpartition(".")[2] for path in paths]
        self._getters = [*map(attrgetter, paths)]

    def write(self, value: Any) -> dict[str, Any]:
        """Omit the members at their defaults, so that a release without them reads the result."""
        result = {}
        for (name, codec), getter in zip(self.members.items(), self._getters):
            data = codec.write(getter(value))
            if type(data) is not type(codec.default) or data != codec.default:
                result[name] = data
        return result

    def read(self, data: Any) -> Any:
        for name in require_type(dict, data).keys() - self.members.keys():
            require_known("member", name, self.members)
        arguments = {}
        for (name, (_, read, default, _)), keyword in zip(self.members.items(), self.keywords):
            arguments[keyword] = read(data[name] if default is ... else data.get(name, default))
        return self.constructor(**arguments)


def make_tagged(
    noun: str, records: Mapping[str, Record], get_tag: Callable[[Any], str] | None = None
) -> Codec:
    """Return the codec of an object whose "type" is from `get_tag`, or that of its exact class."""
    tags = {record.constructor: tag for tag, record in records.items()}

    def write_tagged(value: Any) -> dict[str, Any]:
        if (tag := get_tag(value) if get_tag else tags.get(type(value))) is None:
            raise OptionError(
                f"The {noun} {type(value).__qualname__} is not built in, and a saved model holds "
                "no code; use pickle or joblib for this model."
            )
        return {"type": tag} | records[tag].write(value)

    def read_tagged(data: Any) -> Any:
        members = require_type(dict, data).copy()
        return records[require_known(noun, members.pop("type"), records)].read(members)

    return Codec(write_tagged, read_tagged)
