"""The conversion entry point: validate the options, size the network, and call the backend."""

import math
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from splinenet.errors import LimitError, OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.network.assembly import CandidateNetwork
from splinenet.network.compact.forms import iter_compact_forms
from splinenet.network.contract import Blueprint, Layer, Operation, Step
from splinenet.network.domain import resolve_domain
from splinenet.network.network import Network
from splinenet.network.paper.estimator import MAX_M, build_paper_network, iter_paper_forms
from splinenet.network.predictor import Predictor
from splinenet.network.preprocessing import describe_preprocessing
from splinenet.network.registry import load_backend
from splinenet.network.sizing import Construction, find_smallest_network
from splinenet.network.stacking import stack_networks
from splinenet.network.tolerance import compute_default_tolerance
from splinenet.network.translation import translate_fit
from splinenet.prediction.rows import RowChecker

CONSTRUCTIONS: dict[str, Construction] = {"compact": iter_compact_forms, "paper": iter_paper_forms}


def convert_to_network(
    fit: Fit,
    backend: str = "numpy",
    *,
    tol: float | None = None,
    construction: str = "compact",
    m: int | None = None,
    dtype: Any = "float64",
    domain: Any = None,
) -> Network:
    """Return a ReLU network that matches the fit; `Results.to_network` explains the options."""
    require_choice("construction", construction, CONSTRUCTIONS)
    _validate_accuracy(tol, construction, m)
    dtype = _parse_dtype(dtype)
    box = resolve_domain(fit, domain)
    build = load_backend(backend)

    family, has_several = fit.family, len(fit.design.predictors) > 1
    if has_several and not getattr(build, "supports_several_outputs", False):
        raise OptionError(
            f"This fit has {len(family.predictor_names)} linear predictors, and the backend "
            f'{backend!r} lacks supports_several_outputs; use "numpy", "onnx" or "torch".'
        )
    translation, candidates = translate_fit(fit, box), list[CandidateNetwork]()
    # An overflow makes the error bound infinite, which `_require_finite` rejects.
    with np.errstate(all="ignore"):
        for index, predictor in enumerate(translation.predictors):
            if m is None:
                candidates.append(
                    _build_to_tolerance(fit, index, predictor, construction, dtype, tol)
                )
            else:
                candidates.append(
                    _require_finite(build_paper_network(predictor, dtype, int(m)), dtype)
                )
    inputs, layers = translation.inputs, stack_networks([each.layers for each in candidates])
    steps = () if has_several else family.link.inverse_steps
    blueprint = Blueprint(
        tuple(Layer(weight.astype(dtype), bias.astype(dtype)) for weight, bias in layers),
        tuple(Step(cast(Operation, name), value) for name, value in steps),
        tuple(item.name for item in inputs.items),
        inputs.describe_levels(),
        {item.name: item.cycle for item in inputs.items if item.cycle is not None},
        translation.domain,
        max(bounds := [float(each.error_bound) for each in candidates]),
        describe_preprocessing(inputs),
        dict(zip(family.predictor_names, bounds)) if has_several else {},
    )
    checker = RowChecker.from_fit(fit)
    return Network(
        blueprint, build(blueprint), inputs, translation.confined, checker, family, fit.scale
    )


def _validate_accuracy(tol: Any, construction: str, m: Any) -> None:
    if tol is not None and not (_is_number(tol, Real) and 0 < tol < math.inf):
        raise OptionError(f"tol must be a positive, finite number, got {tol!r}.")
    if m is None:
        return
    if construction != "paper":
        raise OptionError('m requires construction="paper"; use tol for a compact network.')
    if tol is not None:
        raise OptionError("Pass either m or tol, because each determines the other.")
    if not (_is_number(m, Integral) and 1 <= m <= MAX_M):
        raise OptionError(f"m must be an integer from 1 to {MAX_M}, got {m!r}.")


def _is_number(value: Any, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def _parse_dtype(dtype: Any) -> np.dtype:
    is_type = isinstance(dtype, np.dtype | type)
    name = np.dtype(dtype).name if is_type else str(dtype).removeprefix("torch.")
    require_choice("dtype", name, ("float64", "float32"))
    return np.dtype(name)


def _build_to_tolerance(
    fit: Fit,
    index: int,
    predictor: Predictor,
    construction: str,
    dtype: np.dtype,
    tol: float | None,
) -> CandidateNetwork:
    target, limit = (
        compute_default_tolerance(fit, index) if tol is None else (float(tol), float(tol))
    )
    candidate, achieved = find_smallest_network(
        CONSTRUCTIONS[construction], predictor, dtype, target
    )
    candidate = _require_finite(candidate, dtype)
    if candidate.error_bound <= limit:
        return candidate
    requested = f"tol={limit:g}"
    if tol is None:
        requested = f"a tolerance that is small relative to the fit's standard errors ({limit:.2g})"
    alternatives = ['dtype="float64"'] * (dtype != np.float64)
    alternatives += ['construction="compact"'] * (construction != "compact")
    raise LimitError(
        f"Rounding in {dtype} does not allow {requested}; this network can reach "
        f"tol={achieved:.2g}. {', or use '.join(['Pass that tol', *alternatives])}."
    )


def _require_finite(candidate: CandidateNetwork | None, dtype: np.dtype) -> CandidateNetwork:
    if candidate is None or not math.isfinite(candidate.error_bound):
        raise LimitError(
            f"No tolerance can be reached in {dtype}, which cannot represent the fit's values or "
            "distinguish its knots. "
            + ('Use dtype="float64", or c' if dtype != np.float64 else "C")
            + "enter and rescale the columns."
        )
    return candidate
