"""Read a format 1 file as a format 2 document. No other module knows format 1.

The file is `_PREFIX`, a JSON document, and the arrays, each padded to a multiple of 16 bytes. In
the document an array is ``{"@": offset, "dtype": ..., "shape": ..., "order": ...}``, and a record
of the formula is ``{class name: [fields]}``.
"""

import json
import os
import struct
import zlib
from math import prod
from typing import IO, Any

import numpy as np

from splinenet.errors import DataError
from splinenet.fitting.aliasing import find_explicit_constant, scale_unsupported
from splinenet.fitting.quadratic import compute_ridge
from splinenet.formula.state import Functions
from splinenet.storage import schema

MAGIC = b"\x89SPLINENET\r\n"
_PREFIX = struct.Struct("<12sIQQI")  # magic, version, the document's and the body's bytes, CRC-32
_ALIGNMENT = 16
_DTYPES = {"float64": "<f8", "int64": "<i8", "uint8": "u1"}

# For each class name: the format 2 tag, if it has one, and the member for each positional field.
_RECORDS = {
    "SmoothSpec": ("smooth", "function label margins by shape"),
    "MarginSpec": (None, "key k degree knots period"),
    "RandomSpec": ("random_intercepts", "label key"),
    "OrdinaryTerm": ("parametric", "label names numeric slots"),
    "Slots": (None, "factors"),
    "Product": (None, "numeric contrasts"),
    "Variable": (None, "key expression is_factor column_type source_types fields"),
    "Kind": (None, "name zone unit"),
    "Expression": (None, "text columns source constants functions"),
}


def _read_container(file: IO[bytes], name: str) -> Any:
    prefix, size = file.read(_PREFIX.size), os.fstat(file.fileno()).st_size
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise DataError(f"{name!r} is not a model written by Results.save.")
    _, version, text_size, body_size, checksum = _PREFIX.unpack(prefix.ljust(_PREFIX.size, b"\0"))
    if size < _PREFIX.size + body_size:
        raise DataError(f"{name!r} is truncated: it has {size:,} bytes; copy or save it again.")
    if version != 1 or size > _PREFIX.size + body_size or text_size % _ALIGNMENT:
        raise ValueError("the prefix does not describe the file")
    body = np.fromfile(file, np.uint8, body_size)
    if zlib.crc32(body.data) != checksum:
        raise ValueError("the checksum does not match")

    def resolve_array(data: dict[str, Any]) -> Any:
        if "@" not in data:
            return data
        start, dtype, shape = data["@"], np.dtype(_DTYPES[data["dtype"]]), data["shape"]
        if not all(type(n) is int and n >= 0 for n in (start, *shape)) or start % _ALIGNMENT:
            raise ValueError("an array has an invalid offset or shape")
        flat = np.frombuffer(body, dtype, prod(shape), text_size + start)
        return flat.astype(dtype.type, copy=False).reshape(shape, order=data["order"])

    return json.loads(body[:text_size].tobytes(), object_hook=resolve_array)


def _convert_structure(data: Any) -> Any:
    """Turn tuples and dicts into lists, and records into objects. Users' values stay tagged."""
    if not isinstance(data, dict):
        return [*map(_convert_structure, data)] if isinstance(data, list) else data
    ((class_name, parts),) = data.items()
    if class_name not in _RECORDS:
        return _convert_structure(parts) if class_name in ("tuple", "dict") else data
    tag, names = _RECORDS[class_name]
    members: dict[str, Any] = {"type": tag} if tag else {}
    for name, part in zip(names.split(), parts, strict=True):
        if name == "constants":
            members[name] = part["tuple"]
        elif name == "factors":
            keys = "key", "column_count", "baseline"
            members[name] = [dict(zip(keys, factor)) for factor in _convert_structure(part)]
        else:
            members[name] = part if name == "knots" else _convert_structure(part)
    return members


def _rename_members(data: Any, /, *unchanged: str, **renamed: str) -> dict[str, Any]:
    """Select members of `data`. Each keyword is a new name, and its value the old one."""
    return {name: data[name] for name in unchanged} | {k: data[old] for k, old in renamed.items()}


def _convert_specification(encoding: Any) -> dict[str, Any]:
    unchanged = "formula", "response", "variables", "offsets", "arguments", "slots", "products"
    members = _rename_members(
        encoding, *unchanged, response_variable="outcome", random_only_factors="open_factors"
    )
    response_levels = encoding["response_levels"]
    return {name: _convert_structure(data) for name, data in members.items()} | {
        "levels": [[key, levels["tuple"]] for key, levels in encoding["levels"]["dict"]],
        "response_levels": response_levels and response_levels["tuple"],
    }


def _convert_predictor(encoding: Any, fit: Any) -> dict[str, Any]:
    parametric, random, smooths = (
        _convert_structure(encoding[name]) for name in ("ordinary", "randoms", "smooths")
    )
    smooths = [term | {"bases": bases} for term, bases in zip(smooths, fit["bases"], strict=True)]
    return {
        "terms": [*parametric, *random, *smooths],
        "orthogonalizations": [{"column": j, "vector": vector} for j, vector in fit["shears"]],
        "coordinates": _rename_members(
            fit["coordinates"],
            "maps",
            "penalties",
            retained_indices="kept",
            penalty_labels="labels",
        ),
    }


def _convert_family(family: Any, extent: Any) -> dict[str, Any]:
    name, mean = family["name"], extent["weighted_response"] / extent["weight"]
    members = {
        "type": name,
        "link": _rename_members(family, name="link_name", power="link_power"),
        "response_mean": mean or (name != "gaussian") / extent["weight"],
    }
    if name in ("binomial", "poisson", "negative_binomial"):
        members["response_type"] = "rate"
    if name == "negative_binomial":
        members |= _rename_members(family, "alpha", "estimates_alpha")
    return members | ({"var_power": family["power"]} if name == "tweedie" else {})


def _convert_sandwich(sandwich: Any) -> dict[str, Any] | None:
    if sandwich is None:
        return None
    return {"type": "sandwich"} | _rename_members(
        sandwich,
        *("meat", "df", "maxlags"),
        cov_type="kind",
        effective_count="n_effective",
        small_sample_correction="shortfall",
        group_count="n_groups",
    )


def _convert_posterior(fit: Any) -> dict[str, Any]:
    gram, penalties = fit["gram"], fit["coordinates"]["penalties"]
    diagonal = fit["smoothing"] @ penalties + compute_ridge(gram, penalties.sum(axis=0) > 0)
    df_resid = max(fit["extent"]["size"] - float(fit["edf"].sum()), 1.0)
    return {
        "scale_df": df_resid if fit["scale_estimated"] else "inf",
        "hessian": {"type": "dense", "gram": gram, "diagonal": diagonal},
        "covariance": _convert_sandwich(fit["sandwich"]),
    } | _rename_members(
        fit,
        *("edf", "scale"),
        coefficients="coef",
        unconstrained_coefficients="unconstrained",
        smoothing_parameters="smoothing",
    )


def _convert_statistics(findings: Any, occupancy: Any) -> dict[str, Any]:
    goodness = _rename_members(findings["goodness"], "llf", "null_deviance", predictive_llf="llf")
    return {
        "goodness": goodness | {"extra_df": 0.0},
        "checks": _rename_members(findings["checks"], basis_pvalues="patterns", variances="noise"),
        "minimax": findings["whole"],
        "histograms": _rename_members(occupancy, "means", intensities="shades"),
    }


def read_format_1(file: IO[bytes], name: str, functions: Functions) -> dict[str, Any]:
    """Return the format 2 document of a format 1 file."""
    old = _read_container(file, name)
    encoding, fit, findings = old["encoding"], old["fit"], old["findings"]
    spec, predictor = _convert_specification(encoding), _convert_predictor(encoding, fit)
    family, posterior = _convert_family(fit["family"], fit["extent"]), _convert_posterior(fit)
    data_summary = _rename_members(
        fit["extent"],
        "ranges",
        row_count="size",
        response_range="response",
        weight_sum="weight",
        weighted_response_sum="weighted_response",
        weighted_offset_sum="weighted_offset",
        log_weight_sum="log_weight",
    )
    # Format 1 derived these two from the design on each use.
    design = schema.read_predictor(spec, predictor, functions)[1]
    summary = schema.DATA_SUMMARY.read(data_summary)
    predictor["constant"] = find_explicit_constant(design, summary)
    posterior["unsupported_root"] = scale_unsupported(
        fit["unsupported"], design, summary, schema.FAMILY.read(family)
    )
    unchanged = "method", "deviance", "converged", "separated", "aliased"
    return _rename_members(fit, *unchanged, candidate_counts="searched") | {
        "version": 2,
        "specification": spec,
        "predictors": [predictor],
        "family": family,
        "posterior": posterior,
        "test_covariance": _convert_sandwich(fit["test_sandwich"]),
        "data_summary": data_summary,
        "dropped_count": findings["n_dropped"],
        "statistics": _convert_statistics(findings, old["occupancy"]),
    }
