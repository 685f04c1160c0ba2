"""The saved form of a `ModelSpec`: JSON data that is read into allow-listed types only."""

import math
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from splinenet import serialization as codecs
from splinenet.errors import FormulaError
from splinenet.formula.columns import ColumnType
from splinenet.formula.expressions import Expression
from splinenet.formula.parametric import Product, Slots
from splinenet.formula.reading import Variable
from splinenet.formula.serial import SerialSpec
from splinenet.formula.terms import MarginSpec, ParametricSpec, RandomSpec, SmoothSpec
from splinenet.serialization import FLAG, INTEGER, NUMBER, TEXT, Codec, Record

type Functions = Mapping[str, Callable[..., Any]]

_TYPES = {kind.__name__: kind for kind in (float, int, str, bool)}


def _parse_zone(name: str) -> tzinfo:
    if name.startswith("dateutil/"):  # pandas would open the rest as a path
        raise ValueError(name)
    return pd.DatetimeTZDtype(tz=name).tz


def _parse_timestamp(text: str, zone: tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)


# For each tag: its types, a function that returns a value's parts, and its constructor.
_VALUE_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (float, lambda value: [repr(value)], float),
    "tuple": (tuple | range, list, lambda *items: items),
    "set": (set | frozenset, lambda value: sorted(value, key=repr), lambda *items: set(items)),
    "dict": (dict, lambda value: map(list, value.items()), lambda *pairs: dict(pairs)),
    "array": (np.ndarray, lambda value: [value.tolist(), value.dtype.str], np.array),
    "index": (pd.Index, lambda value: [value.tolist()], pd.Index),
    "series": (pd.Series, lambda value: [value.to_dict()], pd.Series),
    "timestamp": (datetime, lambda value: [value.isoformat(), value.tzinfo], _parse_timestamp),
    "date": (date, lambda value: [value.isoformat()], date.fromisoformat),
    "time": (time, lambda value: [value.isoformat()], time.fromisoformat),
    "duration": (timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
    "period": (pd.Period, lambda value: [str(value.start_time), value.freqstr], pd.Period),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "decimal": (Decimal, lambda value: [str(value)], Decimal),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "zone": (tzinfo, lambda value: [str(_parse_zone(str(value)))], _parse_zone),
    "type": (type, lambda value: [_TYPES[value.__name__].__name__], _TYPES.__getitem__),
}


def _write_value(value: Any) -> Any:
    """Return a level or a constant; any type except a scalar or list becomes ``{tag: parts}``."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Series([value]).iloc[0]
    elif isinstance(value, np.generic):
        value = value.item()
    is_finite = isinstance(value, float) and math.isfinite(value)
    if is_finite or value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list):
        return [*map(_write_value, value)]
    for tag, (types, to_parts, _) in _VALUE_TYPES.items():
        # A defaultdict would lose its default.
        if isinstance(value, types) and not hasattr(value, "__missing__"):
            try:
                parts = list(to_parts(value))
            except KeyError, TypeError, ValueError:
                break
            return {tag: _write_value(parts)}
    raise FormulaError(
        f"A saved model cannot hold {repr(value)[:60]}; use numbers, text, and dates in a named "
        "time zone as levels and as values in the formula."
    )


def _read_value(data: Any) -> Any:
    if not isinstance(data, dict):
        return [*map(_read_value, data)] if isinstance(data, list) else data
    ((tag, parts),) = data.items()
    return _VALUE_TYPES[codecs.require_known("value type", tag, _VALUE_TYPES)][2](
        *_read_value(parts)
    )


VALUE = Codec(_write_value, _read_value, None)
VALUES, NAMES = codecs.make_list(VALUE), codecs.make_list(TEXT)
MARGIN = Record(
    MarginSpec,
    key=TEXT,
    k=VALUE,
    degree=INTEGER,
    knots=VALUE,
    period=VALUE,
    m=INTEGER.with_default(2),
    holds_ends=FLAG,
)
_FUNCTION = codecs.make_choice("smooth", ("s", "te", "ti")).bind_to("kind")
_MARGINS = codecs.make_list(MARGIN)
_PREDICTOR = INTEGER.with_default(0)
TERMS = {
    "parametric": Record(
        ParametricSpec, label=TEXT, names=NAMES, numeric=NAMES, slots=VALUE, predictor=_PREDICTOR
    ),
    "random_intercepts": Record(
        RandomSpec,
        label=TEXT,
        key=TEXT,
        effects=NAMES.with_default(["Intercept"]),
        numeric=VALUES.with_default([None]),
        block_sizes=codecs.make_list(INTEGER).with_default([1]),
        margins=_MARGINS,
        breaks=codecs.make_list(NUMBER),
        inner_products=codecs.make_list(NUMBER),
        predictor=_PREDICTOR,
    ),
    "smooth": Record(
        SmoothSpec,
        label=TEXT,
        function=_FUNCTION,
        margins=_MARGINS,
        by=VALUE,
        predictor=_PREDICTOR,
        shape=VALUE,
        adaptive=codecs.make_optional(FLAG),
        is_fixed=FLAG,
        edf=codecs.make_optional(NUMBER),
    ),
}
COLUMN_TYPE = Record(
    ColumnType, name=TEXT, zone=VALUE, unit=VALUE, order=codecs.make_optional(VALUES)
)
FACTOR = Record(dict, key=TEXT, column_count=INTEGER, baseline=codecs.make_optional(INTEGER))
_FACTOR = Codec(
    lambda factor: dict(zip(FACTOR.members, _write_value([*factor]))),
    lambda data: tuple(FACTOR.read(data).values()),
)
SLOTS = Record(Slots, factors=codecs.make_list(_FACTOR))
_CONTRASTS = codecs.make_list(codecs.make_pair(TEXT, codecs.make_list(NUMBER)))
PRODUCT = Record(Product, numeric=NAMES, contrasts=_CONTRASTS)
EXPRESSION = Record(dict, text=TEXT, columns=NAMES, source=TEXT, constants=VALUES, functions=NAMES)
SERIAL = Record(
    SerialSpec, time=TEXT, by=codecs.make_optional(TEXT), order=INTEGER, is_automatic=FLAG
)
_SPEC_MEMBERS = {
    "formula": TEXT,
    "response": TEXT,
    "response_levels": codecs.make_optional(VALUES),
    "terms": codecs.make_list(codecs.make_tagged("term", TERMS)).bind_to("term_specs"),
    "arguments": codecs.make_mapping(VALUE),
    "levels": codecs.make_mapping(VALUES),
    "random_only_factors": NAMES,
    "eliminated_terms": NAMES.bind_to("eliminated"),
    "slots": codecs.make_mapping(SLOTS),
    "products": codecs.make_mapping(PRODUCT),
    "serial": codecs.make_optional(SERIAL),
}


def _write_expression(expression: Expression) -> Any:
    expression.require_allowed()
    return EXPRESSION.write(expression)


def _read_expression(functions: Functions, data: Any) -> Expression:
    """Bind the user's functions, and check the source against the allow-list without running it."""
    members = EXPRESSION.read(data)
    for name in (names := members.pop("functions")):
        if name not in functions:
            raise FormulaError(
                f"{members['text']} calls your function {name}, which a saved model does not hold; "
                f"pass it again with functions={{{name!r}: {name}}}."
            )
    expression = Expression(**members, functions={name: functions[name] for name in names})
    expression.require_allowed()
    return expression


def make_spec_record(functions: Functions) -> Record:
    """Return the record of a `ModelSpec`. It reads to a dict of the attributes."""
    variable = Record(
        Variable,
        key=TEXT,
        expression=Codec(_write_expression, partial(_read_expression, functions)),
        is_factor=FLAG.bind_to("as_labels"),
        column_type=codecs.make_optional(COLUMN_TYPE).bind_to("kind"),
        source_types=codecs.make_list(COLUMN_TYPE).bind_to("sources"),
        fields=VALUES,
    )
    variables = codecs.make_list(variable)
    return Record(
        dict,
        **_SPEC_MEMBERS,
        response_variable=variable.codec.bind_to("outcome"),
        variables=variables,
        offsets=variables,
        serial_variables=variables,
    )
